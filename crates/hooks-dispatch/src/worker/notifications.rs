//! Notifications between nodes, through the store. They only shorten the wait for the next poll, so
//! any of them may be lost.

use std::future;
use std::sync::Arc;

use hooks_core::Notice;
use hooks_store::NodeId;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};

use crate::Freshness;
use crate::dispatcher::Shared;
use crate::panics::catch_store_panic;

fn uses_notifications(shared: &Shared) -> bool {
    shared.config.freshness == Freshness::Subscribe && shared.config.store.notifications().is_ok()
}

/// Starts the task that notifies other nodes, one call at a time. It ends when `shared` is dropped.
pub(crate) fn start_notifier(shared: &Arc<Shared>) {
    if !uses_notifications(shared) {
        return;
    }
    let (sender, mut requests) = mpsc::channel(1);
    shared.wakeups.notification_requests.set(sender).ok();
    let store = shared.config.store.clone();
    let node = shared.wakeups.node;
    let shared = Arc::downgrade(shared);
    tokio::spawn(async move {
        while requests.recv().await.is_some() {
            let call = async { store.notifications()?.notify(node).await };
            match catch_store_panic("Notifications::notify", call).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!(%error, "a notification was lost"),
                Err(panic) => {
                    if let Some(shared) = shared.upgrade() {
                        shared.emit_notice(Notice::StoreError { message: panic.to_string() });
                    }
                }
            }
        }
    });
}

/// A worker's subscription to the notifications of other nodes.
#[derive(Default)]
pub(super) struct Subscription {
    receiver: Option<broadcast::Receiver<NodeId>>,
    own_node: NodeId,
}

impl Subscription {
    /// If the store panics, this reports the panic, and the worker relies on polling.
    pub(super) async fn open(shared: &Shared) -> Self {
        let mut receiver = None;
        if uses_notifications(shared) {
            let call = async { shared.config.store.notifications().map(|it| it.subscribe()) };
            match catch_store_panic("Notifications::subscribe", call).await.flatten() {
                Ok(subscribed) => receiver = Some(subscribed),
                Err(error) => shared.emit_notice(Notice::StoreError { message: error.to_string() }),
            }
        }
        Self { receiver, own_node: shared.wakeups.node }
    }

    pub(super) async fn wait_for_notification(&mut self) {
        while let Some(receiver) = &mut self.receiver {
            match receiver.recv().await {
                Ok(node) if node == self.own_node => {}
                Ok(_) | Err(RecvError::Lagged(_)) => return,
                Err(RecvError::Closed) => self.receiver = None,
            }
        }
        future::pending().await
    }
}
