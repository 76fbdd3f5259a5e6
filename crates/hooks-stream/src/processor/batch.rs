//! The inputs and outputs of one write.

use hooks_core::log::{LogId, LoggedEvent, VectorTime};

/// A batch accepts no more inputs once its payloads reach this size.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// An input event, and the outputs that the logic produced for it.
#[derive(Debug)]
pub struct ProcessedEvent<O> {
    pub(super) input: LoggedEvent,
    pub(super) outputs: Vec<O>,
}

pub(super) struct WriteBatch<O> {
    pub(super) events: Vec<ProcessedEvent<O>>,
    /// Positions that readers reported, including events that their sources did not select.
    pub(super) read_positions: Vec<(LogId, u64)>,
    /// The processor's positions once this is written.
    pub(super) positions: VectorTime,
    max_outputs: usize,
    output_count: usize,
    payload_bytes: usize,
}

impl<O> WriteBatch<O> {
    /// Creates an empty batch that starts at `positions` and holds up to `max_outputs`.
    pub(super) fn new(positions: &VectorTime, max_outputs: usize) -> Self {
        Self {
            events: Vec::with_capacity(max_outputs),
            read_positions: Vec::new(),
            positions: positions.clone(),
            max_outputs,
            output_count: 0,
            payload_bytes: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty() && self.read_positions.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.output_count >= self.max_outputs || self.payload_bytes >= MAX_BATCH_BYTES
    }

    /// An empty batch accepts any `output_count`, so an oversized input gets a batch of its own.
    pub(super) fn has_capacity_for(&self, output_count: usize) -> bool {
        self.output_count == 0 || self.output_count + output_count <= self.max_outputs
    }

    pub(super) fn push(&mut self, event: ProcessedEvent<O>, output_bytes: usize) {
        self.positions.advance(event.input.log(), event.input.sequence());
        self.output_count += event.outputs.len();
        self.payload_bytes += output_bytes.max(event.input.payload().len());
        self.events.push(event);
    }

    pub(super) fn advance_position(&mut self, log: LogId, sequence: u64) {
        if sequence > self.positions.get(&log) {
            self.positions.set(&log, sequence);
            self.read_positions.push((log, sequence));
        }
    }
}
