//! Cancelled calls, timeouts, and unsuitable server settings.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;
use hooks_core::queue::{LeaseRelease, LeaseRequest, LowWatermarks, Session};
use hooks_core::{TenantId, Timestamp, WorkerId};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_store::{Catalog, History, Queue, Seek, StoreError};
use hooks_test_support::tcp_proxy::ProxyMode;

use crate::fixture::{
    COUNT_CONNECTIONS, RawSqlClient, SINGLE_ENDPOINT, TestResult, create_events, open_store,
};
use crate::proxy::start_proxy;
use crate::store_calls::{SESSION, append_events, build_lease_request, settle_all};

/// Polls `call` at most `max_polls` times, drops it, and returns whether it finished.
async fn poll_then_cancel(mut max_polls: usize, call: impl Future) -> bool {
    let mut call = pin!(call);
    std::future::poll_fn(|cx| match call.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if max_polls <= 1 => Poll::Ready(false),
        Poll::Pending => {
            max_polls -= 1;
            Poll::Pending
        }
    })
    .await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_call_cancelled_at_any_await_is_atomic_and_leaves_no_open_transaction() -> TestResult {
    let (database, _) = open_store(SINGLE_ENDPOINT).await?;
    let observer = RawSqlClient::new(&database).await?;
    for max_polls in 1.. {
        // A new store has yet to connect, so this also cancels while connecting.
        let store = PostgresStore::builder(database.url()).pool_size(3).connect().await?;
        let finished =
            poll_then_cancel(max_polls, store.append(&create_events(SINGLE_ENDPOINT, 10))).await;

        append_events(&store, &create_events(SINGLE_ENDPOINT, 10)).await?;
        observer.wait_until_count(&format!("{COUNT_CONNECTIONS} and state <> 'idle'"), 0).await?;
        let stored = observer.query_count("select count(*) from hooks.events").await?;
        assert_eq!(stored % 10, 0);
        assert_eq!(
            observer.query_count("select count(*) from hooks.queued_deliveries").await?,
            stored
        );
        if finished {
            assert!(max_polls > 2, "the call finished after only {max_polls} polls");
            break;
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_cancelled_call_stops_on_the_server_and_frees_its_pool_slot() -> TestResult {
    let (database, _) = open_store(SINGLE_ENDPOINT).await?;
    let store = PostgresStore::builder(database.url()).pool_size(3).connect().await?;
    let observer = RawSqlClient::new(&database).await?;
    let blocker = RawSqlClient::new(&database).await?;
    blocker.execute("begin; lock table hooks.events").await?;

    tokio::select! {
        result = store.list_events(TenantId(1), Seek::oldest(1)) => panic!("the blocked call returned {result:?}"),
        blocked = observer.wait_until_blocked(1) => blocked?,
    }
    assert_eq!(store.count_endpoints(TenantId(1)).await?, 1);
    observer.wait_until_blocked(0).await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn workers_do_not_wait_behind_publishers_or_readers() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let observer = RawSqlClient::new(&database).await?;
    let blocker = RawSqlClient::new(&database).await?;
    let settlements = append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
    blocker.execute("begin; lock table hooks.events").await?;

    let batches: Vec<_> = (0..20).map(|_| create_events(SINGLE_ENDPOINT, 1)).collect();
    let publishers = join_all(batches.iter().map(|batch| store.append(batch)));
    let readers = join_all((0..20).map(|_| store.list_events(TenantId(1), Seek::oldest(1))));
    let worker = async {
        observer.wait_until_blocked(8).await?;
        store.update_leases(&build_lease_request(1)).await?;
        settle_all(&store, &settlements).await?;
        blocker.execute("commit").await
    };
    let (published, read, worker_result) = tokio::join!(publishers, readers, worker);
    assert!(published.iter().all(Result::is_ok) && read.iter().all(Result::is_ok));
    worker_result
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn calls_to_an_unresponsive_server_time_out_and_later_calls_succeed() -> TestResult {
    let (database, _) = open_store(SINGLE_ENDPOINT).await?;
    let (proxy, proxy_url) = start_proxy(&database)?;
    let builder = PostgresStore::builder(&proxy_url).statement_timeout(Duration::from_secs(3));
    let store = builder.clone().connect().await?;
    append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;

    proxy.set_mode(ProxyMode::Discard);
    let batch = create_events(SINGLE_ENDPOINT, 1);
    let request = build_lease_request(1);
    let (on_open_connection, on_new_connection, at_start) =
        tokio::join!(store.append(&batch), store.update_leases(&request), builder.connect());
    assert!(matches!(on_open_connection, Err(StoreError::Unavailable(_))));
    assert!(matches!(on_new_connection, Err(StoreError::Unavailable(_))));
    assert!(at_start.is_err_and(|error| error.to_string().contains("no response from Postgres")));

    proxy.set_mode(ProxyMode::Forward);
    append_events(&store, &batch).await?;
    assert_eq!(store.update_leases(&request).await?.granted_count, 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_timeout_invalidates_every_open_connection() -> TestResult {
    let (database, _) = open_store(SINGLE_ENDPOINT).await?;
    let observer = RawSqlClient::new(&database).await?;
    let (proxy, proxy_url) = start_proxy(&database)?;
    let builder = PostgresStore::builder(&proxy_url).statement_timeout(Duration::from_secs(3));
    let store = builder.connect().await?;
    append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
    store.update_leases(&build_lease_request(1)).await?;
    let mut old_connections =
        format!("{COUNT_CONNECTIONS} and extract(epoch from backend_start) * 1e6 < ");
    old_connections += &observer
        .query_count("select (extract(epoch from now()) * 1e6)::bigint")
        .await?
        .to_string();

    proxy.set_mode(ProxyMode::Discard);
    assert!(store.update_leases(&build_lease_request(1)).await.is_err());
    proxy.set_mode(ProxyMode::Forward);
    append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
    observer.wait_until_count(&old_connections, 0).await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn every_write_commits_synchronously_when_synchronous_commit_is_off() -> TestResult {
    let database = TestDatabase::create().await;
    let name = database.name();
    database.execute(&format!("alter database {name} set synchronous_commit = off")).await?;
    let store = PostgresStore::connect(database.url()).await?;
    // A deferred trigger runs at commit, after the store's function has returned.
    let guard = "
        create function guard() returns trigger language plpgsql as $$ begin
            assert current_setting('synchronous_commit') = 'on', 'asynchronous commit';
            return null;
        end $$;
        do $$ declare name text; begin
            for name in select tablename from pg_tables where schemaname = 'hooks' loop
                execute format('create constraint trigger guard after insert or update or delete
                    on hooks.%I initially deferred for each row execute function guard()', name);
            end loop;
        end $$";
    database.execute(guard).await?;

    SINGLE_ENDPOINT.create_catalog(&database, &store).await?;
    let settlements = append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
    store.update_leases(&build_lease_request(1)).await?;
    settle_all(&store, &settlements).await?;
    let endpoint = settlements[0].endpoint;
    let not_before = Timestamp::MIN;
    let release = vec![LeaseRelease { endpoint, watermarks: LowWatermarks::START, not_before }];
    let base_request = LeaseRequest { renewal: None, ..build_lease_request(0) };
    store.update_leases(&LeaseRequest { release, ..base_request.clone() }).await?;
    store.update_leases(&LeaseRequest { renewal: None, ..build_lease_request(1) }).await?;
    store
        .update_leases(&LeaseRequest { session: Session { epoch: 1, ..SESSION }, ..base_request })
        .await?;
    store.leave(WorkerId(1)).await?;
    store.remove_endpoint(TenantId(1), settlements[0].endpoint).await?;
    store.remove_tenant(TenantId(1)).await?;
    assert!(
        database.execute("delete from hooks.events").await.is_err(),
        "the trigger did not fire"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn another_isolation_level_is_rejected_with_instructions() -> TestResult {
    let database = TestDatabase::create().await;
    let setting = "default_transaction_isolation = serializable";
    database.execute(&format!("alter database {} set {setting}", database.name())).await?;

    let error =
        PostgresStore::connect(database.url()).await.expect_err("serializable must be rejected");
    assert!(error.to_string().contains("ALTER ROLE"), "{error}");
    Ok(())
}
