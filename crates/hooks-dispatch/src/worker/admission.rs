//! Backpressure from a dispatcher's workers to its publishers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hooks_core::scheduler::{MAX_PUBLISH_DELAY, PublishUsage};
use hooks_store::RoutedEvent;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Clock;

pub(crate) struct Admission {
    clock: Arc<dyn Clock>,
    usage: Mutex<PublishUsage>,
    /// The number of workers that do not admit publishes.
    overloaded_count: AtomicUsize,
    /// Notified when `overloaded_count` reaches zero.
    admitted: Notify,
}

impl Admission {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        Self {
            clock,
            usage: Mutex::default(),
            overloaded_count: AtomicUsize::new(0),
            admitted: Notify::new(),
        }
    }

    /// Records that one worker has become overloaded, or has caught up.
    pub(super) fn report_overload_change(&self, is_overloaded: bool) {
        if is_overloaded {
            self.overloaded_count.fetch_add(1, Ordering::SeqCst);
        } else if self.overloaded_count.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.admitted.notify_waiters();
        }
    }

    /// If the tenant of `events` causes the workers' load, waits until they all admit publishes,
    /// or for [`MAX_PUBLISH_DELAY`].
    pub(crate) async fn wait_for_admission(&self, events: &[RoutedEvent]) {
        let Some(first) = events.first() else { return };
        let now = first.event.created_at;
        let delivery_count = events.iter().map(|routed| routed.endpoints.len() as u64).sum();
        let causes_load = self.usage.lock().record_publish(first.event.tenant, delivery_count, now);
        // Created before the test, so that a notification after the test is not lost.
        let admitted = self.admitted.notified();
        if causes_load && self.overloaded_count.load(Ordering::SeqCst) > 0 {
            tokio::select! {
                biased;
                () = admitted => {}
                () = self.clock.sleep(MAX_PUBLISH_DELAY) => {}
            }
        }
    }
}
