//! How fast a worker starts requests, and when publishers wait for it.

use hooks_dispatch::MemoryStore;
use tokio::time::{Instant, sleep, timeout};

use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

async fn create_hanging_kit(endpoints: usize) -> TestKit {
    let kit = TestKit::with(Dispatcher::builder(MemoryStore::new()).timeout(HOUR)).await.unwrap();
    respond_always(&kit, Answer::hang());
    for name in 0..endpoints {
        register_endpoint(&kit.dispatcher, configure_endpoint(name)).await;
    }
    kit
}

#[tokio::test(start_paused = true)]
async fn requests_that_get_no_response_start_gradually() {
    let kit = create_hanging_kit(1000).await;
    let started_at = Instant::now();
    kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    sleep(Duration::from_millis(10)).await;
    assert!((64..200).contains(&kit.transport.sent().len()));

    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().len(), 1000);
    assert!(started_at.elapsed() < Duration::from_millis(200));
}

#[tokio::test(start_paused = true)]
async fn endpoints_that_hang_delay_no_publisher() {
    let kit = create_hanging_kit(10).await;
    let started_at = Instant::now();
    for number in 0..100 {
        kit.dispatcher.publish(create_numbered_event(number)).await.unwrap();
    }
    assert_eq!(started_at.elapsed(), Duration::ZERO);
}

/// The worker has more requests to start than it can before tokio's time moves.
async fn create_overloaded_kit(config: fn(EndpointConfig) -> EndpointConfig) -> TestKit {
    let kit = create_hanging_kit(0).await;
    for name in 0..500 {
        register_endpoint(&kit.dispatcher, config(configure_endpoint(name))).await;
    }
    kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    kit.run_until_idle().await;
    for number in 1..3 {
        kit.dispatcher.publish(create_numbered_event(number)).await.unwrap();
        sleep(MILLISECOND).await;
    }
    kit
}

#[tokio::test(start_paused = true)]
async fn a_publisher_waits_briefly_for_a_worker_that_is_behind() {
    let kit = create_overloaded_kit(std::convert::identity).await;
    let mut publish = std::pin::pin!(kit.dispatcher.publish(create_numbered_event(3)));
    assert!(timeout(MILLISECOND, &mut publish).await.is_err());
    kit.clock.advance(25 * MILLISECOND);
    timeout(MILLISECOND, publish).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_publisher_does_not_wait_for_the_load_of_another_tenant() {
    let kit = create_overloaded_kit(std::convert::identity).await;
    let quiet = create_tenant_with_endpoints(&kit, "quiet", 1).await;
    let mut noisy_publish = std::pin::pin!(kit.dispatcher.publish(create_numbered_event(3)));
    assert!(timeout(MILLISECOND, &mut noisy_publish).await.is_err());
    timeout(MILLISECOND, quiet.publish(create_numbered_event(0))).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_publisher_runs_ahead_of_batched_endpoints() {
    let kit = create_overloaded_kit(EndpointConfig::batched).await;
    timeout(MILLISECOND, kit.dispatcher.publish(create_numbered_event(3))).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn publishers_do_not_wait_until_a_wide_burst_is_sent() {
    let kit = TestKit::new().await.unwrap();
    for name in 0..1000 {
        register_endpoint(&kit.dispatcher, configure_endpoint(name)).await;
    }
    kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    kit.run_until_idle().await;

    kit.dispatcher.publish_all((1..=8).map(create_numbered_event)).await;
    for number in 9..11 {
        kit.dispatcher.publish(create_numbered_event(number)).await.unwrap();
    }
    assert!((2000..5000).contains(&kit.transport.sent().len()));
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().len(), 11_000);
}
