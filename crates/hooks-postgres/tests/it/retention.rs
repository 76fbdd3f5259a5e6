//! Pruning and erasure, checked in the tables.

use hooks_core::queue::Settlement;
use hooks_core::{Event, TenantId};
use hooks_postgres::PostgresStore;
use hooks_store::{History, PruneStep, Queue};

use crate::fixture::{RawSqlClient, SINGLE_ENDPOINT, TestResult, create_events, open_store};
use crate::store_calls::{NOW, Topology, append_events, build_lease_request, settle_all};

async fn lease_and_settle(store: &PostgresStore, settlements: &[Settlement]) -> TestResult {
    store.update_leases(&build_lease_request(100)).await?;
    Ok(settle_all(store, settlements).await?)
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn after_full_expiry_every_table_of_events_is_empty() -> TestResult {
    let topology = Topology { tenant_count: 3, endpoints_per_tenant: 2 };
    let (database, store) = open_store(topology).await?;
    let create_keyed_event =
        |n: u32| Event::new("a", "{}").idempotency_key(n.to_string()).uid(n.to_string());
    let routed: Vec<_> = (0..60).map(|n| topology.route_event(create_keyed_event(n))).collect();
    lease_and_settle(&store, &append_events(&store, &routed).await?).await?;
    let observer = RawSqlClient::new(&database).await?;
    let count_rows =
        "select (select count(*) from hooks.events) + (select count(*) from hooks.history)
        + (select count(*) from hooks.event_keys) + (select count(*) from hooks.queued_deliveries)";
    assert_eq!(observer.query_count(count_rows).await?, 60 + 120 + 120);
    store.prune(PruneStep::all(NOW, 1000)).await?;
    assert_eq!(observer.query_count(count_rows).await?, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn an_event_that_is_being_replayed_is_not_pruned() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    lease_and_settle(&store, &append_events(&store, &create_events(SINGLE_ENDPOINT, 2)).await?)
        .await?;
    let replayer = RawSqlClient::new(&database).await?;
    replayer.execute("begin; select from hooks.events limit 1 for no key update").await?;
    let pruned = store.prune(PruneStep::all(NOW, 1000)).await?;
    assert_eq!((pruned.removed, pruned.kept, pruned.earliest_end), (1, 1, Some(NOW)));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn an_erasure_retries_until_a_settlement_commits() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let event =
        append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?[0].expected.key.event;
    let settler = RawSqlClient::new(&database).await?;
    let observer = RawSqlClient::new(&database).await?;
    settler.execute("begin; update hooks.queued_deliveries set attempts = 1").await?;
    let commit = async {
        observer.wait_until_count("select count(erased_at) from hooks.events", 1).await?;
        settler.execute("commit").await
    };
    let (erased, committed) = tokio::join!(store.erase_payload(TenantId(1), event, NOW), commit);
    assert!(committed.and(Ok(erased?))?);
    assert_eq!(observer.query_count("select count(*) from hooks.queued_deliveries").await?, 0);
    Ok(())
}
