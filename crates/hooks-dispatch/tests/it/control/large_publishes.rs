//! Publishes that do not fit in one commit.

use futures_util::future::try_join_all;

use super::*;

test_every_store!(concurrent_commits_store_each_key_once);

async fn concurrent_commits_store_each_key_once(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("shop")).await;
    // Four fill a commit, so the first two commits have the same keys.
    let event = |n: u8| {
        Event::new("report", vec![n % 4; 256 << 10]).idempotency_key(format!("key-{}", n % 4))
    };
    let published = try_join_all((0..12).map(|n| kit.dispatcher.publish(event(n)))).await.unwrap();
    assert_eq!(published.iter().filter(|published| !published.duplicate).count(), 4);
    assert!(
        published
            .iter()
            .zip(&published[4..])
            .all(|(published, duplicate)| published.id == duplicate.id)
    );

    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().len(), 4);
}
