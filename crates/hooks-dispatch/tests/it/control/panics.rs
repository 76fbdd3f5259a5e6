//! A store call that panics in a background task is reported, and the task continues.

use hooks_test_support::store_fixture::{StoreKind, run_store_test};

use super::*;

test_every_store!(
    outbox_routing_continues_after_a_panic,
    delivery_continues_after_a_panic,
    publishing_continues_after_a_panic,
);

/// Returns a builder, and a flag that makes the next call of `method` panic when it is set.
fn create_panicking_node(backend: &Backend, method: &'static str) -> (Builder, SharedFlag) {
    let flag = SharedFlag::default();
    let store_flag = flag.clone();
    let builder = backend.create_faulty_builder(move |called| {
        assert!(!(called == method && store_flag.take()), "bug in {method}");
        None
    });
    (builder, flag)
}

async fn expect_panic_notice(notices: &mut Notices, method: &str) {
    let notice = notices.recv().await.unwrap();
    let expected = format!("panicked: bug in {method}");
    assert!(
        matches!(&notice, Notice::StoreError { message } if message.ends_with(&expected)),
        "{notice:?}"
    );
}

async fn outbox_routing_continues_after_a_panic(backend: Backend) {
    let (builder, flag) = create_panicking_node(&backend, "read_outbox");
    let kit = TestKit::with(builder.retention(Duration::MAX)).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.run_until_idle().await;
    let mut notices = kit.dispatcher.notices();
    // Only the clock drives the task here: `run_for` would run its steps in the test's own task.
    for _ in 0..2 {
        flag.set(true);
        kit.clock.advance(MINUTE);
        expect_panic_notice(&mut notices, "read_outbox").await;
    }

    backend
        .store
        .outbox()
        .unwrap()
        .write_outbox(&"default".into(), &create_numbered_event(1))
        .await
        .unwrap()
        .unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), ["1"]);
    assert!(kit.worker.is_running());
}

async fn delivery_continues_after_a_panic(backend: Backend) {
    let (builder, flag) = create_panicking_node(&backend, "settle");
    let kit = TestKit::with(builder).await.unwrap();
    let mut notices = kit.dispatcher.notices();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    flag.set(true);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(MINUTE).await;
    expect_panic_notice(&mut notices, "settle").await;
    assert!(get_state(&kit, id).await.is_delivered());
}

async fn publishing_continues_after_a_panic(backend: Backend) {
    // Publishing calls `get_documents` to load the data keys that seal an event's headers.
    for method in ["append", "get_documents"] {
        let (builder, flag) = create_panicking_node(&backend, method);
        let clock = hooks_dispatch::ManualClock::new();
        let dispatcher = builder.clock(clock.clone()).build().await.unwrap();
        let event = create_numbered_event(1).header("x-key", "value").unwrap();
        dispatcher.publish(event.clone()).await.unwrap();
        clock.advance(MINUTE);

        flag.set(true);
        let message = dispatcher.publish(event.clone()).await.unwrap_err().to_string();
        assert!(message.ends_with(&format!("panicked: bug in {method}")), "{message}");
        dispatcher.publish(event).await.unwrap();
    }
}

#[test]
fn memory_notifications_continue_after_a_panic() {
    run_store_test(StoreKind::Memory, assert_notifications_continue_after_a_panic);
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn postgres_notifications_continue_after_a_panic() {
    run_store_test(StoreKind::Postgres, assert_notifications_continue_after_a_panic);
}

/// SQLite has no such test, because it does not implement `Notifications`.
async fn assert_notifications_continue_after_a_panic(backend: Backend) {
    let (builder, flag) = create_panicking_node(&backend, "notify");
    let dispatcher = builder.build().await.unwrap();
    let mut notices = dispatcher.notices();
    register_endpoint(&dispatcher, configure_endpoint("a")).await;
    for number in 0..2 {
        flag.set(true);
        publish_event(&dispatcher, create_numbered_event(number)).await;
        expect_panic_notice(&mut notices, "notify").await;
    }
}
