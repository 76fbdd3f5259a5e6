//! Credentials that a receiver echoes are not stored.

use hooks_dispatch::{Outcome, Response, StatusCode};

use super::*;

test_every_store!(echoed_credentials_are_not_stored);

async fn echoed_credentials_are_not_stored(backend: Backend) {
    let kit = create_kit(&backend).await;
    let config = EndpointConfig::new("https://me:password-1@a.example/hook?token=query-token");
    register_endpoint(
        &kit.dispatcher,
        config.unwrap().header("x-endpoint", "endpoint-key").unwrap(),
    )
    .await;
    kit.transport.answer_with(|sent| {
        let headers = ["authorization", "x-endpoint", "x-event"];
        let body = headers.map(|name| sent.header(name).unwrap()).join(", ");
        let response = Response {
            status: StatusCode::FOUND,
            retry_after: None,
            location: Some(sent.uri.to_string()),
            body: body.into(),
        };
        Outcome::Answered(response).into()
    });
    let id = publish_event(
        &kit.dispatcher,
        create_numbered_event(1).header("x-event", "event-key").unwrap(),
    )
    .await;
    kit.run_until_idle().await;

    let attempt = kit.dispatcher.attempts(id).await.unwrap().remove(0);
    let Outcome::Answered(response) = attempt.outcome else { panic!("{attempt:?}") };
    assert_eq!(response.body, "[redacted], [redacted], [redacted]");
    assert_eq!(response.location.unwrap(), "https://a.example/hook?token=[redacted]");
}
