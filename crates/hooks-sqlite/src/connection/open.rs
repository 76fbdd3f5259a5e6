//! Creating the file, configuring connections, and migrating.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hooks_sqlite_schema::MIGRATIONS;
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Result, TransactionBehavior};

use super::statements::CachedSql;
use crate::error::OpenError;

/// Before 3.51.3, a race between a checkpoint and a write could lose commits.
const MIN_SQLITE_VERSION: i32 = 3_051_003;
/// The minimum time to wait for another process's lock.
const BUSY_TIMEOUT_MILLIS: i32 = 10_000;

const WRITER_SETTINGS: &str = "
    pragma synchronous = full;
    pragma fullfsync = on;      -- on macOS, a plain fsync stops at the drive's cache
    pragma secure_delete = on;  -- overwrites deleted rows and freed pages with zeros
    pragma cache_size = -4096;  -- KiB
    pragma wal_autocheckpoint = 4096;
    pragma journal_size_limit = 33554432;";

/// Creates and migrates the file at `path`. Returns its canonical path and the write connection.
pub(crate) fn open_writer(path: &Path) -> Result<(PathBuf, Connection), OpenError> {
    if rusqlite::version_number() < MIN_SQLITE_VERSION {
        return Err(OpenError::UnsafeSqlite(rusqlite::version()));
    }
    // An absolute path is never parsed as a URI or `:memory:`, and survives a change of directory.
    let path = (create_file(path).and_then(|()| path.canonicalize()))
        .map_err(|cause| OpenError::File { path: path.to_owned(), cause })?;
    let create_error = |cause: String| OpenError::Database { path: path.clone(), cause };
    let to_open_error = |error: rusqlite::Error| create_error(error.to_string());

    let mut db = connect(&path).map_err(to_open_error)?;
    if enter_wal_mode(&db).map_err(to_open_error)? != "wal" {
        return Err(create_error("WAL mode is not supported; move it to a local disk".into()));
    }
    db.execute_batch(WRITER_SETTINGS).map_err(to_open_error)?;
    let found = migrate(&mut db).map_err(to_open_error)?;
    let known = MIGRATIONS.len() as u32;
    if found > known { Err(OpenError::NewerSchema { found, known }) } else { Ok((path, db)) }
}

pub(crate) fn open_reader(path: &Path) -> Result<Connection> {
    let db = connect(path)?;
    db.pragma_update(None, "query_only", true)?;
    // In KiB. Every commit empties a reader's cache anyway.
    db.pragma_update(None, "cache_size", -512)?;
    Ok(db)
}

/// Creates the file with mode 0600 unless it exists. SQLite gives the `-wal` and `-shm` files the
/// same mode.
fn create_file(path: &Path) -> io::Result<()> {
    // Closing a file drops all of the process's locks on it. So an existing file is never opened
    // here, and no other store may connect to a new one until it is closed again.
    static CREATING: Mutex<()> = Mutex::new(());
    let _guard = CREATING.lock();
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path).map(drop) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created,
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut db = Connection::open_with_flags(path, flags)?;
    db.busy_handler(Some(wait_for_lock))?;
    db.set_prepared_statement_cache_capacity(80);
    // Otherwise a statement is planned again whenever a limit is bound.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    db.pragma_update(None, "temp_store", "memory")?;
    Ok(db)
}

/// The busy handler: retries every millisecond. SQLite's own handler backs off to 100 ms, and then
/// rarely acquires the lock while another process is writing.
pub(crate) fn wait_for_lock(retry_count: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    retry_count < BUSY_TIMEOUT_MILLIS
}

/// Switches to WAL mode, and returns the resulting journal mode.
fn enter_wal_mode(db: &Connection) -> Result<String> {
    let started_at = std::time::Instant::now();
    loop {
        // When two processes switch a new file at once, one fails without calling the handler.
        match db.query_row("pragma journal_mode = wal", [], |row| row.get(0)) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && wait_for_lock(started_at.elapsed().as_millis() as i32) => {}
            mode => return mode,
        }
    }
}

/// Applies the missing migrations in one transaction, and returns the previous schema version.
fn migrate(db: &mut Connection) -> Result<u32> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut found = 0;
    // Queries `sqlite_schema`, because the connection's cached schema may predate the lock.
    if db.query_value("select true from sqlite_schema where name = 'hooks_migrations'", [])?
        == Some(true)
    {
        found = db.query_value("select max(version) from hooks_migrations", [])?.unwrap_or(0);
    }
    for (version, script) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        db.execute_batch(script)?;
        db.execute("insert into hooks_migrations values (?)", [version])?;
    }
    db.commit()?;
    Ok(found)
}
