//! Counts the calls of one store method, and stalls them on request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use hooks_dispatch::Builder;
use hooks_store::testing::Fault;
use tokio::sync::{Semaphore, watch};

use crate::backend::Backend;

pub(crate) struct CallGate {
    call_count: AtomicUsize,
    is_stalling: AtomicBool,
    stalled_count: watch::Sender<usize>,
    releases: Semaphore,
}

impl CallGate {
    /// Returns a builder for a node whose calls of `method` pass through the gate.
    pub(crate) fn install(backend: &Backend, method: &'static str) -> (Builder, Arc<Self>) {
        let gate = Arc::new(Self {
            call_count: AtomicUsize::new(0),
            is_stalling: AtomicBool::new(false),
            stalled_count: watch::Sender::new(0),
            releases: Semaphore::new(0),
        });
        let shared = gate.clone();
        let select_fault =
            move |name| if name == method { shared.clone().admit_call() } else { None };
        (backend.create_faulty_builder(select_fault), gate)
    }

    fn admit_call(self: Arc<Self>) -> Option<Fault> {
        self.call_count.fetch_add(1, Ordering::SeqCst);
        if !self.is_stalling.load(Ordering::SeqCst) {
            return None;
        }
        Some(Fault::Stall(Box::pin(async move {
            self.stalled_count.send_modify(|count| *count += 1);
            if let Ok(release) = self.releases.acquire().await {
                release.forget();
            }
        })))
    }

    /// Returns the number of calls since the last time that it was taken.
    pub(crate) fn take_call_count(&self) -> usize {
        self.call_count.swap(0, Ordering::SeqCst)
    }

    /// Sets whether new calls stall.
    pub(crate) fn set_stalling(&self, is_stalling: bool) {
        self.is_stalling.store(is_stalling, Ordering::SeqCst);
    }

    /// Waits until `count` calls have stalled in all.
    pub(crate) async fn wait_for_stalls(&self, count: usize) {
        self.stalled_count.subscribe().wait_for(|stalled| *stalled >= count).await.unwrap();
    }

    /// Lets the oldest `count` stalled calls continue.
    pub(crate) fn release_calls(&self, count: usize) {
        self.releases.add_permits(count);
    }

    /// Lets all calls continue.
    pub(crate) fn open(&self) {
        self.set_stalling(false);
        self.releases.close();
    }
}
