//! One endpoint's deliveries and attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeBounds, RangeInclusive};

use hooks_core::queue::{
    QueueKey, QueueKind, QueueRead, QueuedDelivery, Settlement, Transition, min_option,
};
use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryCounts, DeliveryId, DeliveryStatus, EndpointId, EventId,
    OrderingKeyHash, Outcome, Reason, TerminalState, Timestamp,
};

use super::paging::{collect_page, merge_pages};
use crate::Seek;

/// Each status has its own map, so that a page filtered by status does not scan the others.
#[derive(Default)]
pub(super) struct EndpointDeliveries {
    /// The ready queue, and the scheduled queue with a copy of each head.
    queues: [BTreeMap<QueueKey, QueuedDelivery>; 2],
    blocked: BTreeMap<(OrderingKeyHash, QueueKey), QueuedDelivery>,
    /// The lowest scheduled position of the new heads, for which no watermark was lowered yet.
    pub(super) new_head_position: Option<i64>,
    /// The queue, position and ordering key of each unfinished delivery.
    unfinished: BTreeMap<EventId, (QueueKind, i64, OrderingKeyHash)>,
    delivered: BTreeMap<EventId, EndedDelivery>,
    failed: BTreeMap<EventId, EndedDelivery>,
    /// Failed attempts at index 0, and successful ones at index 1.
    attempts: [BTreeMap<AttemptId, Attempt>; 2],
    attempts_by_event: BTreeSet<(EventId, AttemptId)>,
}

struct EndedDelivery {
    state: TerminalState,
    ended_at: Timestamp,
    attempt_count: u32,
}

impl EndpointDeliveries {
    pub(super) fn enqueue(&mut self, delivery: QueuedDelivery) {
        let QueuedDelivery { queue, key, ordering_key, .. } = delivery;
        self.unfinished.insert(key.event, (queue, key.position, ordering_key));
        if queue == QueueKind::Blocked {
            self.change_blocked_queue(ordering_key, |all| {
                all.insert((ordering_key, key), delivery)
            });
        } else {
            self.queues[queue as usize].insert(key, delivery);
        }
    }

    /// Removes and returns the delivery of `event`, if it is unfinished.
    pub(super) fn dequeue(&mut self, event: EventId) -> Option<QueuedDelivery> {
        let (queue, position, ordering_key) = self.unfinished.remove(&event)?;
        let key = QueueKey { position, event };
        if queue == QueueKind::Blocked {
            self.change_blocked_queue(ordering_key, |all| all.remove(&(ordering_key, key)))
        } else {
            self.queues[queue as usize].remove(&key)
        }
    }

    pub(super) fn get_queued(&self, event: EventId) -> Option<&QueuedDelivery> {
        let &(queue, position, ordering_key) = self.unfinished.get(&event)?;
        let key = QueueKey { position, event };
        match queue {
            QueueKind::Blocked => self.blocked.get(&(ordering_key, key)),
            _ => self.queues[queue as usize].get(&key),
        }
    }

    pub(super) fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    fn iter_blocked(
        &self,
        ordering_key: OrderingKeyHash,
        from: QueueKey,
    ) -> impl Iterator<Item = QueuedDelivery> {
        let rest = self.blocked.range((ordering_key, from)..).map(|entry| *entry.1);
        rest.take_while(move |delivery| delivery.ordering_key == ordering_key)
    }

    /// Applies `change` to the blocked queue of `ordering_key`, and keeps its head scheduled.
    fn change_blocked_queue<T>(
        &mut self,
        ordering_key: OrderingKeyHash,
        change: impl FnOnce(&mut BTreeMap<(OrderingKeyHash, QueueKey), QueuedDelivery>) -> T,
    ) -> T {
        let old_head = self.iter_blocked(ordering_key, QueueKey::default()).next();
        let output = change(&mut self.blocked);
        let new_head = self.iter_blocked(ordering_key, QueueKey::default()).next();
        if new_head != old_head {
            let scheduled = &mut self.queues[QueueKind::Scheduled as usize];
            if let Some(head) = old_head {
                scheduled.remove(&head.get_scheduled_key());
            }
            scheduled.extend(new_head.map(|head| (head.get_scheduled_key(), head)));
            let position = new_head.map(|head| head.get_scheduled_key().position);
            self.new_head_position = min_option(self.new_head_position, position);
        }
        output
    }

    pub(super) fn read_queue(&self, read: &QueueRead) -> Vec<QueuedDelivery> {
        if read.queue == QueueKind::Blocked {
            return match read.ordering_key {
                Some(key) => self.iter_blocked(key, read.from).take(read.limit).collect(),
                None => self.blocked.values().copied().take(read.limit).collect(),
            };
        }
        let deliveries = self.queues[read.queue as usize].range(read.from..).map(|entry| *entry.1);
        if read.reverse {
            deliveries.rev().take(read.limit).collect()
        } else {
            deliveries.take(read.limit).collect()
        }
    }

    /// Applies `settlement` if the delivery is in its expected state, and returns whether it is.
    pub(super) fn settle(
        &mut self,
        settlement: &Settlement,
        max_sequence_number: &mut i64,
    ) -> bool {
        let QueuedDelivery { queue, key, state: expected, .. } = settlement.expected;
        let Some(&delivery) = self.get_queued(key.event) else { return false };
        if (delivery.queue, delivery.key, delivery.state.attempts)
            != (queue, key, expected.attempts)
        {
            return false;
        }
        if let Some(attempt) = &settlement.attempt {
            self.attempts_by_event.insert((key.event, attempt.id));
            let index = usize::from(attempt.outcome.is_success());
            self.attempts[index].insert(attempt.id, attempt.clone());
        }
        self.dequeue(key.event);
        if let Some(next) = settlement.get_next_entry() {
            let position = next.position.unwrap_or_else(|| {
                *max_sequence_number += 1;
                *max_sequence_number
            });
            let key = QueueKey { position, ..key };
            self.enqueue(QueuedDelivery { queue: next.queue, key, state: next.state, ..delivery });
        } else if let Transition::Finish(state, ended_at) = settlement.transition {
            let attempt_count = settlement.attempt_count();
            self.insert_ended(key.event, EndedDelivery { state, ended_at, attempt_count });
        }
        true
    }

    /// Ends the delivery of `event` as cancelled, and returns whether it was unfinished.
    pub(super) fn cancel(&mut self, event: EventId, ended_at: Timestamp) -> bool {
        let Some(delivery) = self.dequeue(event) else { return false };
        let state = TerminalState::Failed(Reason::Cancelled);
        let attempt_count = delivery.state.attempts;
        self.insert_ended(event, EndedDelivery { state, ended_at, attempt_count });
        true
    }

    fn insert_ended(&mut self, event: EventId, delivery: EndedDelivery) {
        match delivery.state {
            TerminalState::Delivered => self.delivered.insert(event, delivery),
            TerminalState::Failed(_) => self.failed.insert(event, delivery),
        };
    }

    fn get_ended(&self, event: EventId) -> Option<&EndedDelivery> {
        self.delivered.get(&event).or_else(|| self.failed.get(&event))
    }

    pub(super) fn get_end_time(&self, event: EventId) -> Option<Timestamp> {
        self.get_ended(event).map(|delivery| delivery.ended_at)
    }

    /// Removes the ended delivery of `event`, but not its attempts.
    pub(super) fn remove_ended(&mut self, event: EventId) {
        self.delivered.remove(&event);
        self.failed.remove(&event);
    }

    pub(super) fn remove_attempts(&mut self, event: EventId) {
        for (_, id) in self.attempts_by_event.extract_if(get_attempt_range(event), |_| true) {
            for attempts in &mut self.attempts {
                attempts.remove(&id);
            }
        }
    }

    pub(super) fn erase_response_bodies(&mut self, event: EventId) {
        for (_, id) in self.attempts_by_event.range(get_attempt_range(event)) {
            for attempt in self.attempts.iter_mut().filter_map(|attempts| attempts.get_mut(id)) {
                if let Outcome::Answered(response) = &mut attempt.outcome {
                    response.body.clear();
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unfinished.is_empty() && self.delivered.is_empty() && self.failed.is_empty()
    }

    pub(super) fn count_unfinished(&self) -> u64 {
        self.unfinished.len() as u64
    }

    /// Panics if the range `events` is inverted.
    pub(super) fn count_deliveries(&self, events: Range<EventId>) -> DeliveryCounts {
        DeliveryCounts {
            unfinished: self.unfinished.range(events.clone()).count() as u64,
            delivered: self.delivered.range(events.clone()).count() as u64,
            failed: self.failed.range(events).count() as u64,
        }
    }

    /// Returns the earlier of the due times of the first delivery in each queue.
    pub(super) fn get_head_due_time(&self) -> Option<Timestamp> {
        self.queues.iter().filter_map(|queue| Some(queue.values().next()?.state.due)).min()
    }

    pub(super) fn get_delivery(&self, id: DeliveryId) -> Option<Delivery> {
        if let Some(QueuedDelivery { state, .. }) = self.get_queued(id.event) {
            return Some(Delivery {
                id,
                state: state.to_delivery_state(),
                attempts: state.attempts,
            });
        }
        let ended = self.get_ended(id.event)?;
        let state = ended.state.to_delivery_state(ended.ended_at);
        Some(Delivery { id, state, attempts: ended.attempt_count })
    }

    pub(super) fn list_deliveries(
        &self,
        endpoint: EndpointId,
        status: Option<DeliveryStatus>,
        seek: Seek<EventId>,
    ) -> Vec<Delivery> {
        let events = match status {
            Some(DeliveryStatus::Unfinished) => list_keys(&self.unfinished, seek),
            Some(DeliveryStatus::Delivered) => list_keys(&self.delivered, seek),
            Some(DeliveryStatus::Failed) => list_keys(&self.failed, seek),
            None => {
                let mut events = list_keys(&self.unfinished, seek);
                events.extend(list_keys(&self.delivered, seek));
                events.extend(list_keys(&self.failed, seek));
                merge_pages(seek, events, |event| *event)
            }
        };
        events
            .iter()
            .filter_map(|&event| self.get_delivery(DeliveryId { event, endpoint }))
            .collect()
    }

    /// Returns an unsorted superset of the page of attempts, of `event` or of all events.
    pub(super) fn find_attempts(
        &self,
        event: Option<EventId>,
        succeeded: Option<bool>,
        seek: Seek<AttemptId>,
    ) -> Vec<&Attempt> {
        let maps = match succeeded {
            Some(succeeded) => std::slice::from_ref(&self.attempts[usize::from(succeeded)]),
            None => &self.attempts,
        };
        let mut found = Vec::new();
        for attempts in maps {
            if let Some(event) = event {
                let ids = self.attempts_by_event.range(get_attempt_range(event)).map(|(_, id)| id);
                found.extend(ids.filter(|id| seek.contains(id)).filter_map(|id| attempts.get(id)));
            } else {
                found.extend(collect_page(seek, |ids| attempts.range(ids).map(|entry| entry.1)));
            }
        }
        found
    }
}

fn get_attempt_range(event: EventId) -> RangeInclusive<(EventId, AttemptId)> {
    (event, AttemptId(0))..=(event, AttemptId(u128::MAX))
}

fn list_keys<T>(map: &BTreeMap<EventId, T>, seek: Seek<EventId>) -> Vec<EventId> {
    collect_page(seek, |ids| map.range(ids).map(|(id, _)| *id))
}
