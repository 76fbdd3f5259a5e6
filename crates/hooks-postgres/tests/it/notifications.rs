//! `NOTIFY` and `LISTEN`.

use futures_util::future::try_join_all;
use hooks_postgres::PostgresStore;
use hooks_store::{Notifications, Store};

use crate::fixture::{
    COUNT_CONNECTIONS, RawSqlClient, SINGLE_ENDPOINT, TestResult, create_events, open_store,
};
use crate::store_calls::append_events;

fn count_listeners_sql() -> String {
    format!("{COUNT_CONNECTIONS} and query = 'listen hooks' and state = 'idle'")
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn append_sends_no_notification() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let observer = RawSqlClient::new(&database).await?;
    let mut receiver = store.notifications()?.subscribe();
    observer.wait_until_count(&count_listeners_sql(), 1).await?;

    let batches: Vec<_> = (0..32).map(|_| create_events(SINGLE_ENDPOINT, 2)).collect();
    try_join_all(batches.iter().map(|batch| append_events(&store, batch))).await?;
    store.notify(u64::MAX).await?;
    assert_eq!(receiver.recv().await?, u64::MAX);
    // No other function notifies, on any channel.
    let count_other_notifiers =
        "select count(*) from pg_proc where pronamespace = 'hooks'::regnamespace
        and proname <> 'notify_nodes' and prosrc ~* 'notify'";
    assert_eq!(observer.query_count(count_other_notifiers).await?, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn the_listener_reconnects_and_closes_with_the_store() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let observer = RawSqlClient::new(&database).await?;
    let mut receiver = store.notifications()?.subscribe();
    observer.wait_until_count(&count_listeners_sql(), 1).await?;

    observer
        .execute(&COUNT_CONNECTIONS.replace("count(*)", "pg_terminate_backend(pid, 30000)"))
        .await?;
    observer.wait_until_count(&count_listeners_sql(), 1).await?;
    store.notify(7).await?;
    assert_eq!(receiver.recv().await?, 7);

    drop(store);
    observer.wait_until_count(COUNT_CONNECTIONS, 0).await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn notifications_can_be_disabled() -> TestResult {
    let (database, enabled_store) = open_store(SINGLE_ENDPOINT).await?;
    let disabled_store = PostgresStore::builder(database.url()).hints(false).connect().await?;
    assert!(disabled_store.notifications().is_err());

    let mut receiver = enabled_store.notifications()?.subscribe();
    RawSqlClient::new(&database).await?.wait_until_count(&count_listeners_sql(), 1).await?;
    disabled_store.notify(1).await?;
    enabled_store.notify(2).await?;
    assert_eq!(receiver.recv().await?, 2);
    Ok(())
}
