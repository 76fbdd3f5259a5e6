//! The writer thread runs small writes ahead of bulk writes, and bounds the work of each.

use std::task::{Context, Waker};

use hooks_core::{EndpointId, TenantId};
use hooks_store::{AppendResult, Catalog, EndpointRecord, Queue, RoutedEvent, Seek};
use rusqlite::Connection;

use crate::{build_routed_event, create_tenant, list_ready_events, open_temporary_store};

#[tokio::test]
async fn a_small_write_waits_for_at_most_one_bulk_write() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    let write_lock = Connection::open(directory.path().join("hooks.db")).unwrap();
    write_lock.execute_batch("begin immediate").unwrap();
    let bulk_events = Vec::from_iter((1..=5).map(|id| build_routed_event(id, 600 << 10)));
    let events = [bulk_events, vec![build_routed_event(6, 100)]].concat();
    let mut calls = Vec::from_iter(events.chunks(1).map(|event| store.append(event)));
    for call in &mut calls {
        assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    drop(write_lock);
    for call in calls {
        assert!(matches!(call.await.unwrap()[..], [AppendResult::Stored(_)]));
    }
    let order = list_ready_events(&store).await;
    assert!(order == [1, 6, 2, 3, 4, 5] || order == [6, 1, 2, 3, 4, 5], "{order:?}");
}

#[tokio::test]
async fn an_append_flushes_only_the_oldest_staged_deliveries() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    for id in 1..=17 {
        let endpoints = (1..=1024).map(EndpointId).collect();
        store.append(&[RoutedEvent { endpoints, ..build_routed_event(id, 1) }]).await.unwrap();
    }
    let db = Connection::open(directory.path().join("hooks.db")).unwrap();
    let flushed_count: i64 =
        db.query_row("select count(*) from hooks_pending", [], |row| row.get(0)).unwrap();
    assert_eq!(flushed_count, 4096);
    assert_eq!(list_ready_events(&store).await, Vec::from_iter(1..=17));
}

#[tokio::test]
async fn a_tenant_with_large_endpoints_is_removed_in_steps() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    let tenant = TenantId(1);
    for id in (1..=8).map(EndpointId) {
        let document = vec![0; 1 << 20].into();
        let health = Default::default();
        let record = EndpointRecord { id, tenant, uid: None, revision: 0, document, health };
        store.put_endpoint(&record).await.unwrap();
    }
    let write_lock = Connection::open(directory.path().join("hooks.db")).unwrap();
    write_lock.execute_batch("begin immediate").unwrap();
    let mut removal = store.remove_tenant(tenant);
    assert!(removal.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(write_lock);
    // This bulk write runs after the first step, and the second starts when `removal` is polled.
    store.append(&[build_routed_event(1, 600 << 10)]).await.unwrap();
    let remaining = store.list_endpoint_ids(tenant, Seek::oldest(9)).await.unwrap();
    assert_eq!(remaining, [6, 7, 8].map(EndpointId));
    assert!(removal.await.unwrap());
    assert_eq!(store.count_endpoints(tenant).await.unwrap(), 0);
}
