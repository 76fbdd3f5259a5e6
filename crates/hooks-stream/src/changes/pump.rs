//! Publishes a stream of changes.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use hooks_dispatch::{Error, Event, StoreError};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::activity::Change;
use super::notifier::Notifier;
use crate::Result;

/// The maximum number of ready changes that share one commit.
const PUBLISH_BATCH_SIZE: usize = 256;
/// The delay before retrying an unavailable store. It doubles up to [`MAX_RETRY_DELAY`].
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// Counts of the changes that [`Notifier::pump`] processed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pumped {
    /// The number of changes that were published.
    pub published: u64,
    /// The number of changes that were logged and skipped because their path was too long.
    pub refused: u64,
    /// The number of changes that were skipped because the tenant did not exist yet.
    pub without_tenant: u64,
}

impl Notifier {
    /// Publishes each change, until the stream ends.
    ///
    /// Waits for the store, never for a subscriber. Retries while the store is unavailable, and
    /// publishes nothing twice.
    pub async fn pump(&self, changes: impl Stream<Item = Change>) -> Result<Pumped> {
        let mut batches = std::pin::pin!(changes.ready_chunks(PUBLISH_BATCH_SIZE));
        let mut pumped = Pumped::default();
        while let Some(batch) = batches.next().await {
            let events = batch.iter().map(|change| self.notification(change));
            let mut events = events.collect::<Result<Vec<_>>>()?;
            let mut delay = INITIAL_RETRY_DELAY;
            loop {
                events = self.try_publish(events, &mut pumped).await?;
                if events.is_empty() {
                    break;
                }
                self.dispatcher.clock().sleep(delay).await;
                delay = MAX_RETRY_DELAY.min(delay * 2);
            }
        }
        Ok(pumped)
    }

    /// Runs [`pump`](Self::pump) on the channel `changes`, until all its senders are dropped.
    pub async fn pump_channel(&self, changes: mpsc::Receiver<Change>) -> Result<Pumped> {
        self.pump(ReceiverStream::new(changes)).await
    }

    /// Publishes `events`, updates `pumped`, and returns the events to retry.
    async fn try_publish(&self, events: Vec<Event>, pumped: &mut Pumped) -> Result<Vec<Event>> {
        let results = self.dispatcher.publish_all(events.clone()).await;
        let mut retries = Vec::new();
        let mut store_error = None;
        for (event, result) in events.into_iter().zip(results) {
            match result {
                Ok(_) => pumped.published += 1,
                Err(Error::UnknownTenant(_)) => pumped.without_tenant += 1,
                Err(Error::Invalid(error)) => {
                    tracing::warn!(%error, "a change cannot be published");
                    pumped.refused += 1;
                }
                Err(Error::Store(error @ StoreError::Unavailable(_))) => {
                    store_error = Some(error);
                    retries.push(event);
                }
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(error) = store_error {
            tracing::warn!(%error, changes = retries.len(), "store unavailable; retrying");
        }
        Ok(retries)
    }
}
