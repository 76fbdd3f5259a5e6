//! Opening logs, appending to them and truncating them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hooks_core::InvalidInput;
use hooks_core::log::{AggregateId, EmitterId, Entry, LogId, LoggedEvent, VectorTime};
use hooks_dispatch::{Clock, SystemClock};
use hooks_store::{Document, LogRead, Revision, Store, StoreError};
use tokio::sync::broadcast;

use crate::Result;

const MAX_PAYLOAD_BYTES: usize = 4 << 20;
/// The number of events that one transaction removes.
const TRUNCATE_BATCH_SIZE: usize = 4096;

/// The logs of one store. Clones are cheap, and an append through any clone wakes its sources at
/// once.
///
/// ```
/// use hooks_dispatch::MemoryStore;
/// use hooks_stream::{NewEvent, Streams};
///
/// # #[tokio::main] async fn main() -> Result<(), hooks_stream::Error> {
/// let orders = Streams::new(MemoryStore::new()).log("orders")?;
/// let logged = orders.append("shop", [NewEvent::new("paid").aggregate("order-42")]).await?;
/// assert_eq!(logged[0].sequence(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Streams {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) poll_interval: Duration,
    pub(crate) appended: broadcast::Sender<LogId>,
}

impl Streams {
    /// Opens the logs in `store`, which a dispatcher may share.
    ///
    /// If `store` lacks the [event log capability](Store::event_log), reads and writes fail with
    /// [`Error::Store`](crate::Error::Store).
    pub fn new(store: impl Store) -> Self {
        Self::from(Arc::new(store) as Arc<dyn Store>)
    }

    /// Sets the clock for events' system times, polls and write timeouts.
    #[must_use]
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Sets how often a source at the end of its log polls for other nodes' appends. The default is
    /// 250 ms, and the minimum 1 ms.
    #[must_use]
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self { poll_interval: interval.max(Duration::from_millis(1)), ..self }
    }

    /// Returns the log called `name`, which is empty until it is written to. Performs no I/O.
    pub fn log(&self, name: &str) -> Result<Log> {
        Ok(Log { streams: self.clone(), id: LogId::new(name)? })
    }
}

impl From<Arc<dyn Store>> for Streams {
    fn from(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            clock: Arc::new(SystemClock),
            poll_interval: Duration::from_millis(250),
            appended: broadcast::Sender::new(64),
        }
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streams").finish_non_exhaustive()
    }
}

/// An event to append. Bare bytes or text convert into one.
#[derive(Clone)]
pub struct NewEvent {
    payload: Bytes,
    aggregate: Option<String>,
}

impl NewEvent {
    /// Creates an event with `payload`, of at most 4 MiB.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { payload: payload.into(), aggregate: None }
    }

    /// Sets the aggregate (the entity that the event describes), by which a source can filter.
    #[must_use]
    pub fn aggregate(self, id: impl Into<String>) -> Self {
        Self { aggregate: Some(id.into()), ..self }
    }
}

impl<T: Into<Bytes>> From<T> for NewEvent {
    fn from(payload: T) -> Self {
        Self::new(payload)
    }
}

impl fmt::Debug for NewEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewEvent").field("aggregate", &self.aggregate).finish_non_exhaustive()
    }
}

/// A named sequence of events, kept until its owner truncates it.
#[derive(Clone, Debug)]
pub struct Log {
    pub(crate) streams: Streams,
    id: LogId,
}

impl Log {
    /// The log's name.
    pub fn id(&self) -> &LogId {
        &self.id
    }

    /// Appends `events` atomically, and returns them once they are durable.
    pub async fn append(
        &self,
        emitter: &str,
        events: impl IntoIterator<Item = impl Into<NewEvent>>,
    ) -> Result<Vec<LoggedEvent>> {
        let emitter = EmitterId::new(emitter)?;
        let system_time = self.streams.clock.now();
        let mut entries = Vec::new();
        for event in events {
            let NewEvent { payload, aggregate } = event.into();
            entries.push(Arc::new(Entry {
                payload,
                emitter: emitter.clone(),
                aggregate: aggregate.as_deref().map(AggregateId::new).transpose()?,
                system_time,
                cause: VectorTime::default(),
                processors: Vec::new(),
            }));
        }
        let Some((_, events)) = self.append_entries(entries, None).await? else {
            let message = "`EventLog::append_log` reported a conflict without a checkpoint";
            return Err(StoreError::Unavailable(message.into()).into());
        };
        Ok(events)
    }

    /// Returns the range of sequence numbers that the log contains.
    pub async fn sequences(&self) -> Result<Range<u64>> {
        let read = LogRead { log: self.id.clone(), from: 0, aggregate: None, limit: 0, bytes: 0 };
        let page = self.streams.store.event_log()?.read_log(&read).await?;
        Ok(page.truncated + 1..page.last + 1)
    }

    /// Removes the events with sequence numbers below `before`, in batches, and returns their
    /// count. [`Processor::positions`](crate::Processor::positions) shows which a processor still
    /// needs.
    pub async fn truncate(&self, before: u64) -> Result<u64> {
        // Clamped, so that events appended during the truncation are kept.
        let before = before.min(self.sequences().await?.end);
        let event_log = self.streams.store.event_log()?;
        let mut removed_count = 0;
        loop {
            let batch_count = event_log.truncate_log(&self.id, before, TRUNCATE_BATCH_SIZE).await?;
            removed_count += batch_count as u64;
            if batch_count < TRUNCATE_BATCH_SIZE {
                return Ok(removed_count);
            }
        }
    }

    /// Commits `entries` together with `checkpoint`, and returns the checkpoint's new revision.
    /// Returns `None`, and writes nothing, if the stored revision differs from `checkpoint`'s.
    pub(crate) async fn append_entries(
        &self,
        entries: Vec<Arc<Entry>>,
        checkpoint: Option<&Document>,
    ) -> Result<Option<(Revision, Vec<LoggedEvent>)>> {
        let mut sizes = entries.iter().map(|entry| entry.payload.len());
        if let Some(size) = sizes.find(|size| *size > MAX_PAYLOAD_BYTES) {
            return Err(InvalidInput::PayloadTooLarge { size, limit: MAX_PAYLOAD_BYTES }.into());
        }
        let Some(logged) =
            self.streams.store.event_log()?.append_log(&self.id, &entries, checkpoint).await?
        else {
            return Ok(None);
        };
        if !entries.is_empty() {
            // The send fails only if no source is subscribed.
            self.streams.appended.send(self.id.clone()).ok();
        }
        let to_event = |(entry, sequence)| LoggedEvent::new(self.id.clone(), sequence, entry);
        Ok(Some((logged.revision, entries.into_iter().zip(logged.first..).map(to_event).collect())))
    }
}
