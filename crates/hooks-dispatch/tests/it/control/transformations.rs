//! A transformer changes, cancels or fails requests before they are signed.

use std::future;

use hooks_dispatch::{
    FailureKind, MemoryStore, Method, Outcome, Reason, Response, StatusCode, TransformContext,
    TransformError, Transformation, Transformer, UnsignedRequest,
};
use hooks_verify::{Scheme, Verifier};

use super::*;

test_every_store!(
    the_signature_covers_the_transformed_request,
    parameters_reach_the_transformer_after_a_restart,
    a_cancelled_delivery_has_its_own_reason_and_no_attempt,
    a_failure_sends_nothing_and_is_retried_even_at_most_once,
);

/// Does what the transformation's code names.
struct TestTransformer;

#[hooks_dispatch::async_trait]
impl Transformer for TestTransformer {
    async fn transform(
        &self,
        context: TransformContext<'_>,
        mut request: UnsignedRequest,
    ) -> Result<Option<UnsignedRequest>, TransformError> {
        let Transformation { code, variables, .. } = context.transformation;
        match code.as_str() {
            "wrap" => {
                request.method = Method::PUT;
                request.body = [b"[", &request.body[..], b"]"].concat().into();
            }
            "params" => {
                let params = context.event.event.transformation_params.clone();
                request.body = params.unwrap_or_default().into_string().into();
            }
            "move" => {
                request.url = variables["url"].parse()?;
                request.headers.set("x-added", "added-by-transformer")?;
            }
            "grow" => request.body = vec![b'1'; 32 << 10].into(),
            "cancel" => return Ok(None),
            "hang" => future::pending().await,
            "panic" => panic!("as scripted"),
            _ => return Err(TransformError::Failed(format!("{variables:?}"))),
        }
        Ok(Some(request))
    }
}

async fn create_transforming_kit(builder: Builder) -> TestKit {
    TestKit::with(builder.transformer(TestTransformer)).await.unwrap()
}

fn configure_transformed(code: &str) -> EndpointConfig {
    configure_endpoint("a").transformation(Transformation::new(code))
}

async fn the_signature_covers_the_transformed_request(backend: Backend) {
    let kit = create_transforming_kit(backend.create_builder()).await;
    let endpoint = kit.dispatcher.register(configure_transformed("wrap")).await.unwrap();
    let mut disabled = Transformation::new("wrap");
    disabled.enabled = false;
    register_endpoint(&kit.dispatcher, configure_endpoint("b").transformation(disabled)).await;
    publish_event(&kit.dispatcher, create_numbered_event(7)).await;
    kit.run_until_idle().await;

    let sent = kit.transport.sent();
    let find = |host| filter_by_tenant(&sent, host).next().unwrap();
    assert_eq!((&find("a").method, &find("a").body[..]), (&Method::PUT, &b"[7]"[..]));
    assert_eq!((&find("b").method, &find("b").body[..]), (&Method::POST, &b"7"[..]));
    let verifier = Verifier::new(Scheme::native(), [endpoint.secret()]).unwrap();
    verifier.verify(&find("a").headers, &find("a").body, find("a").at.as_secs()).unwrap();
}

async fn parameters_reach_the_transformer_after_a_restart(backend: Backend) {
    let mut kit = create_transforming_kit(backend.create_builder()).await;
    register_endpoint(&kit.dispatcher, configure_transformed("params")).await;
    let event = create_numbered_event(0).deliver_at(kit.dispatcher.now() + MINUTE);
    let event = event.transformation_params(serde_json::from_str(r#"{"a": [1]}"#).unwrap());
    publish_event(&kit.dispatcher, event.header("x-event", "value").unwrap()).await;
    replace_worker(&mut kit).shutdown(SECOND).await;
    kit.run_for(2 * MINUTE).await;
    assert_eq!(kit.transport.sent()[0].header("x-event"), Some("value"));
    assert_eq!(take_bodies(&kit), [r#"{"a":[1]}"#]);
}

async fn a_cancelled_delivery_has_its_own_reason_and_no_attempt(backend: Backend) {
    let kit = create_transforming_kit(backend.create_builder()).await;
    register_endpoint(&kit.dispatcher, configure_transformed("cancel").ordered()).await;
    let ids = publish_events(&kit.dispatcher, (0..3).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    for id in ids {
        let reason = Reason::CancelledByTransformation;
        let at = kit.dispatcher.now();
        assert_eq!(get_state(&kit, id).await, DeliveryState::Dropped { at, reason });
        assert_eq!(kit.dispatcher.attempts(id).await.unwrap(), []);
    }
    assert!(kit.transport.sent().is_empty());
}

async fn a_failure_sends_nothing_and_is_retried_even_at_most_once(backend: Backend) {
    let kit = create_transforming_kit(backend.create_builder()).await;
    let failing = Transformation::new("fail").variable("token", "s3cret-value");
    let config = configure_endpoint("a").transformation(failing).at_most_once();
    let endpoint = register_endpoint(&kit.dispatcher, config).await;
    let id = publish_event(&kit.dispatcher, create_numbered_event(7)).await;
    kit.run_until_idle().await;
    let expected = r#"the transformation failed: {"token": "[redacted]"}"#;
    let attempts = kit.dispatcher.attempts(id).await.unwrap();
    assert_eq!(attempts[0].outcome, Outcome::failed(FailureKind::Transformation, expected));
    assert!(kit.transport.sent().is_empty());

    let repair = |config: &mut EndpointConfig| {
        config.transformation = Some(Transformation::new("wrap").into());
        Ok(())
    };
    kit.dispatcher.update_endpoint(endpoint, repair).await.unwrap();
    kit.run_for(HOUR).await;
    assert_eq!(take_bodies(&kit), ["[7]"]);
}

#[tokio::test]
async fn nothing_is_sent_if_the_transformer_panics_hangs_or_is_missing() {
    for (code, expected) in
        [("panic", "it panicked"), ("hang", "no result within 10s"), ("", "no transformer")]
    {
        let builder = Dispatcher::builder(MemoryStore::new());
        let builder = if code.is_empty() { builder } else { builder.transformer(TestTransformer) };
        let kit = TestKit::with(builder).await.unwrap();
        register_endpoint(&kit.dispatcher, configure_transformed(code)).await;
        let id = publish_event(&kit.dispatcher, create_numbered_event(0)).await;
        let outcome = loop {
            tokio::task::yield_now().await;
            kit.clock.advance(SECOND);
            if let Some(attempt) = kit.dispatcher.attempts(id).await.unwrap().pop() {
                break attempt.outcome;
            }
        };
        assert!(outcome.to_string().contains(expected), "{outcome}");
        assert!(kit.transport.sent().is_empty());
    }
}

#[tokio::test]
async fn credentials_follow_a_changed_url_only_within_its_origin() {
    for (url, is_same_origin) in [
        ("https://a.example/other", true),
        ("https://A.example:443/", true),
        ("https://a.example:8443/hook", false),
        ("http://a.example/hook", false),
        ("https://a.example.b.example/hook", false),
    ] {
        let kit = create_transforming_kit(Dispatcher::builder(MemoryStore::new())).await;
        let config = EndpointConfig::new("https://user:password@a.example/hook").unwrap();
        let config = config.transformation(Transformation::new("move").variable("url", url));
        register_endpoint(&kit.dispatcher, config.header("x-api-key", "key").unwrap()).await;
        let body = "echo: added-by-transformer".into();
        let echo = Response { status: StatusCode::OK, retry_after: None, location: None, body };
        respond_always(&kit, Outcome::Answered(echo).into());
        let event = create_numbered_event(0).header("x-event-key", "key").unwrap();
        let id = publish_event(&kit.dispatcher, event).await;
        kit.run_until_idle().await;

        let sent = &kit.transport.sent()[0];
        for name in ["authorization", "x-api-key", "x-event-key"] {
            assert_eq!(sent.header(name).is_some(), is_same_origin, "{url} {name}");
        }
        assert!(sent.header("x-added").is_some());
        let outcome = &kit.dispatcher.attempts(id).await.unwrap()[0].outcome;
        assert!(matches!(outcome, Outcome::Answered(it) if it.body == "echo: [redacted]"));
    }
}

#[tokio::test]
async fn bodies_that_grow_stay_within_the_memory_budget() {
    let builder = Dispatcher::builder(MemoryStore::new()).payload_limit(32 << 10);
    let kit = create_transforming_kit(builder.memory_budget(1 << 20)).await;
    for _ in 0..30 {
        register_endpoint(&kit.dispatcher, configure_transformed("grow")).await;
    }
    respond_always(&kit, Answer::status(200).after(SECOND));
    let published = kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    kit.run_for(5 * SECOND).await;
    assert!(compute_peak_concurrency(&kit.transport.sent(), SECOND) <= 12);
    for id in published.deliveries() {
        assert!(get_state(&kit, id).await.is_delivered());
        assert_eq!(kit.dispatcher.attempts(id).await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn bodies_that_grow_are_sent_although_a_backlog_fills_the_share() {
    let builder = Dispatcher::builder(MemoryStore::new()).payload_limit(32 << 10);
    let kit = create_transforming_kit(builder.memory_budget(1 << 20)).await;
    for _ in 0..30 {
        register_endpoint(&kit.dispatcher, configure_transformed("grow")).await;
    }
    let events = (0..10).map(|_| Event::new("large", vec![b'1'; 4 << 10]));
    publish_events(&kit.dispatcher, events).await;
    kit.run_for(MINUTE).await;
    assert_eq!(kit.transport.sent().len(), 300);
}

#[tokio::test]
async fn a_batched_endpoint_cannot_be_transformed() {
    let kit = TestKit::new().await.unwrap();
    let error = kit.dispatcher.register(configure_transformed("wrap").batched()).await.unwrap_err();
    assert!(error.to_string().contains("not be enabled on a batched endpoint"), "{error}");
}
