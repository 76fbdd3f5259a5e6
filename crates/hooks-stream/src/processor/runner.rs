//! The loop of a running processor: collect a batch, then commit it with the checkpoint.
//!
//! The commit is a compare-and-swap on the checkpoint's revision. If another instance wrote first,
//! the runner adopts that checkpoint and requeues its batch, skipping the inputs that are now
//! covered.
//!
//! A saved state must match the checkpoint's positions exactly. So if the logic has seen an input
//! that does not fit in the batch, the state is restored from the checkpoint and the batch is
//! computed again, up to that input. Other kinds of logic keep the outputs that they already
//! computed.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::time::Duration;

use futures_util::stream::BoxStream;
use hooks_core::InvalidInput;
use hooks_core::log::{EmitterId, LogId, LoggedEvent};
use hooks_store::Document;

use super::batch::{ProcessedEvent, WriteBatch};
use super::checkpoint::Checkpoint;
use super::logic::{ProcessorLogic, StateRecovery};
use super::target::Target;
use crate::prefetch::Prefetcher;
use crate::reader::{EventPage, LogReader};
use crate::{Error, Result};

/// Bounds a batch whose inputs produce no outputs.
const MAX_BATCH_INPUTS: usize = 4096;

/// The settings of a [`Processor`](crate::Processor).
pub(super) struct ProcessorConfig<T: Target> {
    pub(super) id: String,
    pub(super) target: T,
    pub(super) logic: Box<dyn ProcessorLogic<T::Output>>,
    pub(super) write_batch_size: usize,
    pub(super) write_timeout: Duration,
}

pub(super) enum ProcessorInput {
    Logs(Vec<LogReader>),
    Stream(BoxStream<'static, Result<LoggedEvent>>),
}

/// An entry in the runner's ordered queue of work for the next batches.
enum QueueItem<O> {
    Event(LoggedEvent),
    /// An event that the logic has already been applied to.
    Processed(ProcessedEvent<O>),
    /// A reader has scanned its log up to this sequence number.
    ReadPosition(LogId, u64),
    /// Ends the current batch.
    EndOfBatch,
    /// Ends the stream, once all earlier items are written.
    Failed(Error),
}

pub(super) struct ProcessorRunner<T: Target> {
    config: ProcessorConfig<T>,
    id: EmitterId,
    readers: Vec<LogReader>,
    prefetcher: Prefetcher,
    queue: VecDeque<QueueItem<T::Output>>,
    /// The checkpoint as it was last read or written.
    checkpoint: Checkpoint,
    document: Document,
}

impl<T: Target> ProcessorRunner<T> {
    pub(super) async fn open(
        mut config: ProcessorConfig<T>,
        input: ProcessorInput,
    ) -> Result<Self> {
        let id = EmitterId::new(&config.id)?;
        if !(1..=4096).contains(&config.write_batch_size) {
            return Err(InvalidInput::from_value(
                "write_batch_size",
                "be 1 to 4096",
                config.write_batch_size,
            )
            .into());
        }
        let document = config.target.load_checkpoint(&id).await?;
        let mut checkpoint = Checkpoint::decode(&document)?;
        match &checkpoint.state {
            Some(saved) => config.logic.restore_state(saved).map_err(Error::State)?,
            None => checkpoint.state = config.logic.save_state().map_err(Error::State)?,
        }
        let (readers, prefetcher) =
            start_reading(input, &mut checkpoint, config.logic.state_recovery())?;
        Ok(Self { config, id, readers, prefetcher, queue: VecDeque::new(), checkpoint, document })
    }

    /// Commits the next batch and returns its outputs, which may be empty. Returns `None` at the
    /// end of the input.
    pub(super) async fn write_next_batch(&mut self) -> Result<Option<Vec<T::Written>>> {
        loop {
            if self.queue.is_empty() {
                let Some(page) = poll_fn(|cx| self.prefetcher.poll_page(cx)).await else {
                    return Ok(None);
                };
                self.enqueue_page(page);
            }
            let batch = self.collect_batch()?;
            if !batch.is_empty()
                && let Some(written) = self.write_batch(batch).await?
            {
                return Ok(Some(written));
            }
            // A long replay has no other await point, and must not starve other tasks.
            tokio::task::consume_budget().await;
        }
    }

    fn enqueue_page(&mut self, page: Result<EventPage>) {
        match page {
            Ok(EventPage { events, read_position }) => {
                self.queue.extend(events.into_iter().map(QueueItem::Event));
                if let Some((log, sequence)) = read_position {
                    self.queue.push_back(QueueItem::ReadPosition(log, sequence));
                }
            }
            Err(Error::Truncated { .. }) if self.state_recovery() == StateRecovery::Replayed => {
                let error = Error::CannotReplay("the source log has been truncated");
                self.queue.push_back(QueueItem::Failed(error));
            }
            Err(error) => self.queue.push_back(QueueItem::Failed(error)),
        }
    }

    /// Returns the next item if one is available without waiting.
    fn try_take_item(&mut self) -> Option<QueueItem<T::Output>> {
        if self.queue.is_empty() {
            let page = self.prefetcher.try_take_page()?;
            self.enqueue_page(page);
        }
        self.queue.pop_front()
    }

    fn collect_batch(&mut self) -> Result<WriteBatch<T::Output>> {
        let mut batch = self.create_batch();
        for _ in 0..MAX_BATCH_INPUTS {
            match self.try_take_item() {
                Some(QueueItem::Event(event)) => match self.apply_logic(event, &batch) {
                    Ok(processed) => self.add_to_batch(processed, &mut batch)?,
                    Err(error) => self.end_batch_before([QueueItem::Failed(error)], &mut batch)?,
                },
                Some(QueueItem::Processed(processed)) => {
                    self.add_to_batch(processed, &mut batch)?
                }
                Some(QueueItem::ReadPosition(log, sequence)) => {
                    batch.advance_position(log, sequence)
                }
                Some(QueueItem::Failed(error)) if batch.is_empty() => return Err(error),
                Some(failed @ QueueItem::Failed(_)) => {
                    self.queue.push_front(failed);
                    break;
                }
                Some(QueueItem::EndOfBatch) | None => break,
            }
            if batch.is_full() && !matches!(self.queue.front(), Some(QueueItem::ReadPosition(..))) {
                break;
            }
        }
        Ok(batch)
    }

    fn apply_logic(
        &mut self,
        input: LoggedEvent,
        batch: &WriteBatch<T::Output>,
    ) -> Result<ProcessedEvent<T::Output>> {
        let is_processed =
            input.is_within(&batch.positions) && self.state_recovery() != StateRecovery::Replayed;
        if is_processed || input.processors().contains(&self.id) {
            return Ok(ProcessedEvent { input, outputs: Vec::new() });
        }
        match self.config.logic.apply(&input) {
            Ok(outputs) => Ok(ProcessedEvent { input, outputs }),
            Err(cause) => {
                Err(Error::Logic { log: input.log().clone(), sequence: input.sequence(), cause })
            }
        }
    }

    fn add_to_batch(
        &mut self,
        processed: ProcessedEvent<T::Output>,
        batch: &mut WriteBatch<T::Output>,
    ) -> Result<()> {
        if processed.input.is_within(&batch.positions) {
            return Ok(());
        }
        if !batch.has_capacity_for(processed.outputs.len()) {
            return self
                .end_batch_before([QueueItem::EndOfBatch, self.to_queue_item(processed)], batch);
        }
        let output_bytes = processed.outputs.iter().map(T::payload_size).sum();
        batch.push(processed, output_bytes);
        Ok(())
    }

    /// Ends `batch` before an input that the logic has already seen, and queues `items` next. A
    /// saved state has advanced past the batch's end, so in that case `batch` is requeued.
    fn end_batch_before<const N: usize>(
        &mut self,
        items: [QueueItem<T::Output>; N],
        batch: &mut WriteBatch<T::Output>,
    ) -> Result<()> {
        for item in items.into_iter().rev() {
            self.queue.push_front(item);
        }
        match self.state_recovery() {
            StateRecovery::Saved => {
                self.requeue_batch(std::mem::replace(batch, self.create_batch()))
            }
            StateRecovery::Stateless | StateRecovery::Replayed => Ok(()),
        }
    }

    /// Returns `batch` to the front of the queue, and restores a saved state from the checkpoint.
    fn requeue_batch(&mut self, batch: WriteBatch<T::Output>) -> Result<()> {
        for (log, sequence) in batch.read_positions.into_iter().rev() {
            self.queue.push_front(QueueItem::ReadPosition(log, sequence));
        }
        for processed in batch.events.into_iter().rev() {
            self.queue.push_front(self.to_queue_item(processed));
        }
        if let Some(saved) = &self.checkpoint.state {
            self.config.logic.restore_state(saved).map_err(Error::State)?;
        }
        Ok(())
    }

    fn to_queue_item(&self, processed: ProcessedEvent<T::Output>) -> QueueItem<T::Output> {
        match self.state_recovery() {
            StateRecovery::Saved => QueueItem::Event(processed.input),
            StateRecovery::Stateless | StateRecovery::Replayed => QueueItem::Processed(processed),
        }
    }

    /// Returns `None` if another instance wrote first. `batch` is then requeued, to be filtered by
    /// that instance's checkpoint.
    async fn write_batch(
        &mut self,
        batch: WriteBatch<T::Output>,
    ) -> Result<Option<Vec<T::Written>>> {
        let mut checkpoint = self.checkpoint.clone();
        checkpoint.positions = batch.positions.clone();
        checkpoint.state = self.config.logic.save_state().map_err(Error::State)?;
        self.document.body = checkpoint.encode()?;

        let target = &self.config.target;
        let timeout = self.config.write_timeout;
        let timer = target.clock().sleep(timeout);
        let outcome = tokio::select! {
            biased;
            outcome = target.write_outputs(&self.id, &batch.events, &self.document) => outcome?,
            () = timer => {
                return Err(Error::WriteTimeout(timeout));
            }
        };
        if let Some((revision, written)) = outcome {
            self.checkpoint = checkpoint;
            self.document.revision = revision;
            return Ok(Some(written));
        }
        self.document = target.load_checkpoint(&self.id).await?;
        self.checkpoint.merge_newer(Checkpoint::decode(&self.document)?);
        self.checkpoint.check_aggregates(&self.readers)?;
        self.requeue_batch(batch)?;
        Ok(None)
    }

    fn create_batch(&self) -> WriteBatch<T::Output> {
        WriteBatch::new(&self.checkpoint.positions, self.config.write_batch_size)
    }

    fn state_recovery(&self) -> StateRecovery {
        self.config.logic.state_recovery()
    }
}

/// Starts reading `input` at the positions in `checkpoint`.
fn start_reading(
    input: ProcessorInput,
    checkpoint: &mut Checkpoint,
    state_recovery: StateRecovery,
) -> Result<(Vec<LogReader>, Prefetcher)> {
    match input {
        ProcessorInput::Stream(_) if state_recovery == StateRecovery::Replayed => {
            Err(Error::CannotReplay("only a `Source` can be read again"))
        }
        ProcessorInput::Stream(events) => Ok((Vec::new(), Prefetcher::from_stream(events))),
        ProcessorInput::Logs(mut readers) => {
            checkpoint.check_aggregates(&readers)?;
            match state_recovery {
                StateRecovery::Replayed => checkpoint.rewind_reader(&mut readers)?,
                StateRecovery::Stateless | StateRecovery::Saved => {
                    checkpoint.resume_readers(&mut readers)
                }
            }
            Ok((readers.clone(), Prefetcher::from_readers(readers)))
        }
    }
}
