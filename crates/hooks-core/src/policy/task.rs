//! The cursor of a repair [`Task`].
//!
//! A task makes two passes over its range of events, oldest first: the first counts the work, so
//! that progress is exact, and the second applies the repair.

use std::ops::Range;

use crate::model::task::TaskTotal;
use crate::{
    Endpoint, EndpointId, EndpointStatus, EventId, Id, Repair, RepairAction, Task, TaskCounts,
    TaskId, TaskStatus, Timestamp,
};

/// Creates a running task. It excludes `next_event` and the events that are published later, so
/// that it finishes however fast they come. `newest_event` is the tenant's highest stored id, which
/// is above `next_event` if the clock was ahead.
pub fn create_task(
    id: TaskId,
    endpoint: EndpointId,
    repair: Repair,
    next_event: EventId,
    newest_event: Option<EventId>,
    now: Timestamp,
) -> Task {
    let end = newest_event.and_then(Id::above).unwrap_or_default().max(next_event);
    Task {
        id,
        endpoint,
        created_at: now,
        updated_at: now,
        status: TaskStatus::Running,
        counts: TaskCounts::default(),
        span: None,
        total: TaskTotal::default(),
        before: repair.until.map_or(end, EventId::first_at).min(end),
        next_event: Some(next_event),
        repair,
    }
}

/// Returns whether `task` can continue. A disabled endpoint holds what is queued for it, but an
/// unavailable endpoint would dead-letter it again.
pub fn can_continue(task: &Task, endpoint: &Endpoint) -> bool {
    task.repair.action == RepairAction::Cancel
        || !matches!(endpoint.status(), EndpointStatus::Unavailable { .. })
}

/// Returns the events that the first pass has not counted, or `None` if that pass is complete.
pub fn get_uncounted_events(task: &Task) -> Option<Range<EventId>> {
    let TaskTotal::Counting { resume, .. } = task.total else { return None };
    let (after, before) = get_remaining_range(task);
    let first = after.map_or(EventId(0), |after| EventId(after.0.saturating_add(1)));
    Some(first.max(resume)..before)
}

/// Adds `added` to the total. `resume` is the first uncounted event; `None` ends the first pass.
pub fn add_to_total(task: &mut Task, added: u64, resume: Option<EventId>) {
    let TaskTotal::Counting { count, .. } = task.total else { return };
    task.total = match resume {
        Some(resume) => TaskTotal::Counting { count: count + added, resume },
        None => TaskTotal::Counted(task.counts.examined + count + added),
    };
}

/// Returns the exclusive bounds of the events that the second pass has not examined.
pub fn get_remaining_range(task: &Task) -> (Option<EventId>, EventId) {
    let after = match task.span {
        Some((_, last)) => Some(last),
        None => task.repair.since.and_then(|since| EventId::first_at(since).below()),
    };
    (after, task.before)
}

/// Moves the cursor of the second pass past `events`, which must be in ascending order.
pub fn advance_cursor(task: &mut Task, events: &[EventId]) {
    task.counts.examined += events.len() as u64;
    if let (Some(&first), Some(&last)) = (events.first(), events.last()) {
        task.span = Some((task.span.map_or(first, |(first, _)| first), last));
    }
}
