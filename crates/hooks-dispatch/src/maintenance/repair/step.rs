//! One bounded step of a repair task: read a page, decide on each event, and write the changes.

use std::collections::BTreeMap;

use hooks_core::policy::repair::decide_action;
use hooks_core::policy::task::{
    add_to_total, advance_cursor, can_continue, get_remaining_range, get_uncounted_events,
};
use hooks_core::{
    Delivery, DeliveryId, DeliveryStatus, Endpoint, EventId, EventSummary, Id, RepairAction,
    RepairDecision, Task, TaskStatus, TenantId,
};
use hooks_store::Seek;

use super::filter::RepairFilter;
use crate::endpoint_reader::{EndpointLookup, Requester};
use crate::records::SUMMARIES_PER_READ;
use crate::{Dispatcher, Result};

/// The number of events in a step. On SQLite a step blocks all other writes.
const REPAIR_BATCH_SIZE: usize = 500;

/// The maximum number of event ids that one step lists in order to count them.
const COUNT_BATCH_SIZE: usize = 16_384;

/// Runs one step of `task`, and returns its new status.
pub(super) async fn run_step(
    dispatcher: &Dispatcher,
    tenant: TenantId,
    task: &mut Task,
) -> Result<TaskStatus> {
    // This read takes none of the tenant's turns, or the tasks of all tenants would wait for them.
    let ids = [(tenant, task.endpoint)];
    let read =
        dispatcher.shared.endpoint_reader.read_endpoints(Requester::Worker, &ids, |found, _| found);
    let endpoint = match read.await?.pop() {
        Some(EndpointLookup::Found(endpoint)) if can_continue(task, &endpoint) => endpoint,
        _ => return Ok(TaskStatus::EndpointLost),
    };
    count_next_events(dispatcher, &endpoint, task).await?;
    if get_uncounted_events(task).is_some() {
        return Ok(TaskStatus::Running);
    }
    let (events, deliveries) = read_page(dispatcher, &endpoint, task).await?;
    let now = dispatcher.now();
    let mut requeue = Vec::new();
    let mut cancel = Vec::new();
    let mut examined = &events[..];
    let mut filter = RepairFilter::compile(dispatcher, task, &endpoint).await?;
    'page: for ids in events.chunks(SUMMARIES_PER_READ) {
        for event in dispatcher.store().get_summaries(ids).await? {
            let decision = decide_action(task, &endpoint, &event, deliveries.get(&event.id), now);
            if let (RepairDecision::Requeue(_), Some(filter)) = (decision, &mut filter) {
                if filter.is_turn_over() {
                    examined = &events[..events.partition_point(|id| *id < event.id)];
                    break 'page;
                }
                if !filter.select_event(dispatcher, &event).await? {
                    continue;
                }
            }
            match decision {
                RepairDecision::Ignore => {}
                RepairDecision::Skip => task.counts.skipped += 1,
                RepairDecision::Requeue(_)
                    if may_be_single_target(dispatcher, task, &event).await? =>
                {
                    task.counts.skipped += 1;
                }
                RepairDecision::Requeue(entry) => requeue.push(entry),
                RepairDecision::Cancel => cancel.push(event.id),
            }
        }
    }
    let mut applied = Vec::new();
    if !requeue.is_empty() {
        applied = dispatcher.store().requeue(tenant, endpoint.id, &requeue).await?;
    } else if !cancel.is_empty() {
        applied = dispatcher.store().cancel(tenant, endpoint.id, &cancel, now).await?;
        let ids = cancel.iter().map(|&event| DeliveryId { event, endpoint: endpoint.id });
        dispatcher.shared.watchers.notify_ended(ids);
        // A delivery that was settled concurrently may still be unfinished, so the cursor stops
        // before it.
        if let Some((missed, _)) = cancel.iter().zip(&applied).find(|(_, applied)| !**applied) {
            examined = &events[..events.partition_point(|event| event < missed)];
        }
    }
    if applied.contains(&true) {
        dispatcher.notify_queue_change();
    }
    task.counts.changed += applied.into_iter().map(u64::from).sum::<u64>();
    advance_cursor(task, examined);
    let is_finished = events.len() < REPAIR_BATCH_SIZE && examined.len() == events.len();
    Ok(if is_finished { TaskStatus::Finished } else { TaskStatus::Running })
}

/// Whether `task` must skip `event` because it may be a test, or meant for another endpoint alone.
/// Version 0.1 stored no routing record, so any of its events with one delivery may be.
async fn may_be_single_target(
    dispatcher: &Dispatcher,
    task: &Task,
    event: &EventSummary,
) -> Result<bool> {
    let repair = &task.repair;
    if repair.action != RepairAction::SendMissed || repair.even_if_sent || event.routing.is_some() {
        return Ok(false);
    }
    Ok(dispatcher.store().list_event_deliveries(event.id, Seek::oldest(2)).await?.len() == 1)
}

/// Adds a batch to the total of `task`, unless counting is complete.
async fn count_next_events(
    dispatcher: &Dispatcher,
    endpoint: &Endpoint,
    task: &mut Task,
) -> Result<()> {
    let Some(events) = get_uncounted_events(task) else { return Ok(()) };
    let store = dispatcher.store();
    if task.repair.action == RepairAction::SendMissed {
        let seek = Seek {
            after: events.start.below(),
            ..Seek::oldest(COUNT_BATCH_SIZE).before(events.end)
        };
        let ids = store.list_event_ids(endpoint.tenant, seek).await?;
        add_to_total(
            task,
            ids.len() as u64,
            ids.get(COUNT_BATCH_SIZE - 1).and_then(|id| id.above()),
        );
    } else {
        let counts = store.count_deliveries(endpoint.id, events).await?;
        add_to_total(task, counts.get(get_status_filter(task.repair.action)), None);
    }
    Ok(())
}

/// Returns the status of the deliveries that `action` reads, or `None` for all.
fn get_status_filter(action: RepairAction) -> Option<DeliveryStatus> {
    match action {
        RepairAction::Replay(status) => status,
        RepairAction::Cancel => Some(DeliveryStatus::Unfinished),
        RepairAction::SendMissed => None,
    }
}

/// Returns the next events for `task` to examine, and their deliveries to `endpoint`.
async fn read_page(
    dispatcher: &Dispatcher,
    endpoint: &Endpoint,
    task: &Task,
) -> Result<(Vec<EventId>, BTreeMap<EventId, Delivery>)> {
    let store = dispatcher.store();
    let (after, before) = get_remaining_range(task);
    let seek = Seek { after, ..Seek::oldest(REPAIR_BATCH_SIZE).before(before) };
    let status = get_status_filter(task.repair.action);
    let deliveries = store.list_endpoint_deliveries(endpoint.id, status, seek).await?;
    // An endpoint has at most one delivery for each event, so `deliveries` covers `events`.
    let events = match task.repair.action {
        RepairAction::SendMissed => store.list_event_ids(endpoint.tenant, seek).await?,
        _ => deliveries.iter().map(|delivery| delivery.id.event).collect(),
    };
    Ok((events, deliveries.into_iter().map(|delivery| (delivery.id.event, delivery)).collect()))
}
