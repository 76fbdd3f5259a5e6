//! The SQLite store, through its public interface and on real files.

mod agreement;
mod closing;
mod erased_bytes;
mod files;
mod outbox;
mod retention;
mod schema;
mod write_order;

use hooks_core::queue::{QueueKey, QueueKind, QueueRead};
use hooks_core::{EndpointId, Event, EventId, StoredEvent, TenantId, Timestamp};
use hooks_sqlite::SqliteStore;
use hooks_store::{RoutedEvent, Store, TenantRecord};
use tempfile::TempDir;

hooks_store::conformance_tests! {
    async { open_temporary_store().await },
    capabilities: [outbox, event_log, statistics]
}

async fn open_temporary_store() -> (SqliteStore, TempDir) {
    let directory = TempDir::new().expect("a temporary directory");
    let store = SqliteStore::open(directory.path().join("hooks.db")).await.expect("a new store");
    (store, directory)
}

/// Creates tenant 1, at revision 1, unless it exists.
async fn create_tenant(store: &impl Store) {
    let tenant = TenantRecord { id: TenantId(1), uid: None, revision: 0, document: "{}".into() };
    store.put_tenant(&tenant).await.expect("a write");
}

/// Builds an event of tenant 1 for endpoint 1.
fn build_routed_event(id: u128, payload_bytes: usize) -> RoutedEvent {
    let tenant = TenantId(1);
    let event = Event::new("a", vec![7; payload_bytes]);
    let event = StoredEvent { id: EventId(id), tenant, created_at: Timestamp::MIN, event };
    RoutedEvent {
        event: event.into(),
        revision: 1,
        endpoints: vec![EndpointId(1)],
        routing: Default::default(),
    }
}

/// Returns the ids of the events in endpoint 1's ready queue.
async fn list_ready_events(store: &impl Store) -> Vec<u128> {
    let endpoint = EndpointId(1);
    let from = QueueKey::default();
    let read = QueueRead { from, ..QueueRead::from_start(endpoint, QueueKind::Ready, usize::MAX) };
    let deliveries = store.read_queues(&[read]).await.expect("a read").concat();
    deliveries.iter().map(|queued| queued.key.event.0).collect()
}
