//! Wakes callers that wait for a delivery to end.

use foldhash::HashMap;
use hooks_core::DeliveryId;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<DeliveryId, watch::Sender<()>>>);

/// One caller's subscription to the end of one delivery.
pub(crate) struct Watch<'a> {
    watchers: &'a Watchers,
    delivery: DeliveryId,
    receiver: watch::Receiver<()>,
}

impl Watchers {
    pub(crate) fn watch(&self, delivery: DeliveryId) -> Watch<'_> {
        let ended = self.0.lock().entry(delivery).or_default().subscribe();
        Watch { watchers: self, delivery, receiver: ended }
    }

    pub(crate) fn notify_ended(&self, deliveries: impl Iterator<Item = DeliveryId>) {
        let watchers = self.0.lock();
        if !watchers.is_empty() {
            deliveries.filter_map(|id| watchers.get(&id)).for_each(|ended| ended.send_replace(()));
        }
    }
}

impl Watch<'_> {
    pub(crate) async fn wait_until_ended(&mut self) {
        // The sender stays in the map for as long as any receiver lives.
        self.receiver.changed().await.ok();
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watchers = self.watchers.0.lock();
        // The receiver is dropped under the lock, so that exactly one of two callers is the last.
        self.receiver = watch::Sender::new(()).subscribe();
        if watchers.get(&self.delivery).is_some_and(watch::Sender::is_closed) {
            watchers.remove(&self.delivery);
        }
    }
}
