//! Dropped and dead-lettered deliveries are logged at warn, at a limited rate.

use hooks_dispatch::Policy;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level};

use super::*;

#[tokio::test]
async fn failures_are_logged_up_to_the_rate_limit_and_the_rest_are_counted() {
    let log_file = tempfile::NamedTempFile::new().unwrap();
    // With a single subscriber, `tracing` lets other tests' threads disable a call site for all.
    let _second = Dispatch::new(NoSubscriber::new());
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::WARN)
        .with_ansi(false)
        .with_writer(log_file.reopen().unwrap());
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    let count_lines = |text: &str| {
        let log = std::fs::read_to_string(log_file.path()).unwrap();
        log.lines().filter(|line| line.contains(text)).count()
    };

    let kit = TestKit::new().await.unwrap();
    let endpoint = register_endpoint(
        &kit.dispatcher,
        configure_endpoint("a").policy(Policy::table([]).breaker(None)),
    )
    .await;
    respond_always(&kit, Answer::status(404));
    let ids = publish_events(&kit.dispatcher, (0..50).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(count_lines("delivery dropped"), 20);
    assert_eq!(count_lines(&format!("endpoint={endpoint}")), 20);
    assert_eq!(count_lines(&format!("delivery={} reason=Rejected", ids[0])), 1);

    // The count is logged although no further delivery fails.
    kit.run_for(10 * SECOND).await;
    assert_eq!(count_lines("suppressed_count=30"), 1);

    respond_always(&kit, Answer::status(500));
    publish_events(&kit.dispatcher, (0..25).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    kit.worker.shutdown(SECOND).await;
    assert_eq!(count_lines("delivery dead-lettered"), 20);
    assert_eq!(count_lines("suppressed_count=5"), 1);
}
