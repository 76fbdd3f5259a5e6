//! The cost of calls, in rows and index entries that the server reads, never in time.

use hooks_core::queue::{
    HealthUpdate, LeaseRelease, LeaseRequest, LowWatermarks, QueueKey, QueueKind, QueueRead,
    Session, TenantSweep,
};
use hooks_core::{
    DeliveryStatus, EndpointId, Event, Health, TenantId, Timestamp, Unavailable, UnavailableReason,
    WorkerId,
};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_store::{
    AttemptScope, Catalog, History, PruneStep, Queue, RoutedEvent, Seek, Statistics,
};

use crate::fixture::{
    COUNT_CONNECTIONS, RawSqlClient, SINGLE_ENDPOINT, TestResult, create_events, open_store,
};
use crate::store_calls::{
    NOW, SESSION, Topology, append_events, build_lease_request, build_settlement, settle_all,
};

/// Makes a connection report its reads. PostgreSQL 14 has no function for that, but reports at the
/// end of a statement if its last report is 500 ms old.
pub(crate) const FLUSH_STATISTICS: &str = "do $$ begin perform pg_stat_force_next_flush();
    exception when undefined_function then perform pg_sleep(0.6); end $$";

/// Returns the rows and index entries that the closed connections and `observer` have read.
///
/// A connection reports its reads when it closes, and until then at most once a second. So any other
/// open connection that has read rows must execute [`FLUSH_STATISTICS`] first, or its reads
/// appear at an arbitrary later time, inside a measurement.
pub(crate) async fn count_rows_read(
    observer: &RawSqlClient,
    store: PostgresStore,
) -> TestResult<i64> {
    drop(store);
    observer.wait_until_count(COUNT_CONNECTIONS, 0).await?;
    observer.execute(FLUSH_STATISTICS).await?;
    // On PostgreSQL 14, a reader also accepts a snapshot that is up to 500 ms old.
    observer.execute(FLUSH_STATISTICS).await?;
    let sum = "select ((select sum(seq_tup_read) from pg_stat_user_tables)
        + (select sum(idx_tup_read) from pg_stat_user_indexes))::bigint";
    observer.query_count(sum).await
}

/// A database in which an open transaction keeps every dead row.
struct OldSnapshotFixture {
    observer: RawSqlClient,
    _snapshot_client: RawSqlClient,
    database: TestDatabase,
}

impl OldSnapshotFixture {
    async fn open(topology: Topology) -> TestResult<(Self, PostgresStore)> {
        let (database, store) = open_store(topology).await?;
        let observer = RawSqlClient::new(&database).await?;
        let snapshot_client = RawSqlClient::new(&database).await?;
        snapshot_client
            .execute("begin isolation level repeatable read; select pg_current_xact_id()")
            .await?;
        Ok((Self { observer, _snapshot_client: snapshot_client, database }, store))
    }

    /// Closes `store`, and asserts that `work` reads few rows through a new one.
    async fn assert_few_rows_read(
        &self,
        store: PostgresStore,
        work: impl AsyncFnOnce(&PostgresStore) -> TestResult,
    ) -> TestResult {
        let before = count_rows_read(&self.observer, store).await?;
        let store = PostgresStore::connect(self.database.url()).await?;
        work(&store).await?;
        let row_count = count_rows_read(&self.observer, store).await? - before;
        assert!((10..500).contains(&row_count), "{row_count} rows were read");
        Ok(())
    }
}

fn create_event() -> Event {
    Event::new("order.paid", "{}")
}

/// Publishes an event, and finds and delivers it as a worker on another node would.
async fn deliver_event(store: &PostgresStore, topology: Topology, event: Event) -> TestResult {
    append_events(store, &[topology.route_event(event)]).await?;
    for update in store.update_leases(&build_lease_request(1)).await?.updates {
        let from = QueueKey::first_at(update.watermarks.ready.ok_or("no ready watermark")?);
        let endpoint = update.endpoint;
        let read = QueueRead { from, ..QueueRead::from_start(endpoint, QueueKind::Ready, 1) };
        let pages = store.read_queues(&[read, QueueRead { reverse: true, ..read }]).await?;
        assert!(store.get_events(&[pages[0][0].key.event]).await?[0].is_some());
        settle_all(store, &[build_settlement(endpoint, pages[0][0])]).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn under_an_old_snapshot_finding_work_scans_no_dead_rows() -> TestResult {
    let topology = Topology { tenant_count: 1, endpoints_per_tenant: 10 };
    let (fixture, store) = OldSnapshotFixture::open(topology).await?;
    for _ in 0..100 {
        let mut settlements = Vec::new();
        for _ in 0..10 {
            settlements.extend(append_events(&store, &create_events(topology, 20)).await?);
        }
        store.update_leases(&build_lease_request(10)).await?;
        assert_eq!(settlements.len(), 2000);
        settle_all(&store, &settlements).await?;
    }
    // There are 1,000 dead rows in `queue_changes`, and 20,000 dead deliveries in each queue.
    fixture
        .assert_few_rows_read(store, async |store| {
            deliver_event(store, topology, create_event()).await
        })
        .await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn under_an_old_snapshot_updates_via_another_worker_scan_no_dead_rows() -> TestResult {
    let topology = Topology { tenant_count: 1, endpoints_per_tenant: 10 };
    let (fixture, store) = OldSnapshotFixture::open(topology).await?;
    let session = Session { worker: WorkerId(2), epoch: 0 };
    store.join(session.worker, Timestamp::MAX).await?;
    for _ in 0..100 {
        let settlements = append_events(&store, &create_events(topology, 1)).await?;
        store.update_leases(&LeaseRequest { session, ..build_lease_request(0) }).await?;
        let updates = store.update_leases(&build_lease_request(10)).await?.updates;
        let watermarks = Vec::from_iter(updates.iter().map(|update| update.watermarks.ready));
        assert_eq!(watermarks, [Some(settlements[0].expected.key.position); 10]);
        settle_all(&store, &settlements).await?;
        // Simulates health updates.
        fixture
            .observer
            .execute("update hooks.endpoints set consecutive_failures = consecutive_failures + 1")
            .await?;
    }
    fixture
        .assert_few_rows_read(store, async |store| {
            deliver_event(store, topology, create_event()).await
        })
        .await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn under_an_old_snapshot_counting_scans_no_dead_staged_rows() -> TestResult {
    let (fixture, store) = OldSnapshotFixture::open(SINGLE_ENDPOINT).await?;
    append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
    for _ in 0..10 {
        store.update_leases(&build_lease_request(1)).await?;
        let settlements = append_events(&store, &create_events(SINGLE_ENDPOINT, 500)).await?;
        assert_eq!(
            fixture.observer.query_count("select count(*) from hooks.queued_deliveries").await?,
            1
        );
        settle_all(&store, &settlements).await?;
    }
    store.update_leases(&build_lease_request(1)).await?;
    // There are 5,000 dead staged deliveries.
    let count = async |store: &PostgresStore| {
        store.update_leases(&build_lease_request(1)).await?;
        append_events(store, &create_events(SINGLE_ENDPOINT, 1)).await?;
        assert_eq!(store.count_unfinished().await?, 2);
        Ok(())
    };
    fixture.assert_few_rows_read(store, count).await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn under_an_old_snapshot_leasing_scans_no_dead_rows_of_released_leases() -> TestResult {
    let topology = Topology { tenant_count: 1, endpoints_per_tenant: 100 };
    let (fixture, store) = OldSnapshotFixture::open(topology).await?;
    let request_at =
        |micros| LeaseRequest { now: Timestamp::from_micros(micros), ..build_lease_request(100) };
    for round in 1..=10 {
        let settlements = append_events(&store, &create_events(topology, 1)).await?;
        let updates = store.update_leases(&request_at(round)).await?.updates;
        settle_all(&store, &settlements).await?;
        let to_release = |endpoint| LeaseRelease {
            endpoint,
            watermarks: LowWatermarks::default(),
            not_before: NOW,
        };
        let release = updates.iter().map(|update| to_release(update.endpoint)).collect();
        store.update_leases(&LeaseRequest { release, ..request_at(round) }).await?;
    }
    // There are 2,000 dead rows in `queues`, and 20 of them are this endpoint's.
    let lease_one = async |store: &PostgresStore| {
        let endpoints = vec![EndpointId(1)];
        append_events(store, &[RoutedEvent { endpoints, ..topology.route_event(create_event()) }])
            .await?;
        assert_eq!(store.update_leases(&request_at(11)).await?.granted_count, 1);
        Ok(())
    };
    fixture.assert_few_rows_read(store, lease_one).await
}

/// Makes every kind of call, about tenant 1 and endpoint 1.
async fn call_every_method(store: &PostgresStore, round: usize) -> TestResult {
    let tenant = TenantId(1);
    let endpoint = EndpointId(1);
    let key = format!("key-{round}");
    deliver_event(store, SINGLE_ENDPOINT, Event::new("a", "{}").idempotency_key(&key).uid(&key))
        .await?;
    store.append(&[SINGLE_ENDPOINT.route_event(Event::new("a", "{}").uid(&key))]).await?;
    let event = store.find_event(tenant, &key).await?.ok_or("no event")?;

    // Under the wrong tenant, so that it is looked up but leaves the revision as it is.
    let unavailable = Some(Unavailable { since: NOW, reason: UnavailableReason::Gone });
    let health = Health { unavailable, ..Health::default() };
    store.settle(SESSION, &[], &[HealthUpdate { endpoint, tenant: TenantId(2), health }]).await?;
    let mut request = build_lease_request(0);
    request.release =
        vec![LeaseRelease { endpoint, watermarks: LowWatermarks::default(), not_before: NOW }];
    request.claim.sweep = Some(TenantSweep { after: TenantId(0), tenants: 2 });
    store.update_leases(&request).await?;
    store.leave(SESSION.worker).await?;
    store.join(SESSION.worker, Timestamp::MAX).await?;

    store.get_snapshots(&[(tenant, 1)], usize::MAX).await?;
    store.get_endpoints(&[(tenant, endpoint)], 1).await?;
    store.list_endpoint_ids(TenantId(2), Seek::newest(2)).await?;
    store.find_tenant(&key).await?;
    store.find_endpoint(tenant, &key).await?;
    store.list_tenants(Seek::newest(2)).await?;
    store.list_endpoints(TenantId(2), Seek::newest(2)).await?;
    store.remove_endpoint(tenant, EndpointId(0)).await?;
    store.remove_tenant(TenantId(0)).await?;
    store.list_events(TenantId(2), Seek::newest(2)).await?;
    store.list_event_deliveries(event, Seek::newest(2)).await?;
    for status in [None, Some(DeliveryStatus::Failed)] {
        store.list_endpoint_deliveries(endpoint, status, Seek::newest(2)).await?;
    }
    for scope in [AttemptScope::Event(event), AttemptScope::Endpoint(endpoint)] {
        store.list_attempts(scope, None, Seek::newest(2)).await?;
        store.list_attempts(scope, Some(false), Seek::oldest(2)).await?;
    }
    store.erase_payload(tenant, event, NOW).await?;
    store.prune(PruneStep { tenant: Some(TenantId(2)), ..PruneStep::all(NOW, 2) }).await?;
    store.prune(PruneStep { tenant: Some(tenant), ..PruneStep::all(NOW, 4) }).await?;
    store.prune(PruneStep { abandon_unfinished: true, ..PruneStep::all(NOW, 4) }).await?;
    Ok(())
}

const CREATE_GENERATE_ROWS: &str =
    "create function generate_rows(integer) returns table (n integer, id uuid)
    language sql as 'select n, md5(n::text)::uuid from generate_series(2, $1 + 1) n'";

/// Fills every table, mostly with rows of tenant 1 and endpoint 1. It reads no rows, and has no DDL,
/// which would invalidate the cached plans.
const FILL_TABLES: &str = "
    insert into hooks.tenants select n, 1, 0, id, '' from generate_rows(20000);
    insert into hooks.endpoints select n, 1, 1, id, '' from generate_rows(20000);
    insert into hooks.queues (endpoint, tenant, scheduled_watermark, due_at)
        select n, n / 100, n, n from generate_rows(20000);
    insert into hooks.queue_min_due (min_due_at) values (0);
    insert into hooks.worker_updates (lease_owner, updates)
        select id, case when n % 2 = 0 then '{}'::hooks.endpoint_update[] end from generate_rows(20000);
    insert into hooks.event_keys select 1, id, true, id from generate_rows(20000);
    insert into hooks.events (id, tenant, created_at, endpoints, event_type, content_type, payload)
        select id, 1, 0, '{1}', 'a', 'a/b', '' from generate_rows(20000);
    insert into hooks.queued_deliveries (endpoint, event, position, due_at, payload_bytes, scheduled)
        select 1, id, 0, 0, 0, n % 2 = 0 from generate_rows(200000);
    insert into hooks.history
            (endpoint, event, attempt, attempts, status_class, terminal_state, succeeded)
        select 1, id, id, 1, 1, 0, true from generate_rows(20000)";

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn plans_cached_on_empty_tables_are_efficient_on_full_ones() -> TestResult {
    for analyze_sql in ["", "vacuum analyze"] {
        let database = TestDatabase::create().await;
        // One connection for each kind of work, so the plans that are warmed are the ones used.
        let store = PostgresStore::builder(database.url()).pool_size(3).connect().await?;
        let observer = RawSqlClient::new(&database).await?;
        observer.execute(CREATE_GENERATE_ROWS).await?;
        observer.execute(analyze_sql).await?;
        SINGLE_ENDPOINT.create_catalog(&database, &store).await?;
        for round in 0..7 {
            call_every_method(&store, round).await?;
        }

        observer.execute(FILL_TABLES).await?;
        call_every_method(&store, 7).await?;
        let row_count = count_rows_read(&observer, store).await?;
        assert!(
            (100..5000).contains(&row_count),
            "{row_count} rows were read after {analyze_sql:?}"
        );
    }
    Ok(())
}
