//! The value of `--role`.

/// Which parts of the server a process runs.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum NodeRole {
    /// Serve the API and deliver
    All,
    /// Serve the API, and leave delivery to other nodes
    Api,
    /// Deliver, and serve only health, readiness and metrics
    Worker,
}
