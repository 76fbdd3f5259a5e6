//! The number of requests that the portal tokens of one tenant may have in progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hooks_dispatch::TenantId;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::error::{Error, Result};

/// Bounds a tenant's share of the runtime's threads, whatever its requests cost.
const MAX_RUNNING_REQUESTS: usize = 4;
/// Bounds a tenant's share of the connections. It includes requests that wait to run, and
/// responses that are being written.
const MAX_OPEN_REQUESTS: usize = 128;

/// Has an entry only for a tenant with an open request.
#[derive(Clone, Debug, Default)]
pub(super) struct RequestSlots(Arc<Mutex<HashMap<TenantId, TenantSlots>>>);

#[derive(Debug)]
struct TenantSlots {
    open_count: usize,
    running: Arc<Semaphore>,
}

/// One open request, which is counted until this is dropped.
#[derive(Debug)]
pub(crate) struct Slot {
    slots: RequestSlots,
    pub(super) tenant: TenantId,
    running: Option<OwnedSemaphorePermit>,
}

impl RequestSlots {
    /// Waits up to `max_wait` until a request of `tenant` may run.
    pub(super) async fn acquire(&self, tenant: TenantId, max_wait: Duration) -> Result<Slot> {
        let running = {
            let mut tenants = self.0.lock();
            let entry = tenants.entry(tenant).or_insert_with(|| TenantSlots {
                open_count: 0,
                running: Arc::new(Semaphore::new(MAX_RUNNING_REQUESTS)),
            });
            if entry.open_count == MAX_OPEN_REQUESTS {
                let subject = "open requests";
                return Err(Error::TooManyInProgress { subject, limit: MAX_OPEN_REQUESTS });
            }
            entry.open_count += 1;
            entry.running.clone()
        };
        let mut slot = Slot { slots: self.clone(), tenant, running: None };
        let Ok(Ok(permit)) = timeout(max_wait, running.acquire_owned()).await else {
            let subject = "running requests";
            return Err(Error::TooManyInProgress { subject, limit: MAX_RUNNING_REQUESTS });
        };
        slot.running = Some(permit);
        Ok(slot)
    }
}

impl Slot {
    /// Lets another request run, while this one's response is written.
    pub(super) fn finish_running(&mut self) {
        self.running = None;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut tenants = self.slots.0.lock();
        if let Some(entry) = tenants.get_mut(&self.tenant) {
            entry.open_count -= 1;
            if entry.open_count == 0 {
                tenants.remove(&self.tenant);
            }
        }
    }
}
