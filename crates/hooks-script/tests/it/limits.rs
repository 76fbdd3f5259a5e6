//! Scripts that never end, exhaust their memory or crash their engine.

use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use hooks_dispatch::{DeliveryState, FailureKind, Outcome, TransformError};

use super::*;

async fn get_failure(tenant: &Dispatcher, statements: &str) -> String {
    let result = try_script(tenant, &create_script(statements), create_event("{}")).await;
    result.expect_err(statements).to_string()
}

#[tokio::test]
async fn an_endless_loop_is_stopped_even_if_it_catches_errors() {
    let kit = create_kit().await;
    let message = get_failure(&kit.dispatcher, "for (;;) try { for (;;); } catch {}").await;
    // On a busy machine the process is killed before it has had its CPU time.
    let is_stopped = message.contains(": it used more than 1s of CPU time")
        || message.contains("did not finish within 5s");
    assert!(is_stopped, "{message}");
}

#[tokio::test]
async fn a_memory_bomb_is_stopped() {
    let kit = create_kit().await;
    let statements = "const all = []; for (;;) all.push(new ArrayBuffer(8 << 20))";
    let message = get_failure(&kit.dispatcher, statements).await;
    assert!(message.contains("more than 128 MiB of memory"), "{message}");
}

#[tokio::test]
async fn a_script_beyond_the_fast_limits_still_succeeds() {
    let kit = create_kit().await;
    let script = create_script("webhook.payload = new ArrayBuffer(32 << 20).byteLength");
    let request = try_script(&kit.dispatcher, &script, create_event("{}")).await;
    assert_eq!(request.unwrap().unwrap().body, "33554432");
}

#[tokio::test]
async fn twenty_tenants_in_endless_loops_do_not_hold_up_another() {
    let kit = create_kit().await;
    let tenants =
        Vec::from_iter((0..20).map(|index| kit.dispatcher.tenant(format!("noisy{index}"))));
    let runs = tenants.iter().cycle().take(60).map(|tenant| get_failure(tenant, "for (;;);"));
    let mut failures = FuturesUnordered::from_iter(runs);
    failures.next().await;

    let quiet = kit.dispatcher.tenant("quiet");
    let quiet_runs = async {
        for _ in 0..20 {
            try_script(&quiet, &create_script(""), create_event("{}")).await.unwrap().unwrap();
        }
    };
    // If each of the quiet tenant's runs waited for one turn of the others, these would end first.
    let noisy_runs = failures.count();
    assert!(matches!(select(Box::pin(quiet_runs), noisy_runs).await, Either::Left(_)));
}

/// An engine that sends its start message, and then runs `shell_command`.
async fn create_kit_with_engine(shell_command: &str) -> TestKit {
    let script = format!("head -c 16 /dev/zero >&0; {shell_command}");
    let scripts = JavaScript::with_args("sh", ["-c", &script]);
    TestKit::with(Dispatcher::builder(MemoryStore::new()).transformer(scripts)).await.unwrap()
}

#[tokio::test]
async fn an_engine_that_does_not_reply_is_killed() {
    let kit = create_kit_with_engine("exec sleep 60").await;
    let message = get_failure(&kit.dispatcher, "").await;
    assert!(message.contains("did not finish within 5s"), "{message}");
}

#[tokio::test]
async fn a_crash_of_the_engine_sends_nothing_and_is_retried() {
    let kit = create_kit_with_engine("head -c 1 >/dev/null").await;
    let config =
        EndpointConfig::new("https://a.example").unwrap().transformation(create_script(""));
    kit.dispatcher.register(config).await.unwrap();
    let published = kit.dispatcher.publish(create_event("{}")).await.unwrap();
    kit.run_for(Duration::from_millis(1)).await;

    let id = published.deliveries().next().unwrap();
    let state = kit.dispatcher.delivery(id).await.unwrap().state;
    assert!(matches!(state, DeliveryState::Retrying { .. }), "{state:?}");
    let expected = "the transformation failed: its engine crashed";
    let outcome = &kit.dispatcher.attempts(id).await.unwrap()[0].outcome;
    assert_eq!(*outcome, Outcome::failed(FailureKind::Transformation, expected));
    assert!(kit.transport.sent().is_empty());
}

#[tokio::test]
async fn a_missing_engine_is_not_the_fault_of_the_script() {
    let builder = Dispatcher::builder(MemoryStore::new()).transformer(JavaScript::new("/missing"));
    let error = builder.build().await.unwrap().check_transformation(&create_script("")).await;
    assert!(matches!(error, Err(Error::Transform(TransformError::Unavailable(_)))), "{error:?}");
}
