//! The server's background tasks.

use tokio::task::JoinSet;

use crate::operations::FailureScanner;
use crate::server::Server;

/// The handle of a server's background tasks, which stop when it is dropped.
#[derive(Debug)]
#[must_use = "dropping the handle stops the background tasks"]
pub struct Chores {
    _tasks: JoinSet<()>,
}

impl Server {
    /// Starts the background tasks that publish operational webhooks and compact metrics. Call it
    /// on every node.
    pub fn start_chores(&self) -> Chores {
        let mut tasks = JoinSet::new();
        tasks.spawn(FailureScanner::new(self.dispatcher()).run());
        #[cfg(feature = "prometheus")]
        if let Some(metrics) = &self.settings().metrics {
            tasks.spawn(metrics.clone().run_upkeep());
        }
        Chores { _tasks: tasks }
    }
}
