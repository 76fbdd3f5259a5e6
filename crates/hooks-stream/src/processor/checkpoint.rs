//! The checkpoint that a processor commits with its outputs.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use hooks_core::log::{AggregateId, LogId, VectorTime};
use hooks_store::Document;
use serde::{Deserialize, Serialize};

use super::logic::SavedState;
use crate::reader::LogReader;
use crate::{Error, Result};

/// One processor's progress for one target, stored as JSON.
///
/// A single vector for the whole target would be wrong: one processor's outputs would hide inputs
/// from another, and a derived log's events would hide those of its source log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// For each source log, the sequence number of the last processed event.
    pub(super) positions: VectorTime,
    /// The state as of those positions, if it is saved.
    pub(super) state: SavedState,
    /// The selected aggregates, for each log that is filtered by aggregate.
    aggregates: BTreeMap<LogId, BTreeSet<AggregateId>>,
    /// The sequence number at which a replay starts, if the state is rebuilt by replay.
    replay_from: Option<u64>,
}

impl Checkpoint {
    pub(super) fn decode(document: &Document) -> Result<Self> {
        match document.revision {
            0 => Ok(Self::default()),
            _ => serde_json::from_slice(&document.body).map_err(Error::State),
        }
    }

    pub(super) fn encode(&self) -> Result<Bytes> {
        Ok(serde_json::to_vec(self).map_err(Error::State)?.into())
    }

    /// Records the aggregates that `readers` select. Fails if a stored position was reached with
    /// other aggregates, since events of the new ones may lie before it.
    pub(super) fn check_aggregates(&mut self, readers: &[LogReader]) -> Result<()> {
        for reader in readers {
            let log = reader.log.id();
            let selected = reader.get_aggregates();
            if self.positions.get(log) > 0 && self.aggregates.get(log) != selected.as_ref() {
                return Err(Error::SourceChanged(log.clone()));
            }
            match selected {
                Some(selected) => self.aggregates.insert(log.clone(), selected),
                None => self.aggregates.remove(log),
            };
        }
        Ok(())
    }

    /// Makes each reader start after its log's position.
    pub(super) fn resume_readers(&self, readers: &mut [LogReader]) {
        for reader in readers {
            let position = self.positions.get(reader.log.id());
            if position > 0 {
                reader.skip_to(position.saturating_add(1));
            }
        }
    }

    /// Makes the reader start where the first run did. Fails unless there is exactly one selection.
    pub(super) fn rewind_reader(&mut self, readers: &mut [LogReader]) -> Result<()> {
        const MERGED: Error = Error::CannotReplay("merged sources come in no fixed order");
        let [reader] = readers else { return Err(MERGED) };
        let has_read_others = self.positions.iter().any(|(log, _)| log != reader.log.id());
        match &mut reader.selections[..] {
            [selection] if !has_read_others => {
                selection.from = Some(*self.replay_from.get_or_insert(selection.from.unwrap_or(1)));
                Ok(())
            }
            _ => Err(MERGED),
        }
    }

    /// Adopts `newer`, which another instance wrote.
    pub(super) fn merge_newer(&mut self, newer: Self) {
        self.positions = newer.positions;
        self.aggregates = newer.aggregates;
        self.state = newer.state.or(self.state.take());
        self.replay_from = newer.replay_from.or(self.replay_from);
    }
}
