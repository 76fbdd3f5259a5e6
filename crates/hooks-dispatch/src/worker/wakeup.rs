//! Tells a dispatcher's workers about new work. A wake-up that is lost only delays work until the
//! worker's next poll.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use hooks_core::{EndpointId, Routes};
use hooks_store::NodeId;
use parking_lot::RwLock;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, mpsc};

use crate::config::Config;
use crate::publish::batch::AppendedBatch;

const INBOX_CAPACITY: usize = 256;

/// A message from a dispatcher to its own workers.
#[derive(Clone)]
pub(super) enum Wakeup {
    Published(Arc<AppendedBatch>),
    /// One endpoint of a tenant changed, or with `None` all did.
    RoutesChanged(Arc<Routes>, Option<EndpointId>),
}

/// A worker's end of its channels.
pub(super) struct Inbox {
    pub(super) wakeups: mpsc::Receiver<Wakeup>,
    /// Tells the worker to make a lease call, as when a wake-up did not fit.
    pub(super) poll_request: Arc<Notify>,
}

struct InboxSender {
    wakeups: mpsc::Sender<Wakeup>,
    poll_request: Arc<Notify>,
}

pub(crate) struct Wakeups {
    pub(super) node: NodeId,
    workers: RwLock<Vec<InboxSender>>,
    /// Whether a worker of this dispatcher last saw no other worker on the store.
    pub(super) is_only_worker: AtomicBool,
    /// Channel of capacity 1 that coalesces requests to notify other nodes.
    pub(super) notification_requests: OnceLock<mpsc::Sender<()>>,
    /// Not a `watch` channel, which wakes tasks in a random order that no simulation could replay.
    maintenance: Notify,
}

impl Wakeups {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            node: config.random.generator().u64(..),
            workers: RwLock::default(),
            is_only_worker: AtomicBool::new(false),
            notification_requests: OnceLock::new(),
            maintenance: Notify::new(),
        }
    }

    pub(super) fn register_worker(&self) -> Inbox {
        let (sender, wakeups) = mpsc::channel(INBOX_CAPACITY);
        let poll_request = Arc::new(Notify::new());
        let mut workers = self.workers.write();
        workers.retain(|worker| !worker.wakeups.is_closed());
        workers.push(InboxSender { wakeups: sender, poll_request: poll_request.clone() });
        Inbox { wakeups, poll_request }
    }

    pub(crate) fn has_workers(&self) -> bool {
        self.workers.read().iter().any(|worker| !worker.wakeups.is_closed())
    }

    /// Passes the stored events of `batch` to this dispatcher's workers, and notifies other nodes
    /// if they may have workers.
    pub(crate) fn send_published(&self, batch: &Arc<AppendedBatch>) {
        if batch.list_stored().all(|(routed, _)| routed.endpoints.is_empty()) {
            return;
        }
        let is_received = self.send_to_workers(&Wakeup::Published(batch.clone()));
        if !is_received || !self.is_only_worker.load(Ordering::Relaxed) {
            self.notify_other_nodes();
        }
    }

    pub(crate) fn send_route_change(&self, routes: Arc<Routes>, endpoint: Option<EndpointId>) {
        self.send_to_workers(&Wakeup::RoutesChanged(routes, endpoint));
    }

    /// Makes this dispatcher's workers poll the store.
    pub(crate) fn wake_workers(&self) {
        for worker in self.workers.read().iter() {
            worker.poll_request.notify_one();
        }
    }

    /// Asks the workers of other nodes to poll the store, if it passes notifications.
    pub(crate) fn notify_other_nodes(&self) {
        if let Some(requests) = self.notification_requests.get() {
            requests.try_send(()).ok();
        }
    }

    /// Wakes this dispatcher's maintenance tasks whose `is_eager` is true.
    pub(crate) fn wake_maintenance(&self) {
        self.maintenance.notify_waiters();
    }

    /// Completes at the first `wake_maintenance` after this call, even one before it is awaited.
    pub(crate) fn wait_for_maintenance_wakeup(&self) -> Notified<'_> {
        self.maintenance.notified()
    }

    /// Returns whether any worker received `wakeup`.
    fn send_to_workers(&self, wakeup: &Wakeup) -> bool {
        let mut is_received = false;
        for worker in self.workers.read().iter() {
            match worker.wakeups.try_send(wakeup.clone()) {
                Ok(()) => is_received = true,
                Err(_) => worker.poll_request.notify_one(),
            }
        }
        is_received
    }
}
