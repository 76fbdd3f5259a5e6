//! The connection that receives other nodes' notifications.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hooks_store::{NodeId, Result};
use tokio::runtime::Handle;
use tokio::sync::broadcast::{Receiver, Sender};
use tokio::task::AbortHandle;

use super::connector::PostgresConnector;
use crate::error::to_store_error;

/// The interval between checks of the connection, and between attempts to reconnect.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Keeps a connection in `LISTEN` from the first subscription until it is dropped.
pub(crate) struct NotificationListener {
    connector: Arc<PostgresConnector>,
    sender: Sender<NodeId>,
    /// `subscribe` is not async, so it may be called outside the runtime.
    runtime: Handle,
    task: OnceLock<AbortHandle>,
}

impl NotificationListener {
    pub(crate) fn new(connector: Arc<PostgresConnector>) -> Self {
        Self {
            connector,
            sender: Sender::new(16),
            runtime: Handle::current(),
            task: OnceLock::new(),
        }
    }

    pub(crate) fn subscribe(&self) -> Receiver<NodeId> {
        let receiver = self.sender.subscribe();
        self.task.get_or_init(|| {
            let task = run_listener(self.connector.clone(), self.sender.clone());
            self.runtime.spawn(task).abort_handle()
        });
        receiver
    }
}

impl Drop for NotificationListener {
    fn drop(&mut self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }
}

async fn run_listener(connector: Arc<PostgresConnector>, sender: Sender<NodeId>) {
    loop {
        let Err(error) = listen_until_error(&connector, sender.clone()).await;
        tracing::debug!(%error, "the LISTEN connection failed; workers poll until it reconnects");
        tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
    }
}

async fn listen_until_error(
    connector: &PostgresConnector,
    sender: Sender<NodeId>,
) -> Result<Infallible> {
    let connection = connector.connect(Some(sender)).await?;
    loop {
        // `LISTEN` is idempotent, so repeating it detects a half-open connection.
        let listen = connection.batch_execute("listen hooks");
        connector.run_call(async { listen.await.map_err(to_store_error) }).await?;
        tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
    }
}
