//! The store type: opening, closing, and its capabilities.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use hooks_store::{EventLog, Outbox, Result, Statistics, Store};

use crate::connection::open;
use crate::connection::readers::Readers;
use crate::connection::writer::Writer;
use crate::error::{CloseError, OpenError};

/// A store in one SQLite file. Clones share the same connections.
///
/// Dropping the last clone blocks until the store has [closed](Self::close), and discards the
/// result.
#[derive(Clone)]
pub struct SqliteStore {
    pub(crate) readers: Arc<Readers>,
    pub(crate) writer: Writer,
}

impl SqliteStore {
    /// Opens the file at `path` and brings its schema up to date. A missing file is created,
    /// readable by its owner only; its directory must exist, on a local disk.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = path.as_ref().to_owned();
        let open = move || {
            let (path, connection) = open::open_writer(&path)?;
            let readers = Arc::new(Readers::new(path));
            let writer = Writer::start(connection, readers.clone()).map_err(OpenError::Thread)?;
            Ok(Self { readers, writer })
        };
        tokio::task::spawn_blocking(open).await.map_err(|error| OpenError::Thread(error.into()))?
    }

    /// Commits the queued writes, waits for running reads, moves the write-ahead log into the
    /// database file, and closes every connection. After `Ok`, that file alone holds all the data.
    ///
    /// Shut workers down first: whatever the result, later calls on any clone fail with
    /// [`StoreError::Unavailable`](hooks_store::StoreError::Unavailable). Calling `close` again
    /// returns the same result.
    ///
    /// ```no_run
    /// # async fn copy() -> Result<(), Box<dyn std::error::Error>> {
    /// let store = hooks_sqlite::SqliteStore::open("hooks.db").await?;
    /// store.close().await?;
    /// std::fs::copy("hooks.db", "backup.db")?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`CloseError::LogInUse`] if another connection's transaction prevents truncating the log for
    /// 3 s. No error loses a commit: the next [`open`](Self::open) reads it from the log.
    pub async fn close(&self) -> Result<(), CloseError> {
        self.writer.close().await
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.readers.path).finish_non_exhaustive()
    }
}

/// SQLite cannot signal another process, so the store offers no notifications.
impl Store for SqliteStore {
    fn outbox(&self) -> Result<&dyn Outbox> {
        Ok(self)
    }

    fn event_log(&self) -> Result<&dyn EventLog> {
        Ok(self)
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }
}
