//! A tenant's calls take fair turns at the store, and return a bounded number of bytes.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use hooks_dispatch::{
    Endpoint, Error, EventSummary, Filter, MAX_SEARCH_PAGE_BYTES, Seek, StoreError, TenantId,
};

use super::*;
use crate::call_gate::CallGate;

test_every_store!(
    stalled_reads_of_one_tenant_delay_no_other_tenant,
    stalled_writes_delay_no_read_and_no_other_tenant,
    a_page_of_summaries_is_bounded_in_bytes,
    a_page_of_endpoints_is_bounded_in_bytes,
);

async fn stalled_reads_of_one_tenant_delay_no_other_tenant(backend: Backend) {
    let (builder, gate) = CallGate::install(&backend, "list_tenants");
    let kit = TestKit::with(builder).await.unwrap();
    let noisy = kit.dispatcher.tenant(kit.dispatcher.ensure_tenant().await.unwrap());
    gate.take_call_count();
    gate.set_stalling(true);
    let flood = join_all((0..100).map(|_| noisy.events(Seek::newest(50))));
    let mut flood = pin!(tokio::task::unconstrained(flood));
    assert!(poll!(&mut flood).is_pending());
    assert_eq!(gate.take_call_count(), 3, "one of the four turns is reserved");
    gate.set_stalling(false);

    let quiet = kit.dispatcher.tenant("quiet");
    register_endpoint(&quiet, configure_endpoint("quiet")).await;
    let id = publish_event(&quiet, create_numbered_event(1)).await;
    kit.run_until_idle().await;
    assert_eq!(quiet.attempts(id).await.unwrap().len(), 1);
    gate.open();
    assert!(flood.await.iter().all(Result::is_ok));
    assert_eq!(kit.dispatcher.resources().store_reads().used(), 0);
}

async fn stalled_writes_delay_no_read_and_no_other_tenant(backend: Backend) {
    let (builder, gate) = CallGate::install(&backend, "put_endpoint");
    let node = builder.build().await.unwrap();
    node.ensure_tenant().await.unwrap();
    gate.set_stalling(true);
    let flood = Vec::from_iter((0..30).map(|index| {
        let node = node.clone();
        tokio::spawn(async move { register_endpoint(&node, configure_endpoint(index)).await })
    }));
    gate.wait_for_stalls(7).await;
    gate.set_stalling(false);
    assert_eq!(node.count_endpoints().await.unwrap(), 0);
    register_endpoint(&node.tenant("quiet"), configure_endpoint("quiet")).await;
    assert_eq!(gate.take_call_count(), 8);
    gate.open();
    assert!(join_all(flood).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn calls_stop_waiting_for_a_turn_while_the_store_hangs() {
    let backend = Backend::create_in_memory().await;
    let (builder, gate) = CallGate::install(&backend, "list_tenants");
    let tenant = builder.build().await.unwrap().tenant(TenantId(1));
    gate.set_stalling(true);
    let mut stalled = pin!(join_all((0..3).map(|_| tenant.get_tenant())));
    assert!(poll!(&mut stalled).is_pending());
    let result = tenant.get_tenant().await;
    assert!(matches!(result, Err(Error::Store(StoreError::Unavailable(_)))), "{result:?}");
}

/// Asserts that a page with entries of `sizes` ends with the entry that reaches the limit.
fn assert_bounded(sizes: impl DoubleEndedIterator<Item = usize>) {
    assert!(sizes.rev().skip(1).sum::<usize>() < MAX_SEARCH_PAGE_BYTES);
}

async fn a_page_of_summaries_is_bounded_in_bytes(backend: Backend) {
    let node = backend.create_builder().build().await.unwrap();
    let mut event = Event::new("a", "{}");
    event.topics = (0..32).map(|number| format!("/{number:02000}")).collect();
    let published = node.publish_all(vec![event; 40]).await;
    let expected = Vec::from_iter(published.into_iter().map(|result| result.unwrap().id));

    let seek = Seek::oldest(usize::MAX);
    let first = node.search_events(&Filter::default(), seek).await.unwrap();
    assert_bounded(first.items.iter().map(EventSummary::size_bytes));
    let seek = seek.past(first.resume.unwrap());
    let second = node.search_events(&Filter::default(), seek).await.unwrap();
    assert_eq!(second.resume, None);
    assert!(first.items.iter().chain(&second.items).map(|event| event.id).eq(expected));
}

async fn a_page_of_endpoints_is_bounded_in_bytes(backend: Backend) {
    let node = backend.create_builder().build().await.unwrap();
    let mut expected = Vec::new();
    for index in 0..24 {
        let event_types = (0..4096).map(|number| number.to_string());
        expected.push(
            register_endpoint(&node, configure_endpoint(index).event_types(event_types)).await,
        );
    }
    assert_eq!(node.endpoint_ids(Seek::oldest(usize::MAX)).await.unwrap(), expected);
    expected.reverse();
    for (limit, expected_page_count) in [(usize::MAX, 2), (8, 3)] {
        let mut pages = Vec::new();
        let mut next = Some(Seek::newest(limit));
        while let Some(seek) = next {
            let page = node.search_endpoints(seek).await.unwrap();
            assert_bounded(page.items.iter().map(Endpoint::size_bytes));
            pages.push(Vec::from_iter(page.items.iter().map(|endpoint| endpoint.id)));
            next = page.resume.map(|last| seek.past(last));
        }
        assert_eq!((pages.len(), pages.concat()), (expected_page_count, expected.clone()));
    }
}
