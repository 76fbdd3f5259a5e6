//! Reads logs as streams.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use hooks_core::log::{AggregateId, LoggedEvent};

use crate::prefetch::Prefetcher;
use crate::reader::{LogReader, LogSelection};
use crate::{Log, Result};

/// The events of one log or several, as a [`Stream`] that ends after its first error.
///
/// Each log's events arrive in order. A source reads at most a few pages ahead of its consumer.
/// Reconfiguring a source that has been polled restarts it.
///
/// ```
/// use futures_util::TryStreamExt;
/// use hooks_dispatch::MemoryStore;
/// use hooks_stream::Streams;
///
/// # #[tokio::main] async fn main() -> Result<(), hooks_stream::Error> {
/// let streams = Streams::new(MemoryStore::new());
/// let orders = streams.log("orders")?;
/// let refunds = streams.log("refunds")?;
/// let mut events = orders.source().from(2).merge(refunds.source());
///
/// orders.append("shop", ["first", "second"]).await?;
/// assert_eq!(events.try_next().await?.unwrap().payload(), "second");
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a source reads nothing until it is polled"]
pub struct Source {
    /// One reader for each log.
    pub(crate) readers: Vec<LogReader>,
    prefetcher: Option<Prefetcher>,
    page: std::vec::IntoIter<LoggedEvent>,
}

impl Log {
    /// Returns a stream of the log's events, from the oldest that remains. It then waits for more.
    pub fn source(&self) -> Source {
        let selections = vec![LogSelection::default()];
        Source::new(vec![LogReader { log: self.clone(), selections, is_following: true }])
    }
}

impl Source {
    fn new(readers: Vec<LogReader>) -> Self {
        Self { readers, prefetcher: None, page: Default::default() }
    }

    /// Starts at `sequence`. If that event has been removed, the stream fails with
    /// [`Truncated`](crate::Error::Truncated).
    pub fn from(self, sequence: u64) -> Self {
        self.update_selections(|selection| selection.from = Some(sequence))
    }

    /// Selects only the events of the aggregate `id`.
    pub fn aggregate(self, id: &str) -> Result<Self> {
        let id = AggregateId::new(id)?;
        Ok(self.update_selections(|selection| selection.aggregate = Some(id.clone())))
    }

    /// Ends after the events that exist when reading starts, instead of waiting for more.
    pub fn until_end(mut self) -> Self {
        for reader in &mut self.readers {
            reader.is_following = false;
        }
        Self::new(self.readers)
    }

    /// Yields the events of `self` and `other`, each once. Order holds only within each log.
    pub fn merge(mut self, other: Self) -> Self {
        for reader in other.readers {
            match self.readers.iter_mut().find(|existing| existing.log.id() == reader.log.id()) {
                Some(existing) => {
                    existing.selections.extend(reader.selections);
                    existing.is_following |= reader.is_following;
                }
                None => self.readers.push(reader),
            }
        }
        Self::new(self.readers)
    }

    fn update_selections(mut self, mut update: impl FnMut(&mut LogSelection)) -> Self {
        for selection in self.readers.iter_mut().flat_map(|reader| &mut reader.selections) {
            update(selection);
        }
        Self::new(self.readers)
    }
}

impl Stream for Source {
    type Item = Result<LoggedEvent>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { readers, prefetcher, page } = self.get_mut();
        let prefetcher =
            prefetcher.get_or_insert_with(|| Prefetcher::from_readers(readers.clone()));
        loop {
            if let Some(event) = page.next() {
                return Poll::Ready(Some(Ok(event)));
            }
            match ready!(prefetcher.poll_page(cx)) {
                Some(Ok(next)) => *page = next.events.into_iter(),
                Some(Err(error)) => {
                    *prefetcher = Prefetcher::from_readers(Vec::new());
                    return Poll::Ready(Some(Err(error)));
                }
                None => return Poll::Ready(None),
            }
        }
    }
}
