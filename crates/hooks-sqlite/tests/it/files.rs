//! File handling: opening, sharing between processes, crashes and corruption.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hooks_core::queue::{LeaseClaim, LeaseRequest, Session};
use hooks_core::{EventId, TenantId, Timestamp, WorkerId};
use hooks_sqlite::{OpenError, SqliteStore};
use hooks_store::{Catalog, History, Queue, Seek, StoreError};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::{build_routed_event, create_tenant, list_ready_events, open_temporary_store};

fn get_database_path(directory: &TempDir) -> PathBuf {
    directory.path().join("hooks.db")
}

/// Opens a connection as another program would, and runs `sql` on it.
fn connect_externally(directory: &TempDir, sql: &str) -> Connection {
    let db = Connection::open(get_database_path(directory)).expect("a connection");
    db.execute_batch(sql).expect("valid SQL");
    db
}

fn get_log_bytes(directory: &TempDir) -> u64 {
    directory.path().join("hooks.db-wal").metadata().expect("a log").len()
}

#[cfg(unix)]
#[tokio::test]
async fn only_the_owner_can_read_the_files() {
    use std::os::unix::fs::MetadataExt;
    let (_store, directory) = open_temporary_store().await;
    let files = directory.path().read_dir().unwrap();
    let modes = files.map(|file| file.unwrap().metadata().unwrap().mode() & 0o777);
    assert_eq!(Vec::from_iter(modes), [0o600; 3]);
}

#[tokio::test]
async fn an_unusable_path_is_reported_and_not_modified() {
    let directory = TempDir::new().unwrap();
    let text = "not a database\n".repeat(100);
    std::fs::write(get_database_path(&directory), &text).unwrap();
    for (path, cause) in [
        (directory.path().join("absent/hooks.db"), "directory exists"),
        (directory.path().to_owned(), "unable to open"),
        (get_database_path(&directory), "not a database"),
    ] {
        let message = SqliteStore::open(&path).await.unwrap_err().to_string();
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(message.contains(cause) && message.contains(name), "{message}");
    }
    assert_eq!(std::fs::read_to_string(get_database_path(&directory)).unwrap(), text);
}

#[tokio::test]
async fn a_newer_schema_is_rejected() {
    let (_store, directory) = open_temporary_store().await;
    connect_externally(&directory, "insert into hooks_migrations values (99)");
    let opened = SqliteStore::open(get_database_path(&directory)).await;
    assert!(matches!(opened, Err(OpenError::NewerSchema { found: 99, .. })), "{opened:?}");
}

#[tokio::test]
async fn the_file_can_hold_an_applications_tables() {
    let directory = TempDir::new().unwrap();
    let db = connect_externally(&directory, "create table events (n); pragma user_version = 7");
    create_tenant(&SqliteStore::open(get_database_path(&directory)).await.unwrap()).await;
    assert_eq!(db.query_row("pragma user_version", [], |row| row.get(0)), Ok(7));
}

#[tokio::test]
async fn reads_and_writes_do_not_wait_for_each_other() {
    let (store, directory) = open_temporary_store().await;
    let reader = connect_externally(&directory, "begin; select * from hooks_tenants");
    create_tenant(&store).await;
    let writer = connect_externally(&directory, "begin immediate");
    assert_eq!(store.list_tenants(Seek::oldest(9)).await.unwrap().len(), 1);
    drop((reader, writer));
}

#[tokio::test]
async fn a_failed_call_does_not_fail_others_in_its_transaction() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    // While the file is locked the calls are queued, so at least two of them share a transaction.
    let lock = connect_externally(&directory, "begin immediate");
    let calls = [[1, 2], [3, 3], [4, 5]].map(|ids| ids.map(|id| build_routed_event(id, 1)));
    let [a, b, c] = calls.each_ref().map(|events| store.append(events));
    let (a, b, c, ()) = tokio::join!(biased; a, b, c, async { drop(lock) });
    assert!(a.is_ok() && c.is_ok() && matches!(b, Err(StoreError::Rejected(_))), "{b:?}");
    assert_eq!(list_ready_events(&store).await, [1, 2, 4, 5]);
}

#[tokio::test]
async fn an_event_that_cannot_be_decoded_hides_no_other() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    store.append(&[1, 2, 3].map(|id| build_routed_event(id, 1))).await.unwrap();
    connect_externally(
        &directory,
        "update hooks_events set headers = '{' where sequence_number = 1;
         update hooks_events set event_type = cast(x'ff' as text) where sequence_number = 2",
    );
    let found = store.get_events(&[1, 2, 3].map(EventId)).await.unwrap();
    assert_eq!(found, [None, None, Some(build_routed_event(3, 1).event)]);
    assert_eq!(store.list_events(TenantId(1), Seek::oldest(9)).await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_idle_poll_writes_nothing() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    store.append(&[build_routed_event(1, 1)]).await.unwrap();
    let session = Session { worker: WorkerId(1), epoch: 0 };
    store.join(session.worker, Timestamp::MAX).await.unwrap();
    let claim = LeaseClaim { oldest: 9, ..LeaseClaim::default() };
    let poll = LeaseRequest {
        claim,
        clock_bound: Timestamp::MIN,
        ..LeaseRequest::new(session, Timestamp::MIN)
    };
    assert_eq!(store.update_leases(&poll).await.unwrap().granted_count, 1);
    let before = get_log_bytes(&directory);
    store.update_leases(&poll).await.unwrap();
    assert_eq!(get_log_bytes(&directory), before);
}

#[tokio::test]
async fn the_log_stays_bounded_under_overlapping_readers() {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    let begin_reading = || connect_externally(&directory, "begin; select * from hooks_tenants");
    let read = async {
        let mut reader = begin_reading();
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            // The next reader begins before this one ends, so there is never a moment without one.
            drop(std::mem::replace(&mut reader, begin_reading()));
        }
    };
    let write_until_the_log_shrinks = async {
        for id in 0..70 {
            let before = get_log_bytes(&directory);
            store.append(&[build_routed_event(id, 4 << 20)]).await.unwrap();
            if get_log_bytes(&directory) < before {
                return;
            }
        }
        panic!("the log has grown to {} bytes", get_log_bytes(&directory));
    };
    tokio::select! { biased; () = read => {}, () = write_until_the_log_shrinks => {} }
}

const CHILD_FILE_VARIABLE: &str = "HOOKS_TEST_CHILD_FILE";

/// Appends ten events a call, and prints the first id of each call that returned.
async fn append_until_killed(path: &Path) {
    let store = SqliteStore::open(path).await.expect("no busy error");
    create_tenant(&store).await;
    for call in 0..10_000 {
        let first = u128::from(std::process::id()) * 1_000_000 + call * 10;
        let events = Vec::from_iter((first..first + 10).map(|id| build_routed_event(id, 1000)));
        store.append(&events).await.expect("no busy error");
        println!("\naccepted {first}");
    }
}

fn kill_after(mut child: Child, calls: usize) -> Vec<u128> {
    let lines = BufReader::new(child.stdout.take().expect("a pipe")).lines().map_while(Result::ok);
    let mut ids = lines.filter_map(|line| line.strip_prefix("accepted ")?.parse::<u128>().ok());
    let mut accepted = Vec::from_iter(ids.by_ref().take(calls));
    child.kill().and_then(|()| child.wait()).expect("the child ends");
    assert_eq!(accepted.len(), calls, "the child failed");
    accepted.extend(ids);
    accepted
}

/// The test runs copies of itself, which the variable turns into publishers.
#[tokio::test]
async fn processes_share_a_new_file_and_lose_nothing_when_killed() {
    if let Some(path) = std::env::var_os(CHILD_FILE_VARIABLE) {
        return append_until_killed(path.as_ref()).await;
    }
    let directory = TempDir::new().unwrap();
    let spawn = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["processes_share_a_new_file", "--nocapture"]).stdout(Stdio::piped());
        command.env(CHILD_FILE_VARIABLE, get_database_path(&directory)).spawn().unwrap()
    };
    let mut accepted = Vec::new();
    for round in [[3, 20, 7], [1, 11, 30]] {
        let children = round.map(|calls| (spawn(), calls));
        let killers = children.map(|(child, n)| std::thread::spawn(move || kill_after(child, n)));
        accepted.extend(killers.into_iter().flat_map(|killer| killer.join().unwrap()));
    }
    let stored =
        list_ready_events(&SqliteStore::open(get_database_path(&directory)).await.unwrap()).await;
    assert!(accepted.iter().all(|id| stored.contains(id)));
    assert!(stored.chunks(10).all(|call| call.iter().copied().eq(call[0]..call[0] + 10)));
    let check = connect_externally(&directory, "")
        .query_row("pragma integrity_check", [], |row| row.get(0));
    assert_eq!(check, Ok(String::from("ok")));
}
