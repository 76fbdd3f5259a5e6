//! Races and corrupt rows that are specific to the Postgres queue tables.

use hooks_core::queue::{LeaseRequest, LowWatermarks, Session};
use hooks_core::{
    DeliveryState, EndpointId, Event, FailureKind, Health, Reason, TenantId, WorkerId,
};
use hooks_store::{AttemptScope, Catalog, History, Queue, Seek, StoreError};

use crate::fixture::{RawSqlClient, SINGLE_ENDPOINT, TestResult, create_events, open_store};
use crate::store_calls::{SESSION, Topology, append_events, build_lease_request, settle_all};

/// Makes transactions that write to `table` wait just before they commit, if `condition` holds.
fn block_commits_sql(table: &str, condition: &str) -> String {
    format!(
        "create function block_commit() returns trigger language plpgsql as $$
            begin perform pg_advisory_xact_lock_shared(1); return null; end $$;
        create constraint trigger block_commit after insert on hooks.{table} initially deferred
            for each row when ({condition}) execute function block_commit();
        select pg_advisory_lock(1)"
    )
}

const UNBLOCK_COMMITS: &str = "select pg_advisory_unlock(1)";

const COUNT_STAGED_EVENTS: &str = "select count(*) from hooks.staged_deliveries, unnest(events)";

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_publish_that_commits_late_is_not_skipped() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let observer = RawSqlClient::new(&database).await?;
    observer.execute(&block_commits_sql("events", "new.event_type = 'late'")).await?;

    let late = [SINGLE_ENDPOINT.route_event(Event::new("late", "{}"))];
    let overtake = async {
        observer.wait_until_blocked(1).await?;
        // Twice, so that the late transaction is carried from one cursor to the next.
        for _ in 0..2 {
            let settlements = append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
            let updates = store.update_leases(&build_lease_request(1)).await?.updates;
            assert_eq!(updates[0].watermarks.ready, Some(settlements[0].expected.key.position));
            settle_all(&store, &settlements).await?;
        }
        observer.execute(UNBLOCK_COMMITS).await
    };
    let (settlements, overtaken) = tokio::join!(append_events(&store, &late), overtake);
    overtaken?;

    let settlements = settlements?;
    let updates = store.update_leases(&build_lease_request(1)).await?.updates;
    assert_eq!(updates[0].watermarks.ready, Some(settlements[0].expected.key.position));
    settle_all(&store, &settlements).await?;
    assert_eq!(store.list_events(TenantId(1), Seek::oldest(10)).await?.len(), 3);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_new_epoch_and_an_eviction_wait_for_a_settlement_but_a_renewal_does_not() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let observer = RawSqlClient::new(&database).await?;
    let settlements = append_events(&store, &create_events(SINGLE_ENDPOINT, 2)).await?;
    store.update_leases(&build_lease_request(1)).await?;
    observer.execute(&block_commits_sql("history", "true")).await?;

    let next_session = Session { epoch: 1, ..SESSION };
    let renewal = Some(hooks_core::queue::Renewal { until: hooks_core::Timestamp::MAX, load: 1 });
    for (index, session) in [SESSION, next_session].into_iter().enumerate() {
        let fence = async {
            observer.wait_until_blocked(1).await?;
            store
                .update_leases(&LeaseRequest { session, renewal, ..build_lease_request(0) })
                .await?;
            let invalidate_session = async {
                match index {
                    0 => store
                        .update_leases(&LeaseRequest {
                            session: next_session,
                            ..build_lease_request(0)
                        })
                        .await
                        .map(drop),
                    _ => store.leave(WorkerId(1)).await,
                }
            };
            let unblock_settlement = async {
                observer.wait_until_blocked(2).await?;
                observer.execute(&format!("{UNBLOCK_COMMITS}; select pg_advisory_lock(1)")).await
            };
            let (invalidate_session, unblock_settlement) =
                tokio::join!(invalidate_session, unblock_settlement);
            unblock_settlement.and(Ok(invalidate_session?))
        };
        let (applied, fenced) =
            tokio::join!(store.settle(session, &settlements[index..=index], &[]), fence);
        fenced?;
        assert_eq!(applied?, [true]);
        assert_eq!(store.settle(session, &settlements, &[]).await, Err(StoreError::LeaseLost));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn one_lease_call_returns_everything_published_while_no_worker_ran() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let backlog =
        "insert into hooks.queue_changes (endpoints, tenants, revisions, ready_watermarks)
        select array[n % 1500], '{1}', '{2}', array[n] from generate_series(1500, 4999) n";
    database.execute(backlog).await?;

    let updates = store.update_leases(&build_lease_request(usize::MAX)).await?.updates;
    assert_eq!(updates.len(), 1500);
    for update in updates {
        assert_eq!(
            update.watermarks,
            LowWatermarks { ready: Some(1500 + update.endpoint.0), scheduled: None }
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_cursor_from_another_server_is_ignored() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    store.update_leases(&build_lease_request(1)).await?;
    let restored =
        "update hooks.queue_change_cursor set next_xact = '9000000000', server_started = 'epoch'";
    database.execute(restored).await?;

    for _ in 0..2 {
        append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
        assert_eq!(store.update_leases(&build_lease_request(1)).await?.updates.len(), 1);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn an_undecodable_event_does_not_affect_others() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let mut batch = create_events(SINGLE_ENDPOINT, 3);
    batch.insert(0, SINGLE_ENDPOINT.route_event(Event::new("broken", "{}")));
    batch.sort_by_key(|routed| routed.event.id);
    append_events(&store, &batch).await?;
    database.execute("update hooks.events set headers = '{' where event_type = 'broken'").await?;

    let ids: Vec<_> = batch.iter().map(|routed| routed.event.id).collect();
    let found: Vec<_> = store.get_events(&ids).await?.iter().map(Option::is_some).collect();
    assert_eq!(found, [true, true, true, false]);
    let page = store.list_events(TenantId(1), Seek::newest(2)).await?;
    assert_eq!(page, [batch[2].event.clone(), batch[1].event.clone()]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn undecodable_health_and_history_are_replaced_by_placeholders() -> TestResult {
    let topology = Topology { tenant_count: 1, endpoints_per_tenant: 2 };
    let (database, store) = open_store(topology).await?;
    let settlements = append_events(&store, &create_events(topology, 1)).await?;
    database.execute("update hooks.endpoints set health = '{'").await?;
    assert_eq!(
        store.update_leases(&build_lease_request(2)).await?.updates[0].health,
        Health::default()
    );
    assert_eq!(
        store.list_endpoints(TenantId(1), Seek::oldest(2)).await?[0].health,
        Health::default()
    );

    settle_all(&store, &settlements).await?;
    let corrupt = "update hooks.history set outcome = -3, terminal_state = 99, duration = -1";
    database.execute(&format!("{corrupt} where endpoint = 1")).await?;
    let event = settlements[0].delivery_id().event;
    let deliveries = store.list_event_deliveries(event, Seek::oldest(2)).await?;
    assert_eq!(deliveries[0].state.reason(), Some(Reason::Unreadable));
    assert!(matches!(deliveries[1].state, DeliveryState::Delivered { .. }));
    let attempts = store.list_attempts(AttemptScope::Event(event), None, Seek::oldest(2)).await?;
    let failures: Vec<_> = attempts.iter().filter_map(|a| a.outcome.failure()).collect();
    assert_eq!((attempts.len(), failures), (2, vec![FailureKind::Protocol]));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_nul_byte_or_an_oversized_batch_is_rejected_atomically() -> TestResult {
    let (_database, store) = open_store(SINGLE_ENDPOINT).await?;
    let with_nul = [
        SINGLE_ENDPOINT.route_event(Event::new("fine", "{}")),
        SINGLE_ENDPOINT.route_event(Event::new("a\0b", "{}")),
    ];
    for batch in [&with_nul[..], &create_events(SINGLE_ENDPOINT, 4097)] {
        assert!(matches!(store.append(batch).await, Err(StoreError::Rejected(_))));
    }
    assert_eq!(store.list_events(TenantId(1), Seek::oldest(1)).await?, []);
    assert_eq!(store.find_tenant("a\0b").await?, None);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_call_waits_for_a_concurrent_flush_and_then_finds_its_deliveries() -> TestResult {
    let topology = Topology { tenant_count: 1, endpoints_per_tenant: 2 };
    let (database, store) = open_store(topology).await?;
    let observer = RawSqlClient::new(&database).await?;
    let other = RawSqlClient::new(&database).await?;
    append_events(&store, &create_events(topology, 1)).await?;
    store.update_leases(&build_lease_request(2)).await?;
    let settlements = append_events(&store, &create_events(topology, 3)).await?;
    assert_eq!(observer.query_count(COUNT_STAGED_EVENTS).await?, 3);

    other.execute("begin; select hooks.flush_staged_deliveries()").await?;
    let commit = async {
        observer.wait_until_blocked(2).await?;
        other.execute("commit").await
    };
    let to_first: Vec<_> = settlements.into_iter().filter(|one| one.endpoint.0 == 1).collect();
    let second = store.list_endpoint_deliveries(EndpointId(2), None, Seek::oldest(10));
    let (settled, second, committed) = tokio::join!(settle_all(&store, &to_first), second, commit);
    committed?;
    settled?;
    assert_eq!(second?.len(), 4);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn staging_is_bounded_without_settlements_and_disabled_with_two_workers() -> TestResult {
    let topology = Topology { tenant_count: 1, endpoints_per_tenant: 100 };
    let (database, store) = open_store(topology).await?;
    let observer = RawSqlClient::new(&database).await?;
    store.update_leases(&build_lease_request(0)).await?;
    for _ in 0..5 {
        append_events(&store, &create_events(topology, 50)).await?;
    }
    assert_eq!(observer.query_count(COUNT_STAGED_EVENTS).await?, 150);

    store.join(WorkerId(2), hooks_core::Timestamp::MAX).await?;
    store.update_leases(&build_lease_request(0)).await?;
    append_events(&store, &create_events(topology, 1)).await?;
    assert_eq!(observer.query_count("select count(*) from hooks.queued_deliveries").await?, 25_100);
    Ok(())
}
