//! Notifications between nodes.

use async_trait::async_trait;
use tokio::sync::broadcast;

use crate::Result;

/// A random id by which a node recognizes its own notifications.
pub type NodeId = u64;

/// An optional capability: notifications that wake the workers of other nodes before their next
/// poll. Any notification may be lost.
#[async_trait]
pub trait Notifications: Sync {
    /// Tells all subscribers that the node `sender` has appended events or changed an endpoint.
    async fn notify(&self, sender: NodeId) -> Result<()>;

    /// Returns a receiver of the notifications of every node, starting at about this time.
    fn subscribe(&self) -> broadcast::Receiver<NodeId>;
}
