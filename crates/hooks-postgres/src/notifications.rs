//! Notifications between nodes, by `NOTIFY` and `LISTEN`.

use async_trait::async_trait;
use hooks_store::{NodeId, Notifications, Result};
use tokio::sync::broadcast;

use crate::sql::SqlCall;
use crate::store::PostgresStore;

#[async_trait]
impl Notifications for PostgresStore {
    async fn notify(&self, sender: NodeId) -> Result<()> {
        if self.listener.is_some() {
            let call = SqlCall::new("hooks.notify_nodes").bind("_node", sender.to_string());
            self.publish_pool.query_rows(&call).await?;
        }
        Ok(())
    }

    fn subscribe(&self) -> broadcast::Receiver<NodeId> {
        match &self.listener {
            Some(listener) => listener.subscribe(),
            // Notifications are disabled, so the channel is closed from the start.
            None => broadcast::channel(1).1,
        }
    }
}
