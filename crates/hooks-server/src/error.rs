//! The crate's error type, and its classification for front ends.

use std::time::Duration;

use hooks_dispatch::{InvalidInput, StoreError, TransformError};

use crate::limits::{BodyError, RateLimit};

/// The result of a server operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error of a server operation.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The dispatcher rejected the input, or its store failed.
    #[error(transparent)]
    Dispatch(#[from] hooks_dispatch::Error),
    /// The caller's token does not permit the operation.
    #[error("this operation requires {required}")]
    Forbidden {
        /// The token or capability that the operation requires.
        required: String,
    },
    /// A resource does not exist, or is hidden from the caller.
    #[error("{resource} {name:?} not found")]
    NotFound {
        /// The kind of resource, such as `event type`.
        resource: &'static str,
        /// The id or name that was requested.
        name: String,
    },
    /// The catalog already has an event type with this name.
    #[error("event type {0:?} already exists: update it, or choose another name")]
    EventTypeExists(String),
    /// An index into a schema's `examples` is out of range.
    #[error("example index {index} is out of range: the schema has {count} examples")]
    ExampleIndex {
        /// The requested index, from 0.
        index: usize,
        /// The number of examples.
        count: usize,
    },
    /// One of an event type's schemas is not a valid JSON Schema.
    #[error("invalid schema {version:?}: {problem}")]
    Schema {
        /// The schema's key in the event type's `schemas`.
        version: String,
        /// The location in the schema, and the violated rule.
        problem: String,
    },
    /// A payload does not match the schema of its event type.
    #[error("the payload does not match its event type's schema: {problem}")]
    Payload {
        /// The keys and indexes that lead to the invalid value.
        path: Vec<String>,
        /// The violated constraint, without any part of the payload.
        problem: String,
    },
    /// Validating a payload would exceed a limit on time or memory.
    #[error("the payload is too costly to validate: {0}. Simplify it, or its event type's schema")]
    PayloadTooComplex(String),
    /// A request's body was not read.
    #[error(transparent)]
    Body(#[from] BodyError),
    /// A rate limit is exhausted.
    #[error("too many {subject}: the limit is {limit}, so retry in {retry_after:?}")]
    RateLimited {
        /// What the limit counts.
        subject: &'static str,
        /// The limit that was reached.
        limit: RateLimit,
        /// The time until the limit allows the request, rounded up to seconds.
        retry_after: Duration,
    },
    /// A tenant has as many operations of one kind in progress as its portal tokens may start.
    #[error("this application has {limit} {subject}, which is the limit: retry when one has ended")]
    TooManyInProgress {
        /// What the limit counts, such as `running replays`.
        subject: &'static str,
        /// The limit that was reached.
        limit: usize,
    },
    /// The memory for a request did not become free in time.
    #[error(
        "the server is busy, and lacks the {byte_count} bytes of memory that this request needs"
    )]
    MemoryExhausted {
        /// The memory that was requested.
        byte_count: usize,
    },
    /// The process already has a global metrics recorder.
    #[error("a metrics recorder is already installed: export the metrics from that recorder")]
    RecorderInstalled,
}

/// The class of an [`Error`], from which the API and the portal choose a status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The input is invalid.
    Invalid,
    /// The caller lacks a permission.
    Forbidden,
    /// A resource does not exist for this caller.
    NotFound,
    /// The stored state does not allow the operation, so a retry would fail too.
    Conflict,
    /// The caller has reached a limit. Retry after [`Error::retry_after`].
    TooManyRequests,
    /// The server is short of a resource. Retry after [`Error::retry_after`].
    Overloaded,
    /// A retry may succeed. The message can name hosts and files, so log it and do not show it.
    Unavailable,
}

impl Error {
    /// Returns the class of this error.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Dispatch(error) => classify_dispatch_error(error),
            Self::Forbidden { .. } => ErrorClass::Forbidden,
            Self::NotFound { .. } => ErrorClass::NotFound,
            Self::EventTypeExists(_) | Self::RecorderInstalled => ErrorClass::Conflict,
            Self::ExampleIndex { .. }
            | Self::Schema { .. }
            | Self::Payload { .. }
            | Self::PayloadTooComplex(_)
            | Self::Body(_) => ErrorClass::Invalid,
            Self::RateLimited { .. } | Self::TooManyInProgress { .. } => {
                ErrorClass::TooManyRequests
            }
            Self::MemoryExhausted { .. } => ErrorClass::Overloaded,
        }
    }

    /// Returns the time to wait before a retry, if this error's class allows one.
    pub fn retry_after(&self) -> Duration {
        match self {
            Self::RateLimited { retry_after, .. } => *retry_after,
            _ => Duration::from_secs(1),
        }
    }

    pub(crate) fn not_found(resource: &'static str, name: impl ToString) -> Self {
        Self::NotFound { resource, name: name.to_string() }
    }

    pub(crate) fn forbidden(required: impl ToString) -> Self {
        Self::Forbidden { required: required.to_string() }
    }
}

fn classify_dispatch_error(error: &hooks_dispatch::Error) -> ErrorClass {
    use hooks_dispatch::Error::{
        Blocked, Erased, IdempotencyConflict, Invalid, NotEnabled, Store, Transform, UidTaken,
        UnknownEndpoint, UnknownEvent, UnknownTask, UnknownTenant, Unreadable,
    };
    match error {
        Invalid(_)
        | Blocked(_)
        | Store(StoreError::Rejected(_))
        | Transform(TransformError::Failed(_)) => ErrorClass::Invalid,
        UnknownTenant(_) | UnknownEndpoint(_) | UnknownEvent(_) | UnknownTask(_) => {
            ErrorClass::NotFound
        }
        Transform(_) => ErrorClass::Overloaded,
        NotEnabled(_) | Erased(_) | UidTaken(_) | IdempotencyConflict(_) | Unreadable(_) => {
            ErrorClass::Conflict
        }
        _ => ErrorClass::Unavailable,
    }
}

impl From<InvalidInput> for Error {
    fn from(error: InvalidInput) -> Self {
        Self::Dispatch(error.into())
    }
}
