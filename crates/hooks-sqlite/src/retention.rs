//! Pruning and erasure. Freed pages stay in the file, and later writes reuse them.

use std::collections::BTreeSet;

use hooks_core::{DeliveryId, DeliveryStatus, EndpointId, EventId, TenantId, Timestamp};
use hooks_store::{PruneResult, PruneStep};
use rusqlite::{Connection, Result, Row};

use crate::connection::statements::{CachedSql, to_i64};
use crate::payload_rows::EVENTS;
use crate::queue::count_changes::CountChanges;
use crate::queue::repair::cancel_deliveries;
use crate::queue::staged::flush_staged_deliveries;
use crate::rows::{self, IndexKind, encode_id};

const SELECT_EVENT: &str =
    "select sequence_number, id, tenant, created_at, endpoints, length(payload) from hooks_events";

/// The first `?3` events of tenant `?4` with ids from `?1` up to `?2`.
const SELECT_TENANT_EVENTS: &str = "
    select id, sequence_number from hooks_history_index
    where kind = 0 and owner = ?4 and id >= ?1 and id < ?2
    union all
    select id, sequence_number from hooks_unindexed_history
    where kind = 0 and owner = ?4 and id >= ?1 and id < ?2
    order by id limit ?3";

// Without `indexed by`, SQLite may scan the endpoint's queues.
const SELECT_PENDING: &str = "
    select 1 from hooks_pending indexed by hooks_pending_by_event where endpoint = ? and event = ?";
const DELETE_PENDING: &str = "
    delete from hooks_pending indexed by hooks_pending_by_event where endpoint = ? and event = ?";

const SELECT_OUTCOMES: &str = "
    select sequence_number, endpoint, terminal_state, ended_at, attempt, succeeded
    from hooks_outcomes where event = ?";

struct EventRow {
    sequence_number: i64,
    id: EventId,
    tenant: TenantId,
    created_at: Timestamp,
    endpoints: Vec<EndpointId>,
    payload_bytes: u32,
}

fn decode_event_row(row: &Row<'_>) -> Result<EventRow> {
    Ok(EventRow {
        sequence_number: row.get(0)?,
        id: rows::get_event_id(row, 1)?,
        tenant: TenantId(row.get(2)?),
        created_at: rows::get_time(row, 3)?,
        endpoints: rows::get_endpoint_ids(row, 4)?.collect(),
        payload_bytes: row.get(5)?,
    })
}

struct OutcomeRow {
    sequence_number: i64,
    endpoint: EndpointId,
    terminal_state: Option<i16>,
    ended_at: Option<Timestamp>,
    attempt: Option<[u8; 16]>,
    succeeded: Option<bool>,
}

fn decode_outcome_row(row: &Row<'_>) -> Result<OutcomeRow> {
    Ok(OutcomeRow {
        sequence_number: row.get(0)?,
        endpoint: EndpointId(row.get(1)?),
        terminal_state: row.get(2)?,
        ended_at: rows::get_optional_time(row, 3)?,
        attempt: row.get(4)?,
        succeeded: row.get(5)?,
    })
}

pub(crate) fn prune_events(db: &Connection, step: PruneStep) -> Result<PruneResult> {
    if step.abandon_unfinished {
        flush_staged_deliveries(db)?;
    }
    let (events, resume) = scan_events(db, step)?;
    let mut result = PruneResult { resume, ..PruneResult::default() };
    let mut select_pending = db.prepare_cached(SELECT_PENDING)?;
    let mut select_staged =
        db.prepare_cached("select 1 from hooks_staged_deliveries where sequence_number = ?")?;
    let mut removal = Removal::default();
    for event in events {
        let id = encode_id(event.id.0);
        let mut is_unfinished = select_staged.exists([event.sequence_number])?;
        for &endpoint in &event.endpoints {
            if !step.abandon_unfinished {
                is_unfinished = is_unfinished || select_pending.exists((endpoint.0, id))?;
            } else if db.execute_cached(DELETE_PENDING, (endpoint.0, id))? > 0 {
                let delivery = DeliveryId { event: event.id, endpoint };
                removal.counts.remove(delivery, DeliveryStatus::Unfinished);
            }
        }
        if is_unfinished {
            result.record_event(None, step.ended_by);
            continue;
        }
        let outcomes = db.query_all(SELECT_OUTCOMES, [id], decode_outcome_row)?;
        let end_times = outcomes.iter().filter_map(|outcome| outcome.ended_at);
        if result.record_event(Some(end_times.fold(event.created_at, Ord::max)), step.ended_by) {
            removal.add_event(&event, &outcomes);
        }
    }
    removal.apply(db)?;
    Ok(result)
}

/// The rows that one step of pruning deletes.
#[derive(Default)]
struct Removal {
    events: BTreeSet<i64>,
    outcomes: Vec<i64>,
    /// Primary keys of `hooks_history_index`.
    index_entries: Vec<(IndexKind, i64, [u8; 16])>,
    counts: CountChanges,
}

impl Removal {
    fn add_event(&mut self, event: &EventRow, outcomes: &[OutcomeRow]) {
        let id = encode_id(event.id.0);
        self.events.insert(event.sequence_number);
        self.index_entries.push((IndexKind::Events, event.tenant.0, id));
        for outcome @ &OutcomeRow { endpoint, .. } in outcomes {
            self.outcomes.push(outcome.sequence_number);
            if let Some(terminal_state) = outcome.terminal_state {
                let (kind, status) = match terminal_state {
                    0 => (IndexKind::Delivered, DeliveryStatus::Delivered),
                    _ => (IndexKind::Failed, DeliveryStatus::Failed),
                };
                self.index_entries.push((kind, endpoint.0, id));
                self.counts.remove(DeliveryId { event: event.id, endpoint }, status);
            }
            if let Some(attempt) = outcome.attempt {
                let kind = match outcome.succeeded {
                    Some(true) => IndexKind::SuccessfulAttempts,
                    _ => IndexKind::FailedAttempts,
                };
                self.index_entries.push((kind, endpoint.0, attempt));
            }
        }
    }

    fn apply(mut self, db: &Connection) -> Result<()> {
        for table in ["hooks_routings", "hooks_ordering_keys"] {
            let mut delete =
                db.prepare_cached(&format!("delete from {table} where sequence_number = ?"))?;
            for sequence_number in &self.events {
                delete.execute([sequence_number])?;
            }
        }
        let mut delete =
            db.prepare_cached("delete from hooks_outcomes where sequence_number = ?")?;
        for sequence_number in self.outcomes {
            delete.execute([sequence_number])?;
        }
        EVENTS.delete_rows(db, &self.events)?;
        // Sorted by primary key, so that each page is modified once.
        self.index_entries.sort_unstable();
        let sql = "delete from hooks_history_index where kind = ? and owner = ? and id = ?";
        let mut delete = db.prepare_cached(sql)?;
        for (kind, owner, id) in self.index_entries {
            delete.execute((kind as u8, owner, id))?;
        }
        self.counts.save(db)
    }
}

/// Returns the events within the range and budget of `step`, and [`PruneResult::resume`].
fn scan_events(db: &Connection, step: PruneStep) -> Result<(Vec<EventRow>, Option<EventId>)> {
    let from = encode_id(step.from.0);
    let before = encode_id(step.before.0);
    let condition = match step.tenant {
        None => "id >= ? and id < ?",
        Some(_) => {
            &format!("sequence_number in (select sequence_number from ({SELECT_TENANT_EVENTS}))")
        }
    };
    let mut select = db.prepare_cached(&format!("{SELECT_EVENT} where {condition} order by id"))?;
    let mut event_rows = match step.tenant {
        None => select.query((from, before))?,
        // Each event costs at least 1, so the budget also bounds their number.
        Some(tenant) => select.query((from, before, to_i64(step.budget.max(1)), tenant.0))?,
    };
    let mut events = Vec::new();
    let mut total_cost = 0;
    while let Some(row) = event_rows.next()? {
        let event = decode_event_row(row)?;
        total_cost += PruneStep::compute_cost(event.endpoints.len(), event.payload_bytes as usize);
        let next_id = EventId(event.id.0 + 1);
        events.push(event);
        if total_cost >= step.budget {
            return Ok((events, Some(next_id)));
        }
    }
    Ok((events, None))
}

pub(crate) fn erase_payload(
    db: &Connection,
    tenant: TenantId,
    event: EventId,
    now: Timestamp,
) -> Result<bool> {
    let select = format!("{SELECT_EVENT} where id = ? and tenant = ?");
    let row = db.query_first(&select, (encode_id(event.0), tenant.0), decode_event_row)?;
    let Some(EventRow { sequence_number, endpoints, .. }) = row else { return Ok(false) };
    let sql = "
        update hooks_events set payload = x'', erased_at = ?
        where sequence_number = ? and erased_at is null";
    let update = || db.execute_cached(sql, (now.as_micros(), sequence_number));
    EVENTS.update_row(db, sequence_number, update)?;
    let sql = "update hooks_outcomes set body = x'' where event = ? and code >= 100";
    db.execute_cached(sql, [encode_id(event.0)])?;
    let deliveries = endpoints.into_iter().map(|endpoint| DeliveryId { event, endpoint });
    cancel_deliveries(db, deliveries, true, now)?;
    Ok(true)
}
