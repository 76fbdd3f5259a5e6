//! A dispatcher as the target.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{Dispatcher, EndpointConfig, Event, Seek};
use hooks_store::testing::Fault;
use hooks_stream::{Error, Processor};

use crate::backend::{
    Backend, collect_until_error, fail_nth_call, format_numbers, get_text, run_to_end,
    select_no_fault,
};

test_every_store!(
    each_output_is_published_once_despite_crashes_and_concurrent_instances,
    outputs_are_routed_by_changes_made_on_other_nodes,
    a_duplicate_key_is_skipped_and_a_conflict_writes_nothing,
);

fn create_webhook_processor(dispatcher: &Dispatcher) -> Processor<Dispatcher> {
    Processor::stateless("p", dispatcher, |event| Ok([Event::new("order.paid", get_text(event))]))
}

fn configure_endpoint(host: &str) -> Result<EndpointConfig> {
    Ok(EndpointConfig::new(format!("https://{host}.example/"))?.ordered())
}

async fn take_sent_bodies(kit: &TestKit) -> Vec<String> {
    kit.run_until_idle().await;
    kit.transport
        .take_sent()
        .iter()
        .map(|sent| String::from_utf8_lossy(&sent.body).into())
        .collect()
}

async fn each_output_is_published_once_despite_crashes_and_concurrent_instances(
    backend: Backend,
) -> Result<()> {
    let [a] = backend.open_logs(["a"]);
    a.append("shop", format_numbers(1..=12)).await?;
    for (fault, is_first_run) in
        [((|| Fault::Reject) as fn() -> _, true), (|| Fault::LoseReply, false)]
    {
        let TestKit { dispatcher, worker, .. } =
            backend.create_kit(fail_nth_call(2, "append_with_checkpoint", fault)).await?;
        worker.shutdown(std::time::Duration::ZERO).await;
        if is_first_run {
            dispatcher.register(configure_endpoint("one")?).await?;
        }
        let (before, error) = collect_until_error(
            create_webhook_processor(&dispatcher).write_batch_size(2).run(a.source()),
        )
        .await;
        assert!(before.len() == 2 && matches!(error, Error::Store(_)), "{error}");
    }

    let kit = backend.create_kit(select_no_fault).await?;
    let start = || {
        create_webhook_processor(&kit.dispatcher).write_batch_size(2).run(a.source().until_end())
    };
    let mut stale_instance = start();
    assert_eq!(stale_instance.by_ref().take(2).try_collect::<Vec<_>>().await?.len(), 2);
    assert_eq!(start().take(2).try_collect::<Vec<_>>().await?.len(), 2);
    assert_eq!(stale_instance.try_collect::<Vec<_>>().await?.len(), 2);

    assert_eq!(take_sent_bodies(&kit).await, format_numbers(1..=12));
    Ok(())
}

async fn outputs_are_routed_by_changes_made_on_other_nodes(backend: Backend) -> Result<()> {
    let [a] = backend.open_logs(["a"]);
    let kit = backend.create_kit(select_no_fault).await?;
    let other = backend.create_kit(select_no_fault).await?;
    other.worker.shutdown(std::time::Duration::ZERO).await;
    let mut published = Processor::stateless("p", &kit.dispatcher, |event| {
        Ok([Event::new("order.paid", get_text(event)).header("x-token", "sesame")?])
    })
    .run(a.source());
    a.append("shop", ["unheard"]).await?;
    assert_eq!(published.try_next().await?.map(|event| event.endpoints), Some(Vec::new()));

    other.dispatcher.register(configure_endpoint("refunds")?.event_types(["refund.*"])).await?;
    let orders = other.dispatcher.register(configure_endpoint("orders")?).await?;
    a.append("shop", ["heard"]).await?;
    let event = published.try_next().await?.expect("a second event");
    assert_eq!(event.endpoints, [orders.id]);

    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent()[0].header("x-token"), Some("sesame"));
    let stored =
        backend.store.get_events(&[event.id]).await?.pop().flatten().expect("it is stored");
    assert!(hooks_core::sealed_headers::get_ciphertext(&stored.event.headers).is_some());
    Ok(())
}

async fn a_duplicate_key_is_skipped_and_a_conflict_writes_nothing(backend: Backend) -> Result<()> {
    let [a, b] = backend.open_logs(["a", "b"]);
    let kit = backend.create_kit(select_no_fault).await?;
    let create_keyed_event =
        |text: &str| Event::new("order.paid", text.to_owned()).idempotency_key(&text[..1]);
    let processor = || {
        Processor::stateless("p", &kit.dispatcher, move |event| {
            Ok([create_keyed_event(&get_text(event))])
        })
    };
    kit.dispatcher.register(configure_endpoint("one")?).await?;
    kit.dispatcher.publish(create_keyed_event("a")).await?;

    a.append("shop", ["a", "b", "b", "c"]).await?;
    assert_eq!(run_to_end(processor(), a.source()).await?.len(), 2);

    a.append("shop", ["d", "a differs"]).await?;
    b.append("shop", ["e", "e differs"]).await?;
    for log in [&a, &b] {
        let rejected = run_to_end(processor(), log.source()).await;
        let conflict = |error: &_| matches!(error, hooks_dispatch::Error::IdempotencyConflict(_));
        assert!(
            matches!(&rejected, Err(Error::Dispatch(error)) if conflict(error)),
            "{rejected:?}"
        );
    }
    assert_eq!(Vec::from_iter(processor().positions().await?.iter()), [(a.id(), 4)]);
    assert_eq!(take_sent_bodies(&kit).await, ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
async fn an_invalid_output_loses_nothing() -> Result<()> {
    let backend = Backend::create_in_memory().await;
    let [a] = backend.open_logs(["a"]);
    let kit = backend.create_kit(select_no_fault).await?;
    a.append("shop", ["good", "not a type"]).await?;

    let typed =
        Processor::stateless("p", &kit.dispatcher, |event| Ok([Event::new(get_text(event), "{}")]));
    assert!(matches!(run_to_end(typed, a.source()).await, Err(Error::Invalid(_))));
    assert!(kit.dispatcher.events(Seek::oldest(9)).await?.is_empty());
    assert_eq!(run_to_end(create_webhook_processor(&kit.dispatcher), a.source()).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn each_tenant_is_a_separate_target() -> Result<()> {
    let backend = Backend::create_in_memory().await;
    let [a] = backend.open_logs(["a"]);
    let kit = backend.create_kit(select_no_fault).await?;
    a.append("shop", ["1"]).await?;
    for name in ["acme", "zenith"] {
        let tenant = kit.dispatcher.tenant(name);
        assert!(matches!(
            run_to_end(create_webhook_processor(&tenant), a.source()).await,
            Err(Error::Dispatch(_))
        ));
        let id = tenant.register(configure_endpoint(name)?).await?.id;
        assert_eq!(
            run_to_end(create_webhook_processor(&tenant), a.source()).await?[0].endpoints,
            [id]
        );
    }
    Ok(())
}
