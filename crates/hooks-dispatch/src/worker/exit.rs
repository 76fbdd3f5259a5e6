//! How a worker ended: on request, or by itself.

/// The result of [`Worker::shutdown`](crate::Worker::shutdown). No event is lost in any case.
///
/// ```
/// # use std::time::Duration;
/// # use hooks_dispatch::testing::TestKit;
/// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
/// # let worker = TestKit::new().await?.worker;
/// if !worker.shutdown(Duration::from_secs(15)).await.all_saved {
///     eprintln!("some requests may be sent again");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Whether the outcome of every finished request was saved, and the worker's leases were
    /// released. If not, another worker sends the unsaved deliveries again once the leases expire.
    pub all_saved: bool,
    /// The number of requests that were still in flight when the grace period ended. They have no
    /// outcome, so they are sent again, or dead-lettered if their endpoint is at-most-once.
    pub aborted_request_count: usize,
}

impl ShutdownReport {
    /// The report of a worker whose task panicked or was cancelled.
    pub(super) const CRASHED: Self = Self { all_saved: false, aborted_request_count: 0 };
}

/// Why a worker stopped by itself. [`Worker::stopped`](crate::Worker::stopped) returns it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StopReason {
    /// The store is now sealed under a master key that this node does not have.
    #[error("this node does not have the store's master key: restart it with that key")]
    WrongMasterKey,
    /// The worker panicked outside a store call or request, for example in a custom clock.
    #[error("the worker panicked, start a new one: {message}")]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// The tokio runtime on which the worker was started has shut down.
    #[error("the worker's tokio runtime has shut down")]
    RuntimeShutDown,
}
