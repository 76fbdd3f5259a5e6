//! The error type of store calls.

use std::error::Error;

/// The result of a store call.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The failure of a store call. Messages contain no credentials and no stored data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The store is unreachable or temporarily unable to work. A write may or may not have been
    /// applied.
    #[error("the store is unavailable, try again later: {0}")]
    Unavailable(String),
    /// The store rejected the data. Nothing was written, and a retry will fail too.
    #[error("the store rejected the data: {0}")]
    Rejected(String),
    /// The store does not offer the optional capability with this name, such as `outbox`.
    #[error("this store does not offer the capability `{0}`: use a store that does")]
    Unsupported(&'static str),
    /// The worker was evicted, or its epoch is outdated. Nothing was written.
    #[error("this worker's leases have passed to another")]
    LeaseLost,
}

impl StoreError {
    /// Returns [`StoreError::Unavailable`] with the messages of `error` and of all its sources.
    pub fn unavailable(error: &dyn Error) -> Self {
        let causes = std::iter::successors(Some(error), |error| (*error).source());
        Self::Unavailable(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}
