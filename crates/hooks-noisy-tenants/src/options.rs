//! The parameters of a run.

use std::path::PathBuf;

/// The parameters of [`Workload::run`](crate::Workload::run).
///
/// It does not implement `Debug`, because `store` may contain a password.
#[expect(missing_debug_implementations)]
pub struct RunOptions {
    /// The path of the `hooks` binary.
    pub hooks: PathBuf,
    /// A program and its arguments that execute `hooks`, such as `setpriv`. Empty for none.
    pub launcher: &'static [&'static str],
    /// The value for `hooks serve --store`. The store must be empty.
    pub store: String,
    /// Multiplies the workload's numbers of endpoints, clients and large payloads.
    pub scale: f64,
    /// The quiet tenant's events per second. It must not be zero.
    pub quiet_rate: u32,
    /// The resident memory above which the watchdog kills the server.
    pub memory_cap_bytes: u64,
    /// Whether to wait for every delivery of the noisy tenants, which can take longer than the
    /// workload. A run always waits for those of the quiet tenant.
    pub drains_noisy_backlog: bool,
}
