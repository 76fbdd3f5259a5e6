//! The destinations that a processor can write to.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use hooks_core::log::{EmitterId, LoggedEvent};
use hooks_dispatch::{Clock, Dispatcher, Event, Published};
use hooks_store::{Document, DocumentId, Revision};

use super::batch::ProcessedEvent;
use crate::{Log, Result};

/// The kind of the documents that store checkpoints.
const CHECKPOINT_KIND: &str = "processor";

/// Where a processor writes: a [`Log`] or a [`Dispatcher`]. The checkpoint is kept in the same
/// store.
///
/// | target | the logic returns | the stream yields |
/// |---|---|---|
/// | [`Log`] | payloads | [`LoggedEvent`] |
/// | [`Dispatcher`], for its tenant | [`Event`] | [`Published`] |
///
/// No other type can implement it.
#[async_trait]
pub trait Target: Clone + Send + Sync + 'static {
    /// The output type of the processor's logic.
    type Output: Send + Sync;
    /// An output once it is durable.
    type Written: Send;

    #[doc(hidden)]
    fn payload_size(output: &Self::Output) -> usize;

    #[doc(hidden)]
    fn clock(&self) -> &dyn Clock;

    /// Returns the checkpoint of `processor`, at revision 0 if there is none yet.
    #[doc(hidden)]
    async fn load_checkpoint(&self, processor: &EmitterId) -> Result<Document>;

    /// Commits the outputs with `checkpoint`. Returns `None` if the stored revision has changed.
    #[doc(hidden)]
    async fn write_outputs(
        &self,
        processor: &EmitterId,
        processed: &[ProcessedEvent<Self::Output>],
        checkpoint: &Document,
    ) -> Result<Option<(Revision, Vec<Self::Written>)>>;
}

#[async_trait]
impl Target for Log {
    type Output = Bytes;
    type Written = LoggedEvent;

    fn payload_size(output: &Bytes) -> usize {
        output.len()
    }

    fn clock(&self) -> &dyn Clock {
        &*self.streams.clock
    }

    async fn load_checkpoint(&self, processor: &EmitterId) -> Result<Document> {
        // The separator is unambiguous, since no id contains a line break.
        let id = DocumentId::new(CHECKPOINT_KIND, None, format!("{}\n{processor}", self.id()));
        let found =
            self.streams.store.get_documents(std::slice::from_ref(&id)).await?.pop().flatten();
        Ok(found.unwrap_or_else(|| Document::new(id, Bytes::new())))
    }

    async fn write_outputs(
        &self,
        processor: &EmitterId,
        processed: &[ProcessedEvent<Bytes>],
        checkpoint: &Document,
    ) -> Result<Option<(Revision, Vec<LoggedEvent>)>> {
        let now = self.clock().now();
        let mut entries = Vec::with_capacity(processed.len());
        for ProcessedEvent { input, outputs } in processed {
            for payload in outputs {
                entries.push(Arc::new(input.derive(processor, payload.clone(), now)));
            }
        }
        self.append_entries(entries, Some(checkpoint)).await
    }
}

#[async_trait]
impl Target for Dispatcher {
    type Output = Event;
    type Written = Published;

    fn payload_size(output: &Event) -> usize {
        output.payload.len()
    }

    fn clock(&self) -> &dyn Clock {
        self.clock()
    }

    async fn load_checkpoint(&self, processor: &EmitterId) -> Result<Document> {
        Ok(self.read_checkpoint(CHECKPOINT_KIND, processor.as_str()).await?)
    }

    async fn write_outputs(
        &self,
        _: &EmitterId,
        processed: &[ProcessedEvent<Event>],
        checkpoint: &Document,
    ) -> Result<Option<(Revision, Vec<Published>)>> {
        let events = processed.iter().flat_map(|event| &event.outputs).cloned().collect();
        Ok(self.publish_with_checkpoint(events, checkpoint).await?)
    }
}
