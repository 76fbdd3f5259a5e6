//! Checkpointing and truncating the write-ahead log.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, Result};

use super::open::wait_for_lock;

/// Growth after which the writer waits for readers so that it can truncate the log.
const MAX_GROWTH_BYTES: u64 = 64 << 20;
/// How long one attempt to truncate waits for other connections. It blocks all writes meanwhile.
const TRUNCATE_TIMEOUT: Duration = Duration::from_millis(250);
/// How many times closing and erasing try to truncate the log before they fail.
pub(crate) const MAX_TRUNCATE_ATTEMPTS: usize = 12;

/// The `-wal` file. SQLite restarts it only at a moment when no reader is using it, and with
/// overlapping readers there is no such moment.
pub(crate) struct WriteAheadLog {
    path: PathBuf,
    limit_bytes: u64,
}

impl WriteAheadLog {
    pub(crate) fn new(database_path: &Path) -> Self {
        let mut path = database_path.to_owned();
        path.as_mut_os_string().push("-wal");
        Self { path, limit_bytes: MAX_GROWTH_BYTES }
    }

    /// Makes one attempt to truncate the log if it has grown past its limit.
    pub(crate) fn limit_size(&mut self, db: &mut Connection) -> Result<()> {
        let size = self.path.metadata().map_or(0, |file| file.len());
        if size <= self.limit_bytes {
            self.limit_bytes = self.limit_bytes.min(size + MAX_GROWTH_BYTES);
            return Ok(());
        }
        // If a long reader, such as a backup, prevents it, do not stall every commit.
        self.limit_bytes = size + MAX_GROWTH_BYTES;
        self.truncate(db).map(drop)
    }

    /// Copies the log into the database file and truncates it to zero bytes. Returns `false` if
    /// another connection still uses the log after [`TRUNCATE_TIMEOUT`].
    pub(crate) fn truncate(&self, db: &mut Connection) -> Result<bool> {
        db.busy_timeout(TRUNCATE_TIMEOUT)?;
        let truncated = run_checkpoint(db);
        db.busy_handler(Some(wait_for_lock)).and(truncated)
    }
}

fn run_checkpoint(db: &Connection) -> Result<bool> {
    let started_at = Instant::now();
    loop {
        let is_busy: bool =
            db.query_row("pragma wal_checkpoint(truncate)", [], |row| row.get(0))?;
        if !is_busy || started_at.elapsed() >= TRUNCATE_TIMEOUT {
            return Ok(!is_busy);
        }
        // SQLite does not call the busy handler while another connection runs a checkpoint.
        std::thread::sleep(Duration::from_millis(1));
    }
}
