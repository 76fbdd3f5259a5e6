//! The writer thread. Small writes that arrive during a commit share the next transaction and its
//! fsync. That transaction alternates with one bulk write, so a small write waits for at most one
//! bulk write, however many are queued.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use hooks_store::{Result, StoreError};
use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::sync::{mpsc, oneshot, watch};

use super::readers::Readers;
use super::wal::{self, WriteAheadLog};
use super::write_class::WriteClass;
use crate::error::{CloseError, create_closed_error, to_store_error};

/// Capacity of the command channel. Further callers wait for capacity.
const MAX_QUEUED_COMMANDS: usize = 256;

/// A handle to the writer thread. Dropping the last clone closes the store and joins the thread.
#[derive(Clone)]
pub(crate) struct Writer {
    // Declared before `_thread`, so that the channel is closed before the thread is joined.
    commands: mpsc::Sender<Command>,
    /// `None` until the thread has closed every connection.
    close_result: watch::Receiver<Option<Result<(), CloseError>>>,
    _thread: Arc<JoinOnDrop>,
}

enum Command {
    Write(WriteClass, Box<dyn WriteJob>),
    /// Replies with the result of one [`WriteAheadLog::truncate`].
    TruncateLog(oneshot::Sender<Result<bool>>),
    Close,
}

impl Writer {
    /// Starts the thread, which closes `readers` and then `db` before it ends.
    pub(crate) fn start(mut db: Connection, readers: Arc<Readers>) -> io::Result<Self> {
        let (commands, receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let (close_sender, close_result) = watch::channel(None);
        let thread = thread::Builder::new().name("hooks-sqlite".into()).spawn(move || {
            let mut log = WriteAheadLog::new(&readers.path);
            run_commands(&mut db, &mut log, receiver);
            close_sender.send_replace(Some(close_connections(db, &log, &readers)));
        })?;
        Ok(Self { commands, close_result, _thread: Arc::new(JoinOnDrop(Some(thread))) })
    }

    /// Runs `work` as a small write.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_as(WriteClass::Small, work).await
    }

    /// Runs `work` in a transaction and waits for the commit. It runs again if another
    /// call in that transaction fails.
    pub(crate) async fn run_as<T: Send + 'static>(
        &self,
        class: WriteClass,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, response) = oneshot::channel();
        let job = Box::new(TypedWriteJob { work, output: None, reply });
        self.send_command(Command::Write(class, job)).await?;
        response.await.ok().flatten().ok_or_else(create_closed_error)?
    }

    /// Checkpoints and truncates the write-ahead log, which holds earlier versions of the pages
    /// that an erasure overwrote. Other writes commit between the attempts.
    pub(crate) async fn truncate_log(&self) -> Result<()> {
        for _ in 0..wal::MAX_TRUNCATE_ATTEMPTS {
            let (reply, response) = oneshot::channel();
            self.send_command(Command::TruncateLog(reply)).await?;
            if response.await.map_err(|_| create_closed_error())?? {
                return Ok(());
            }
        }
        Err(StoreError::Unavailable(
            "the data is erased from the tables, but another connection's transaction prevents \
             truncating the write-ahead log, which still holds it; repeat the call when that \
             transaction has ended"
                .into(),
        ))
    }

    /// Asks the thread to close the store, and waits for the result.
    pub(crate) async fn close(&self) -> Result<(), CloseError> {
        // This fails if the store is already closing, and then the same result applies.
        self.send_command(Command::Close).await.ok();
        let mut close_result = self.close_result.clone();
        let result = close_result.wait_for(Option::is_some).await;
        result.ok().and_then(|result| result.clone()).unwrap_or(Err(CloseError::WriterPanicked))
    }

    async fn send_command(&self, command: Command) -> Result<()> {
        self.commands.send(command).await.map_err(|_| create_closed_error())
    }
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // A waker that the writer thread calls may drop the last clone, and a thread cannot join
        // itself.
        if let Some(handle) = self.0.take()
            && handle.thread().id() != thread::current().id()
        {
            // The panic hook has already reported a panic.
            handle.join().ok();
        }
    }
}

/// Returns when the channel is closed and every queued command has run.
fn run_commands(
    db: &mut Connection,
    log: &mut WriteAheadLog,
    mut receiver: mpsc::Receiver<Command>,
) {
    let mut commands = Vec::new();
    let mut bulk_jobs = VecDeque::new();
    loop {
        if !bulk_jobs.is_empty() {
            let capacity = MAX_QUEUED_COMMANDS - bulk_jobs.len();
            commands.extend(std::iter::from_fn(|| receiver.try_recv().ok()).take(capacity));
        } else if receiver.blocking_recv_many(&mut commands, MAX_QUEUED_COMMANDS) == 0 {
            return;
        }
        let mut small_jobs = Vec::new();
        let mut truncate_replies = Vec::new();
        for command in commands.drain(..) {
            match command {
                Command::Write(WriteClass::Small, job) => small_jobs.push(job),
                Command::Write(WriteClass::Bulk, job) => bulk_jobs.push_back(job),
                Command::TruncateLog(reply) => truncate_replies.push(reply),
                Command::Close => receiver.close(),
            }
        }
        for jobs in [small_jobs, Vec::from_iter(bulk_jobs.pop_front())] {
            if !jobs.is_empty() {
                commit_jobs(db, jobs);
                // The callers have their results. If this fails, a later commit tries again.
                log.limit_size(db).ok();
            }
        }
        if !truncate_replies.is_empty() {
            let truncated = log.truncate(db).map_err(to_store_error);
            for reply in truncate_replies {
                // The caller may have stopped waiting.
                reply.send(truncated.clone()).ok();
            }
        }
    }
}

/// Closes `readers`, moves the log into the database file, and closes `db`.
fn close_connections(
    mut db: Connection,
    log: &WriteAheadLog,
    readers: &Readers,
) -> Result<(), CloseError> {
    let database_error = |error: rusqlite::Error| CloseError::Database {
        path: readers.path.clone(),
        cause: error.to_string(),
    };
    readers.close();
    for _ in 0..wal::MAX_TRUNCATE_ATTEMPTS {
        if log.truncate(&mut db).map_err(database_error)? {
            return db.close().map_err(|(_, error)| database_error(error));
        }
    }
    Err(CloseError::LogInUse { path: readers.path.clone() })
}

/// A [`TypedWriteJob`] with its output type erased.
trait WriteJob: Send {
    fn run(&mut self, db: &Connection) -> rusqlite::Result<()>;
    fn send_result(self: Box<Self>, committed: Result<()>);
}

struct TypedWriteJob<F, T> {
    work: F,
    output: Option<T>,
    reply: oneshot::Sender<Option<Result<T>>>,
}

impl<F: Fn(&Connection) -> rusqlite::Result<T> + Send, T: Send> WriteJob for TypedWriteJob<F, T> {
    fn run(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.output = Some((self.work)(db)?);
        Ok(())
    }

    fn send_result(self: Box<Self>, committed: Result<()>) {
        // The caller may have stopped waiting.
        self.reply.send(committed.and(Ok(self.output)).transpose()).ok();
    }
}

/// Runs `jobs` in one transaction. A job that fails gets its error, and the transaction restarts
/// without it. A savepoint for each job would avoid the restart, but would copy every page that any
/// job modifies.
fn commit_jobs(db: &Connection, mut jobs: Vec<Box<dyn WriteJob>>) {
    let committed = 'restart: loop {
        let transaction = match Transaction::new_unchecked(db, TransactionBehavior::Immediate) {
            Ok(transaction) => transaction,
            Err(error) => break Err(error),
        };
        for (index, job) in jobs.iter_mut().enumerate() {
            if let Err(error) = job.run(&transaction) {
                jobs.remove(index).send_result(Err(to_store_error(error)));
                continue 'restart;
            }
        }
        break transaction.commit();
    };
    let committed = committed.map_err(to_store_error);
    for job in jobs {
        job.send_result(committed.clone());
    }
}
