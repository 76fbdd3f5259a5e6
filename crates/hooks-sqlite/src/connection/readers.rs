//! The pool of read connections. Each call reads one snapshot, and does not block the writer.

use std::path::PathBuf;
use std::sync::Arc;

use hooks_store::{Result, StoreError};
use parking_lot::{Mutex, RwLock};
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::open::open_reader;
use crate::error::{create_closed_error, to_store_error};

/// Twice what a dispatcher allows its tenants' calls, so that its workers need not wait for one.
const MAX_CONNECTIONS: usize = 8;

pub(crate) struct Readers {
    pub(crate) path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
    /// Each running read holds a read lock, so that [`close`](Self::close) waits for it.
    is_closed: RwLock<bool>,
}

impl Readers {
    pub(crate) fn new(path: PathBuf) -> Self {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { path, idle: Mutex::default(), permits, is_closed: RwLock::new(false) }
    }

    /// Runs `work` in a read transaction, off the async runtime.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.permits.clone().acquire_owned().await;
        let readers = self.clone();
        let read = tokio::task::spawn_blocking(move || {
            // Moved into the task, so that a cancelled call keeps its permit until the read ends.
            let _permit = permit;
            let is_closed = readers.is_closed.read();
            if *is_closed {
                return Err(create_closed_error());
            }
            readers.run_transaction(work).map_err(to_store_error)
        });
        read.await.map_err(|error| StoreError::unavailable(&error))?
    }

    /// Blocks until the running reads end, then closes every connection. Later reads fail.
    pub(crate) fn close(&self) {
        *self.is_closed.write() = true;
        self.idle.lock().clear();
    }

    fn run_transaction<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let idle = self.idle.lock().pop();
        let mut db = idle.map_or_else(|| open_reader(&self.path), Ok)?;
        let output = work(&*db.transaction()?)?;
        self.idle.lock().push(db);
        Ok(output)
    }
}
