//! Tracks every published event and its deliveries, and records violated guarantees.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

/// The endpoints that every tenant has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndpointMode {
    Plain,
    Ordered,
    Batched,
    AtMostOnce,
}

impl EndpointMode {
    pub(crate) const ALL: [Self; 4] = [Self::Plain, Self::Ordered, Self::Batched, Self::AtMostOnce];

    /// The endpoint's uid, and the end of its URL.
    pub(crate) fn name(self) -> &'static str {
        ["plain", "ordered", "batched", "once"][self as usize]
    }
}

struct TrackedEvent {
    publisher: u16,
    tenant: u16,
    /// A hash of the message id, from the publisher or the receiver, whichever reported it first.
    id: Option<u32>,
    arrived: [bool; 4],
    has_failed: [bool; 4],
}

/// The state of all events, which are numbered from 0 in order of their first publish.
#[derive(Default)]
pub(crate) struct DeliveryTracker {
    entries: Vec<TrackedEvent>,
    /// Events that have not yet reached every at-least-once endpoint.
    undelivered: BTreeSet<usize>,
    /// When each event was first sent, until it reaches the plain endpoint.
    sent_at: HashMap<usize, Instant>,
    /// The last event to reach an ordered endpoint, for each publisher and tenant.
    last_ordered_events: HashMap<(u16, u16), usize>,
    pub(crate) latencies: Vec<Duration>,
    pub(crate) accepted_count: usize,
    pub(crate) duplicate_count: usize,
    /// The number of publishes that got a 503, and of those that got no response.
    pub(crate) rejected_count: usize,
    pub(crate) no_response_count: usize,
    /// The first violation of a guarantee.
    pub(crate) violation: Option<String>,
}

impl DeliveryTracker {
    /// Adds an event and returns its number. `publisher` sends no other until this one is accepted.
    pub(crate) fn add_event(&mut self, publisher: u16, tenant: u16) -> usize {
        let event = self.entries.len();

        self.entries.push(TrackedEvent {
            publisher,
            tenant,
            id: None,
            arrived: [false; 4],
            has_failed: [false; 4],
        });
        self.undelivered.insert(event);
        self.sent_at.insert(event, Instant::now());
        event
    }

    pub(crate) fn get_event_count(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn record_accepted(&mut self, event: usize, id: &str) {
        self.accepted_count += 1;
        self.check_message_id(event, id);
    }

    /// Returns whether to respond with a 500. Every 64th event fails once, to exercise retries.
    pub(crate) fn should_fail_request(&mut self, event: usize, mode: EndpointMode) -> bool {
        if event % 64 != 63 || !matches!(mode, EndpointMode::Plain | EndpointMode::Ordered) {
            return false;
        }
        let Some(entry) = self.entries.get_mut(event) else { return false };
        !std::mem::replace(&mut entry.has_failed[mode as usize], true)
    }

    /// Records a verified delivery. `id` is its `webhook-id`, which is a message id unless it is a
    /// batch.
    pub(crate) fn record_arrival(
        &mut self,
        event: usize,
        tenant: u16,
        mode: EndpointMode,
        id: &str,
    ) {
        let Some(entry) = self.entries.get_mut(event).filter(|entry| entry.tenant == tenant) else {
            return self.record_violation(format!(
                "tenant {tenant} got event {event}, which is not its own"
            ));
        };
        let is_duplicate = std::mem::replace(&mut entry.arrived[mode as usize], true);
        if !entry.arrived[..EndpointMode::AtMostOnce as usize].contains(&false) {
            self.undelivered.remove(&event);
        }
        match mode {
            EndpointMode::AtMostOnce if is_duplicate => {
                self.record_violation(format!("at-most-once {event} came twice"))
            }
            _ if is_duplicate => self.duplicate_count += 1,
            EndpointMode::Plain => {
                self.latencies.extend(self.sent_at.remove(&event).map(|t| t.elapsed()))
            }
            EndpointMode::Ordered => {
                let before = self.last_ordered_events.insert((entry.publisher, tenant), event);
                if let Some(later) = before.filter(|before| *before > event) {
                    self.record_violation(format!("ordered event {later} came before {event}"));
                }
            }
            EndpointMode::Batched | EndpointMode::AtMostOnce => {}
        }
        if mode != EndpointMode::Batched {
            self.check_message_id(event, id);
        }
    }

    fn check_message_id(&mut self, event: usize, id: &str) {
        let mut hasher = DefaultHasher::new();
        id.hash(&mut hasher);
        let hash = hasher.finish() as u32;
        if *self.entries[event].id.get_or_insert(hash) != hash {
            self.record_violation(format!(
                "event {event} has two ids, for one idempotency key: one is {id}"
            ));
        }
    }

    pub(crate) fn record_violation(&mut self, description: String) {
        self.violation.get_or_insert(description);
    }

    /// Returns the oldest undelivered event, its tenant, and the number of undelivered events.
    pub(crate) fn find_first_undelivered(&self) -> Option<(usize, u16, usize)> {
        self.undelivered
            .first()
            .map(|&event| (event, self.entries[event].tenant, self.undelivered.len()))
    }

    /// Returns the events that have not reached their at-most-once endpoint, with their tenants.
    pub(crate) fn list_unsent(&self) -> Vec<(usize, u16)> {
        let entries = self.entries.iter().enumerate();
        let unsent = entries.filter(|(_, entry)| !entry.arrived[EndpointMode::AtMostOnce as usize]);
        unsent.map(|(event, entry)| (event, entry.tenant)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::EndpointMode::{AtMostOnce, Batched, Ordered, Plain};
    use super::*;

    /// Builds a tracker with events 0 and 1 of one publisher and tenant 0, and records `arrivals`.
    fn build_tracker(arrivals: &[(usize, u16, EndpointMode, &str)]) -> DeliveryTracker {
        let mut tracker = DeliveryTracker::default();
        for id in ["a", "b"] {
            let event = tracker.add_event(0, 0);
            tracker.record_accepted(event, id);
        }
        for &(event, tenant, mode, id) in arrivals {
            tracker.record_arrival(event, tenant, mode, id);
        }
        tracker
    }

    #[test]
    fn an_event_is_undelivered_until_each_at_least_once_endpoint_has_it() {
        let mut tracker =
            build_tracker(&[(0, 0, Plain, "a"), (0, 0, Plain, "a"), (0, 0, Ordered, "a")]);
        assert_eq!(tracker.find_first_undelivered(), Some((0, 0, 2)));
        tracker.record_arrival(0, 0, Batched, "batch");
        tracker.record_arrival(1, 0, AtMostOnce, "b");
        assert_eq!(
            (tracker.find_first_undelivered(), tracker.list_unsent()),
            (Some((1, 0, 1)), vec![(0, 0)])
        );
        assert_eq!((tracker.duplicate_count, tracker.violation), (1, None));
    }

    #[test]
    fn each_violation_is_detected() {
        for (arrivals, violation) in [
            (&[(0, 0, AtMostOnce, "a"), (0, 0, AtMostOnce, "a")][..], "came twice"),
            (&[(1, 0, Ordered, "b"), (0, 0, Ordered, "a")], "came before"),
            (&[(0, 0, Plain, "c")], "two ids"),
            (&[(0, 1, Plain, "a")], "not its own"),
            (&[(2, 0, Plain, "c")], "not its own"),
        ] {
            assert!(build_tracker(arrivals).violation.unwrap().contains(violation), "{violation}");
        }
    }
}
