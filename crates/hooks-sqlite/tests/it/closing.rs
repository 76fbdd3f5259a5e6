//! Closing or dropping a store leaves a database file that is complete without its log.

use std::pin::pin;
use std::task::{Context, Waker};

use hooks_sqlite::{CloseError, SqliteStore};
use hooks_store::{Catalog, Queue, Seek, StoreError};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::{build_routed_event, create_tenant, list_ready_events, open_temporary_store};

fn connect(directory: &TempDir, sql: &str) -> Connection {
    let db = Connection::open(directory.path().join("hooks.db")).expect("a connection");
    db.execute_batch(sql).expect("valid SQL");
    db
}

fn list_files(directory: &TempDir) -> Vec<String> {
    let entries = directory.path().read_dir().expect("a directory").flatten();
    entries.map(|entry| entry.file_name().display().to_string()).collect()
}

/// Copies `hooks.db` without its log, and returns the ids of the events queued in the copy.
async fn read_copy(directory: &TempDir) -> Vec<u128> {
    let copy_directory = TempDir::new().expect("a temporary directory");
    let copy_path = copy_directory.path().join("copy.db");
    std::fs::copy(directory.path().join("hooks.db"), &copy_path).expect("a copy");
    list_ready_events(&SqliteStore::open(copy_path).await.expect("a valid database")).await
}

/// Polls `call` once, which queues its command for the writer thread, and then cancels it.
fn queue_call(call: impl Future) {
    assert!(pin!(call).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test]
async fn close_commits_queued_writes_and_leaves_one_complete_file() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    assert!(list_ready_events(&store).await.is_empty(), "this read opens a reader connection");
    let write_lock = connect(&directory, "begin immediate");
    for id in 1..=3 {
        queue_call(store.append(&[build_routed_event(id, 5000)]));
    }
    let (closed, ()) = tokio::join!(biased; store.close(), async { drop(write_lock) });
    assert_eq!(closed, Ok(()));
    assert_eq!(list_files(&directory), ["hooks.db"]);
    assert_eq!(read_copy(&directory).await, [1, 2, 3]);
}

#[tokio::test]
async fn calls_on_any_clone_fail_after_close() {
    let (store, directory) = open_temporary_store().await;
    let clone = store.clone();
    assert_eq!(tokio::join!(store.close(), clone.close()), (Ok(()), Ok(())));
    let expected = StoreError::Unavailable("the SQLite store is closed; open it again".into());
    assert_eq!(clone.append(&[build_routed_event(1, 1)]).await.unwrap_err(), expected);
    assert_eq!(clone.list_tenants(Seek::oldest(1)).await.unwrap_err(), expected);
    assert_eq!(clone.close().await, Ok(()));
    assert_eq!(list_files(&directory), ["hooks.db"]);
}

#[tokio::test]
async fn dropping_the_last_clone_leaves_one_complete_file() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    let clone = store.clone();
    drop(store);
    clone.append(&[build_routed_event(1, 1 << 20)]).await.unwrap();
    assert_eq!(list_ready_events(&clone).await, [1]);
    drop(clone);
    assert_eq!(list_files(&directory), ["hooks.db"]);
    assert_eq!(read_copy(&directory).await, [1]);
}

#[tokio::test]
async fn close_completes_the_file_while_another_connection_is_idle() {
    let (store, directory) = open_temporary_store().await;
    let _idle = connect(&directory, "select * from hooks_tenants");
    create_tenant(&store).await;
    store.append(&[build_routed_event(1, 1)]).await.unwrap();
    assert_eq!(store.close().await, Ok(()));
    assert_eq!(read_copy(&directory).await, [1]);
}

#[tokio::test]
async fn close_reports_a_transaction_that_prevents_the_checkpoint() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    let reader = connect(&directory, "begin; select * from hooks_tenants");
    store.append(&[build_routed_event(1, 1)]).await.unwrap();
    let path = directory.path().join("hooks.db").canonicalize().unwrap();
    assert_eq!(store.close().await, Err(CloseError::LogInUse { path }));
    drop(reader);
    assert_eq!(read_copy(&directory).await, [1]);
}
