//! The error type of this crate.

use std::time::Duration;

use hooks_core::InvalidInput;
use hooks_core::log::LogId;
use hooks_store::StoreError;

/// The result of a call, or an item of a stream.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error that a processor's logic returns.
pub type LogicError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed or a stream ended. It is always safe to run a processor again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An id, setting or payload is invalid.
    #[error(transparent)]
    Invalid(#[from] InvalidInput),
    /// The store failed, or does not support event logs. A write may or may not have committed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The dispatcher rejected a call, or one of a processor's outputs.
    #[error(transparent)]
    Dispatch(hooks_dispatch::Error),
    /// A write exceeded the processor's `write_timeout`. It may still commit.
    #[error("a write exceeded the `write_timeout` of {0:?}: run the processor again")]
    WriteTimeout(Duration),
    /// The logic failed on an event. All earlier outputs are written, and a rerun starts at that
    /// event.
    #[error("the logic failed on event {sequence} of log {log:?}: {cause}")]
    Logic {
        /// The event's log.
        log: LogId,
        /// The event's sequence number.
        sequence: u64,
        /// The error that the logic returned.
        cause: LogicError,
    },
    /// Events that the source had yet to read were removed by truncation.
    #[error(
        "event {expected} of log {log:?} is needed, but the truncated log begins at {first}: \
         start the source there to skip the missing events"
    )]
    Truncated {
        /// The truncated log.
        log: LogId,
        /// The sequence number that the source needed next.
        expected: u64,
        /// The lowest sequence number that remains.
        first: u64,
    },
    /// A state that is not saved cannot be rebuilt from this input.
    #[error("the state cannot be rebuilt, since {0}: use `Processor::stateful`, which saves it")]
    CannotReplay(&'static str),
    /// The source selects other aggregates than those for which the stored position is valid.
    #[error("this processor has read other aggregates of log {0:?}: give the new one its own id")]
    SourceChanged(LogId),
    /// The state cannot be serialized as JSON, or the stored JSON does not match its type.
    #[error("the processor's state cannot be saved or restored: {0}")]
    State(serde_json::Error),
}

/// Maps store and validation errors to the same variants for every target.
impl From<hooks_dispatch::Error> for Error {
    fn from(error: hooks_dispatch::Error) -> Self {
        match error {
            hooks_dispatch::Error::Invalid(invalid) => Self::Invalid(invalid),
            hooks_dispatch::Error::Store(failure) => Self::Store(failure),
            other => Self::Dispatch(other),
        }
    }
}
