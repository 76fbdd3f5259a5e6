//! Workers route the events that applications write to the outbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{DeliveryId, Dispatcher, EndpointConfig, Error, Event, EventId};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_store::testing::Fault;
use tokio::sync::Notify;

use crate::backend::Backend;

test_every_store!(
    an_event_is_filtered_and_sent_with_its_outbox_id,
    an_idle_worker_finds_an_event_within_100_ms,
    workers_that_race_fail_and_crash_route_each_event_once_in_order,
    a_change_between_reading_and_routing_is_applied,
    publish_detects_idempotency_keys_in_the_outbox,
    a_removed_tenants_events_are_discarded_and_block_nothing,
    why_names_a_removal_between_the_write_and_the_routing,
);

fn configure_endpoint(host: &str) -> EndpointConfig {
    EndpointConfig::new(format!("https://{host}.example/hook")).unwrap()
}

async fn write_outbox(backend: &Backend, tenant: &str, event: Event) -> EventId {
    backend.store.outbox().unwrap().write_outbox(&tenant.into(), &event).await.unwrap().unwrap()
}

async fn why_names_a_removal_between_the_write_and_the_routing(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().retention(Duration::MAX)).await.unwrap();
    kit.worker.shutdown(Duration::ZERO).await;
    let removed = kit.dispatcher.register(configure_endpoint("removed")).await.unwrap().id;
    kit.dispatcher.register(configure_endpoint("kept")).await.unwrap();
    let event = write_outbox(&backend, "default", Event::new("a", "{}")).await;
    let at = kit.dispatcher.now();
    kit.dispatcher.remove_endpoint(removed).await.unwrap();

    kit.clock.advance(Duration::from_secs(1));
    kit.dispatcher.start_worker().idle().await;
    let why = kit.dispatcher.why(event, removed).await.unwrap();
    assert_eq!(why, hooks_dispatch::Why::RemovedEarlier { at });
}

async fn an_event_is_filtered_and_sent_with_its_outbox_id(backend: Backend) {
    // The store dates the events, and by the manual clock they would have expired.
    let kit =
        TestKit::with(backend.create_builder().retention(Duration::from_hours(100 * 365 * 24)))
            .await
            .unwrap();
    let acme = kit.dispatcher.tenant("acme");
    let endpoint = acme.register(configure_endpoint("a").topics(["/orders"])).await.unwrap().id;
    let create_binary_event = || Event::new("a", &b"\xff\xfe\0"[..]).content_type("x/y");
    let unmatched = write_outbox(&backend, "acme", create_binary_event()).await;
    let now = write_outbox(&backend, "acme", create_binary_event().topic("/orders/1")).await;
    let time = kit.dispatcher.now() + Duration::from_secs(2);
    let later =
        write_outbox(&backend, "acme", create_binary_event().topic("/orders").deliver_at(time))
            .await;

    for event in [now, later] {
        kit.run_for(Duration::from_millis(1500)).await;
        let [sent] = &kit.transport.take_sent()[..] else { panic!("expected one request") };
        let delivery = DeliveryId { event, endpoint }.to_string();
        assert_eq!(sent.header("webhook-delivery"), Some(&*delivery));
        assert_eq!(
            (&sent.body, sent.header("content-type")),
            (&create_binary_event().payload, Some("x/y"))
        );
    }
    assert_eq!(acme.event(unmatched).await.unwrap().event, create_binary_event());
}

async fn an_idle_worker_finds_an_event_within_100_ms(backend: Backend) {
    let kit = TestKit::with(backend.create_builder()).await.unwrap();
    kit.dispatcher.register(configure_endpoint("a")).await.unwrap();
    kit.run_until_idle().await;
    let event = write_outbox(&backend, "default", Event::new("a", "{}")).await;
    // `Worker::idle` would trigger a poll, so wait for the worker's own timer instead.
    kit.clock.advance(Duration::from_millis(100));
    while kit.transport.sent().is_empty() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    kit.dispatcher.event(event).await.unwrap();
}

async fn workers_that_race_fail_and_crash_route_each_event_once_in_order(backend: Backend) {
    let kit = TestKit::with(backend.create_builder()).await.unwrap();
    kit.dispatcher.register(configure_endpoint("a").ordered()).await.unwrap();
    kit.worker.shutdown(Duration::ZERO).await;

    // Each `route_outbox` call is rejected, loses its reply, or commits just before its worker
    // dies.
    let call_count = Arc::new(AtomicUsize::new(0));
    let reply_stalled = Arc::new(Notify::new());
    let node = async || {
        let call_count = call_count.clone();
        let reply_stalled = reply_stalled.clone();
        let builder = backend.create_faulty_builder(move |method| {
            let call =
                (method == "route_outbox").then(|| call_count.fetch_add(1, Ordering::Relaxed))?;
            let reply_stalled = reply_stalled.clone();
            Some(match call % 3 {
                0 => Fault::Reject,
                1 => Fault::LoseReply,
                _ => Fault::StallReply(Box::pin(async move {
                    reply_stalled.notify_one();
                    std::future::pending().await
                })),
            })
        });
        builder.clock(kit.clock.clone()).transport(kit.transport.clone()).build().await.unwrap()
    };
    let nodes = join_all([node(), node(), node()]).await;
    let mut written = 0..;
    for _ in 0..5 {
        for n in written.by_ref().take(8) {
            write_outbox(&backend, "default", Event::new("a", n.to_string())).await;
        }
        let workers: Vec<_> = nodes.iter().map(Dispatcher::start_worker).collect();
        // A worker that finds the outbox empty makes no call, so keep some work in it.
        while tokio::time::timeout(Duration::from_millis(50), reply_stalled.notified())
            .await
            .is_err()
        {
            write_outbox(&backend, "default", Event::new("a", written.next().unwrap().to_string()))
                .await;
            kit.clock.advance(Duration::from_secs(2));
        }
        join_all(workers.into_iter().map(|worker| worker.abort())).await;
    }

    let worker = kit.dispatcher.start_worker();
    kit.transport.run_for(&[&worker], Duration::from_secs(30)).await;
    // A crash may repeat a request, but never under another id.
    let mut seen = std::collections::HashSet::new();
    let mut sent = kit.transport.sent();
    sent.retain(|sent| seen.insert(sent.header("webhook-delivery").unwrap().to_owned()));
    let bodies: Vec<_> = sent.into_iter().map(|sent| sent.body).collect();
    assert_eq!(bodies, Vec::from_iter((0..written.start).map(|n| n.to_string())));
}

async fn a_change_between_reading_and_routing_is_applied(backend: Backend) {
    let other = backend.create_builder().build().await.unwrap();
    other.register(configure_endpoint("old")).await.unwrap();
    write_outbox(&backend, "default", Event::new("a", "{}")).await;
    let call_count = AtomicUsize::new(0);
    let node = backend.create_faulty_builder(move |method| {
        let first = method == "route_outbox" && call_count.fetch_add(1, Ordering::Relaxed) == 0;
        let other = other.clone();
        let change = async move { drop(other.register(configure_endpoint("new")).await.unwrap()) };
        first.then(|| Fault::Stall(Box::pin(change)))
    });
    let kit = TestKit::with(node).await.unwrap();
    kit.run_for(Duration::from_secs(2)).await;
    assert_eq!(kit.transport.sent().len(), 2);
}

async fn publish_detects_idempotency_keys_in_the_outbox(backend: Backend) {
    let dispatcher = backend.create_builder().build().await.unwrap();
    dispatcher.register(configure_endpoint("a")).await.unwrap();
    let create_keyed_event = |payload| Event::new("a", payload).idempotency_key("k");
    let first = write_outbox(&backend, "default", create_keyed_event("1")).await;
    let repeat = dispatcher.publish(create_keyed_event("1")).await.unwrap();
    assert_eq!((repeat.id, repeat.duplicate), (first, true));
    let other = dispatcher.publish(create_keyed_event("2")).await;
    assert!(matches!(other, Err(Error::IdempotencyConflict(id)) if id == first), "{other:?}");
}

async fn a_removed_tenants_events_are_discarded_and_block_nothing(backend: Backend) {
    let dispatcher = backend.create_builder().build().await.unwrap();
    for tenant in ["gone", "stays"] {
        dispatcher.tenant(tenant).register(configure_endpoint(tenant)).await.unwrap();
        write_outbox(&backend, tenant, Event::new("a", tenant)).await;
    }
    dispatcher.tenant("gone").remove_tenant().await.unwrap();
    // A new tenant under the same uid is another tenant.
    dispatcher.tenant("gone").register(configure_endpoint("heir")).await.unwrap();

    let kit = TestKit::with(backend.create_builder()).await.unwrap();
    kit.run_for(Duration::from_secs(2)).await;
    assert_eq!(Vec::from_iter(kit.transport.sent().iter().map(|sent| &sent.body)), ["stays"]);
    assert_eq!(backend.store.outbox().unwrap().read_outbox(9, 9).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn only_publishers_of_its_key_wait_for_an_open_transaction() {
    let database = TestDatabase::create().await;
    let store = PostgresStore::connect(database.url()).await.unwrap();
    let dispatcher = Dispatcher::builder(store).master_key([1; 32].into()).build().await.unwrap();
    dispatcher.register(configure_endpoint("a")).await.unwrap();
    let (client, connection) =
        tokio_postgres::connect(database.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);

    for (end, committed) in [("commit", true), ("rollback", false)] {
        let create_keyed_event =
            |key| Event::new("a", "{}").idempotency_key(format!("{end} {key}"));
        client.batch_execute("begin").await.unwrap();
        let first = hooks_postgres::outbox::publish(&client, "default", &create_keyed_event(0))
            .await
            .unwrap();
        // The first of these share a batch with the one that waits.
        let others = async {
            for keys in [1..20, 20..40] {
                for published in
                    join_all(keys.map(|key| dispatcher.publish(create_keyed_event(key)))).await
                {
                    assert!(!published.unwrap().duplicate);
                }
            }
            client.batch_execute(end).await.unwrap();
        };
        let (blocked_publish, ()) = tokio::join!(dispatcher.publish(create_keyed_event(0)), others);
        let blocked_publish = blocked_publish.unwrap();
        assert_eq!(
            (blocked_publish.id == first, blocked_publish.duplicate),
            (committed, committed)
        );
    }
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn publish_all_keeps_its_order_behind_a_key_that_an_open_transaction_holds() {
    let database = TestDatabase::create().await;
    let store = Arc::new(PostgresStore::connect(database.url()).await.unwrap());
    let (client, connection) =
        tokio_postgres::connect(database.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let appends = Arc::new(tokio::sync::Semaphore::new(0));
    let counter = appends.clone();
    let store = hooks_store::testing::FaultyStore::new(store, move |method| {
        counter.add_permits(usize::from(method == "append"));
        None
    });
    let kit = TestKit::with(Dispatcher::builder(store).master_key([1; 32].into())).await.unwrap();
    kit.dispatcher.register(configure_endpoint("a").ordered()).await.unwrap();

    let first = Event::new("a", "A").idempotency_key("k");
    client.batch_execute("begin").await.unwrap();
    hooks_postgres::outbox::publish(&client, "default", &first).await.unwrap();
    let roll_back = async {
        // A second append shows that the first found the key locked.
        appends.acquire_many(2).await.unwrap().forget();
        client.batch_execute("rollback").await.unwrap();
    };
    let (published, ()) =
        tokio::join!(kit.dispatcher.publish_all([first.clone(), Event::new("a", "B")]), roll_back);
    assert!(published.iter().all(Result::is_ok), "{published:?}");
    kit.run_until_idle().await;
    assert_eq!(Vec::from_iter(kit.transport.sent().iter().map(|sent| &sent.body)), ["A", "B"]);
}
