//! Erased payloads leave no bytes in any of the store's files.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use hooks_core::{
    EndpointId, Event, EventId, ExpectedState, Requeue, StoredEvent, TenantId, Timestamp,
};
use hooks_sqlite::SqliteStore;
use hooks_store::{
    Catalog, History, Outbox, PruneStep, Queue, RoutedEvent, StoreError, TenantRecord,
};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::open_temporary_store;

const KEPT_TENANT: TenantId = TenantId(1);
const ERASED_TENANT: TenantId = TenantId(2);
const MARKER_BYTES: usize = 8;

/// Returns `~P12345~` repeated, so that any fragment of 15 bytes identifies the payload.
fn build_payload(marker: u32, byte_count: usize) -> Vec<u8> {
    format!("~P{marker:05}~").repeat(byte_count.div_ceil(MARKER_BYTES)).into_bytes()
}

/// Returns the markers that occur in the database, its log or its shared-memory file.
fn find_markers(directory: &TempDir) -> BTreeSet<u32> {
    let mut markers = BTreeSet::new();
    for entry in directory.path().read_dir().expect("a directory").flatten() {
        let bytes = std::fs::read(entry.path()).expect("a readable file");
        let mut previous: &[u8] = &[];
        for field in bytes.split(|byte| *byte == b'~') {
            if let [b'P', digits @ ..] = field
                && digits.len() == 5
                && field != previous
            {
                markers.extend(String::from_utf8_lossy(digits).parse::<u32>());
                previous = field;
            }
        }
    }
    markers
}

async fn create_store() -> (SqliteStore, TempDir) {
    let (store, directory) = open_temporary_store().await;
    for id in [KEPT_TENANT, ERASED_TENANT] {
        let uid = Some(format!("tenant-{}", id.0));
        let tenant = TenantRecord { id, uid, revision: 0, document: "{}".into() };
        store.put_tenant(&tenant).await.expect("a write");
    }
    (store, directory)
}

fn build_routed(tenant: TenantId, marker: u32, byte_count: usize) -> RoutedEvent {
    let event = Event::new("a", build_payload(marker, byte_count));
    let event =
        StoredEvent { id: EventId(marker.into()), tenant, created_at: Timestamp::MIN, event };
    route(event.into())
}

fn route(event: Arc<StoredEvent>) -> RoutedEvent {
    RoutedEvent { event, revision: 1, endpoints: vec![], routing: Default::default() }
}

/// A stored event whose payload is not erased.
struct LiveEvent {
    tenant: TenantId,
    id: EventId,
    marker: u32,
    payload: Vec<u8>,
}

/// Random operations that make SQLite split, merge and rebalance the pages that hold payloads.
struct Workload {
    store: SqliteStore,
    directory: TempDir,
    rng: Rng,
    live_events: Vec<LiveEvent>,
    erased_markers: BTreeSet<u32>,
    last_marker: u32,
}

impl Workload {
    async fn new(seed: u64) -> Self {
        let (store, directory) = create_store().await;
        Self {
            store,
            directory,
            rng: Rng::with_seed(seed),
            live_events: Vec::new(),
            erased_markers: BTreeSet::new(),
            last_marker: 0,
        }
    }

    /// Most payloads fit in a 4 KiB page. The others need overflow pages.
    fn generate_event(&mut self) -> RoutedEvent {
        let byte_count = match self.rng.u8(..20) {
            0 => self.rng.usize(4000..20_000),
            1..6 => self.rng.usize(500..4000),
            _ => self.rng.usize(16..500),
        };
        let tenant = if self.rng.u8(..3) == 0 { ERASED_TENANT } else { KEPT_TENANT };
        self.last_marker += 1;
        build_routed(tenant, self.last_marker, byte_count)
    }

    fn track_event(&mut self, stored: &StoredEvent) {
        let digits = String::from_utf8_lossy(&stored.event.payload[2..7]);
        let marker = digits.parse().expect("a marker");
        self.live_events.push(LiveEvent {
            tenant: stored.tenant,
            id: stored.id,
            marker,
            payload: stored.event.payload.to_vec(),
        });
    }

    fn take_random_event(&mut self) -> LiveEvent {
        self.live_events.swap_remove(self.rng.usize(..self.live_events.len()))
    }

    async fn append_events(&mut self, count: usize) {
        let events: Vec<_> = (0..count).map(|_| self.generate_event()).collect();
        self.store.append(&events).await.expect("a write");
        for routed in &events {
            self.track_event(&routed.event);
        }
    }

    async fn write_outbox(&mut self, count: usize) {
        for _ in 0..count {
            let stored = self.generate_event().event;
            let uid = format!("tenant-{}", stored.tenant.0);
            let written = self.store.write_outbox(&uid.into(), &stored.event).await;
            written.expect("a write").expect("an accepted event");
        }
    }

    async fn route_outbox(&mut self, count: usize) {
        let events = self.store.read_outbox(count, usize::MAX).await.expect("a read");
        for stored in &events {
            self.track_event(stored);
        }
        let events: Vec<_> = events.into_iter().map(route).collect();
        self.store.route_outbox(&events).await.expect("a write");
    }

    /// Resending to a new endpoint makes the event's row longer.
    async fn resend_events(&mut self, count: usize) {
        for _ in 0..count {
            let event = &self.live_events[self.rng.usize(..self.live_events.len())];
            let entry = Requeue::new(event.id, ExpectedState::Absent, Timestamp::MIN);
            let endpoint = EndpointId(self.rng.i64(1..));
            assert_eq!(self.store.requeue(event.tenant, endpoint, &[entry]).await, Ok(vec![true]));
        }
    }

    /// Deletes single rows, as retention does with events that end at different times.
    async fn prune_events(&mut self, count: usize) {
        for _ in 0..count {
            let event = self.take_random_event();
            let before = EventId(event.id.0 + 1);
            let step = PruneStep { from: event.id, before, ..PruneStep::all(Timestamp::MAX, 100) };
            if self.store.prune(step).await.expect("a write").removed == 0 {
                self.live_events.push(event);
            }
        }
    }

    async fn erase_payloads(&mut self, count: usize) {
        for _ in 0..count {
            let event = self.take_random_event();
            let erased = self.store.erase_payload(event.tenant, event.id, Timestamp::MIN).await;
            assert_eq!(erased, Ok(true));
            self.erased_markers.insert(event.marker);
        }
    }

    async fn erase_tenant(&mut self) {
        self.store.remove_tenant(ERASED_TENANT).await.expect("a write");
        let mut resume = Some(EventId(0));
        while let Some(from) = resume {
            let step = PruneStep {
                tenant: Some(ERASED_TENANT),
                from,
                abandon_unfinished: true,
                ..PruneStep::all(Timestamp::MAX, 50)
            };
            resume = self.store.prune(step).await.expect("a write").resume;
        }
        let erased = self.live_events.extract_if(.., |event| event.tenant == ERASED_TENANT);
        self.erased_markers.extend(erased.map(|event| event.marker));
    }

    async fn assert_live_payloads_are_intact(&self) {
        let ids: Vec<_> = self.live_events.iter().map(|event| event.id).collect();
        let stored_events = self.store.get_events(&ids).await.expect("a read");
        for (event, stored) in self.live_events.iter().zip(stored_events) {
            let payload = &stored.expect("a stored event").event.payload;
            assert!(*payload == event.payload, "payload {} changed", event.marker);
        }
    }

    #[track_caller]
    fn assert_only_erased_payloads_are_gone(&self, seed: u64) {
        let found = find_markers(&self.directory);
        let leaked: Vec<_> = found.intersection(&self.erased_markers).collect();
        let erased_count = self.erased_markers.len();
        assert!(leaked.is_empty(), "seed {seed}: of {erased_count} payloads, found {leaked:?}");
        assert!(self.live_events.iter().all(|event| found.contains(&event.marker)));
    }
}

#[tokio::test]
async fn erased_payloads_and_tenants_leave_no_bytes_in_any_file() {
    for seed in 0..3 {
        let mut workload = Workload::new(seed).await;
        for _ in 0..5 {
            workload.append_events(150).await;
            workload.write_outbox(60).await;
            workload.route_outbox(45).await;
            workload.resend_events(40).await;
            workload.prune_events(90).await;
            workload.erase_payloads(60).await;
            workload.assert_only_erased_payloads_are_gone(seed);
            workload.assert_live_payloads_are_intact().await;
        }
        workload.route_outbox(1000).await;
        workload.erase_tenant().await;
        workload.assert_only_erased_payloads_are_gone(seed);
        workload.assert_live_payloads_are_intact().await;
        workload.erase_payloads(workload.live_events.len() - 20).await;
        workload.store.close().await.unwrap();
        workload.assert_only_erased_payloads_are_gone(seed);
    }
}

#[tokio::test]
async fn erasure_overwrites_inline_and_overflow_pages_and_the_log() {
    let (store, directory) = create_store().await;
    for (marker, byte_count) in [(1, 100), (2, 50_000), (3, 100)] {
        store.append(&[build_routed(KEPT_TENANT, marker, byte_count)]).await.unwrap();
    }
    store.append(&[build_routed(ERASED_TENANT, 4, 50_000)]).await.unwrap();
    let event = Event::new("a", build_payload(5, 5000));
    let from_outbox = store.write_outbox(&"tenant-1".into(), &event).await.unwrap().unwrap();
    let stored = store.read_outbox(1, usize::MAX).await.unwrap().remove(0);
    store.route_outbox(&[route(stored)]).await.unwrap();
    assert_eq!(find_markers(&directory), [1, 2, 3, 4, 5].into());

    for id in [EventId(1), EventId(2), from_outbox] {
        assert_eq!(store.erase_payload(KEPT_TENANT, id, Timestamp::MIN).await, Ok(true));
    }
    assert_eq!(find_markers(&directory), [3, 4].into());
    let step = PruneStep {
        tenant: Some(ERASED_TENANT),
        abandon_unfinished: true,
        ..PruneStep::all(Timestamp::MAX, 100)
    };
    assert_eq!(store.prune(step).await.unwrap().removed, 1);
    assert_eq!(find_markers(&directory), [3].into());
}

#[tokio::test]
async fn erasure_fails_until_a_reader_of_the_old_snapshot_ends() {
    let (store, directory) = create_store().await;
    store.append(&[build_routed(KEPT_TENANT, 1, 100)]).await.unwrap();
    let reader = Connection::open(directory.path().join("hooks.db")).unwrap();
    reader.execute_batch("begin; select * from hooks_tenants").unwrap();
    let erased = store.erase_payload(KEPT_TENANT, EventId(1), Timestamp::MIN).await;
    assert!(
        matches!(&erased, Err(StoreError::Unavailable(cause)) if cause.contains("write-ahead log")),
        "{erased:?}"
    );
    reader.execute_batch("commit").unwrap();
    assert_eq!(store.erase_payload(KEPT_TENANT, EventId(1), Timestamp::MIN).await, Ok(true));
    assert_eq!(find_markers(&directory), BTreeSet::new());
}
