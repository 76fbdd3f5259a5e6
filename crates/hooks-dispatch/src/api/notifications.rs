//! Notifies the workers of this node and of other nodes after a call has changed the store.

use hooks_core::{EndpointId, TenantId};

use crate::Dispatcher;

impl Dispatcher {
    /// Notifies workers of a change to `endpoint`, or to all endpoints of `tenant` if it is `None`.
    pub(super) async fn notify_route_change(&self, tenant: TenantId, endpoint: Option<EndpointId>) {
        // The change is committed. If this read fails, workers get it with their next lease reply.
        if self.shared.wakeups.has_workers()
            && let Ok(mut routes) =
                self.shared.route_cache.refresh_routes(self.requester(), &[tenant]).await
            && let Some(routes) = routes.pop()
        {
            self.shared.wakeups.send_route_change(routes.into_routes(), endpoint);
        }
        self.shared.wakeups.notify_other_nodes();
    }

    /// Notifies workers that deliveries were queued or cancelled.
    pub(crate) fn notify_queue_change(&self) {
        self.shared.wakeups.wake_workers();
        self.shared.wakeups.notify_other_nodes();
    }
}
