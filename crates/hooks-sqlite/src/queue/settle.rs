//! Applying settlements, and saving the health of endpoints.

use std::collections::BTreeSet;
use std::mem;

use hooks_core::queue::{HealthUpdate, QueueKind, QueuedDelivery, Settlement, Transition};
use hooks_core::{DeliveryStats, DeliveryStatus, EndpointId, Timestamp, WorkerId};
use hooks_store::columns::{OutcomeColumns, to_json};
use rusqlite::{CachedStatement, Connection, Result};

use super::blocked::{demote_head, promote_head};
use super::count_changes::CountChanges;
use super::counters::Counters;
use super::pending::{NewDelivery, insert_deliveries};
use super::staged::take_staged;
use crate::catalog::increase_revision;
use crate::connection::statements::{CachedSql, to_i64};
use crate::rows::encode_id;

const DELETE_DELIVERY: &str = "
    delete from hooks_pending
    where endpoint = ? and scheduled = ? and position = ? and event = ? and attempts = ?";

const UPDATE_DELIVERY: &str = "
    update hooks_pending set
        scheduled = ?, position = ?, attempts = ?, first_attempt_at = ?, due = ?, manual = ?,
        unbatched = ?, send_intent = ?, waiting_since = ?, blocked_position = ?, ordering_key = ?
    where endpoint = ? and scheduled = ? and position = ? and event = ? and attempts = ?";

const INSERT_OUTCOME: &str = "
    insert into hooks_outcomes (
        sequence_number, event, endpoint, attempts, terminal_state, ended_at, attempt, attempted_at,
        duration, manual, succeeded, code, retry_after, location, body, url_version)
    values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// Endpoint 0 is the total. A removed endpoint gets no row.
const ADD_ACTIVITY: &str = "
    insert into hooks_activity (period, start, endpoint, delivered, failed, failed_attempts, tenant)
    select ?1, ?2, ?3, ?4, ?5, ?6, (select tenant from hooks_endpoints where id = ?3) as owner
    where ?3 = 0 or owner is not null
    on conflict do update set
        delivered = delivered + ?4, failed = failed + ?5, failed_attempts = failed_attempts + ?6";

/// Implements [`Queue::settle`](hooks_store::Queue::settle) for a valid session of `worker`.
pub(super) fn apply_settlements(
    db: &Connection,
    worker: WorkerId,
    settlements: &[Settlement],
    healths: &[HealthUpdate],
) -> Result<Vec<bool>> {
    let endpoints = settlements.iter().map(|settlement| settlement.endpoint);
    let endpoints = endpoints.chain(healths.iter().map(|update| update.endpoint));
    let leased = filter_leased(db, worker, endpoints.collect())?;
    for update in healths.iter().filter(|update| leased.contains(&update.endpoint)) {
        save_health(db, update)?;
    }
    let mut settler = Settler {
        db,
        counters: Counters::load(db)?,
        delete_delivery: db.prepare_cached(DELETE_DELIVERY)?,
        insert_outcome: db.prepare_cached(INSERT_OUTCOME)?,
    };
    let ends_staged = settler.end_staged_deliveries(settlements, &leased)?;
    let changing = settlements.iter().filter(|it| it.changes_blocked_queue());
    let blocked_queues: BTreeSet<_> = changing
        .filter(|settlement| leased.contains(&settlement.endpoint))
        .map(|settlement| (settlement.endpoint, settlement.expected.ordering_key))
        .collect();
    for &(endpoint, ordering_key) in &blocked_queues {
        demote_head(db, endpoint, ordering_key)?;
    }
    let mut counts = CountChanges::default();
    let mut applied = Vec::with_capacity(settlements.len());
    for (settlement, was_staged) in settlements.iter().zip(ends_staged) {
        let applies = was_staged
            || leased.contains(&settlement.endpoint) && settler.apply_transition(settlement)?;
        applied.push(applies);
        if !applies {
            continue;
        }
        settler.record_outcome(settlement)?;
        if let Transition::Finish(state, ended_at) = settlement.transition {
            counts.add(settlement.delivery_id(), state.to_delivery_state(ended_at).status());
            if !was_staged {
                counts.remove(settlement.delivery_id(), DeliveryStatus::Unfinished);
            }
        }
    }
    for (endpoint, ordering_key) in blocked_queues {
        promote_head(db, endpoint, ordering_key)?;
    }
    settler.counters.save(db)?;
    counts.save(db)?;
    let results = settlements.iter().zip(&applied);
    add_activity(db, results.filter(|(_, applied)| **applied).map(|result| result.0))?;
    Ok(applied)
}

/// Returns those of `endpoints` that `worker` owns.
fn filter_leased(
    db: &Connection,
    worker: WorkerId,
    endpoints: BTreeSet<EndpointId>,
) -> Result<BTreeSet<EndpointId>> {
    let mut select =
        db.prepare_cached("select 1 from hooks_queues where endpoint = ? and lease_owner = ?")?;
    let mut leased = BTreeSet::new();
    for endpoint in endpoints {
        if select.exists((endpoint.0, encode_id(worker.0)))? {
            leased.insert(endpoint);
        }
    }
    Ok(leased)
}

fn save_health(db: &Connection, update: &HealthUpdate) -> Result<()> {
    let HealthUpdate { endpoint, tenant, health } = update;
    let sql = "
        update hooks_endpoints set health = cast(? as blob), failures = ?
        where id = ? and tenant = ?";
    let params = (to_json(health), health.consecutive_failures(), endpoint.0, tenant.0);
    if db.execute_cached(sql, params)? > 0 && health.unavailable.is_some() {
        let sql = "update hooks_endpoints set revision = ? where id = ?";
        db.execute_cached(sql, (increase_revision(db, *tenant)?, endpoint.0))?;
    }
    Ok(())
}

fn add_activity<'a>(db: &Connection, applied: impl Iterator<Item = &'a Settlement>) -> Result<()> {
    let mut add = db.prepare_cached(ADD_ACTIVITY)?;
    for (key, stats) in DeliveryStats::sum_settlements(applied) {
        add.execute([
            key.period as i64,
            key.start.as_micros(),
            key.endpoint.unwrap_or_default().0,
            stats.delivered.cast_signed(),
            stats.failed.cast_signed(),
            stats.failed_attempts.cast_signed(),
        ])?;
    }
    Ok(())
}

/// Keeps the statements that run for every delivery, which saves a cache lookup for each.
struct Settler<'db> {
    db: &'db Connection,
    counters: Counters,
    delete_delivery: CachedStatement<'db>,
    insert_outcome: CachedStatement<'db>,
}

impl Settler<'_> {
    /// Removes the staged deliveries that `settlements` end, and returns for each settlement
    /// whether it ended one.
    ///
    /// The other staged deliveries up to the highest settled position move to `hooks_pending`. If a
    /// delivery is requeued, all of them move, because its new position is above theirs.
    fn end_staged_deliveries(
        &mut self,
        settlements: &[Settlement],
        leased: &BTreeSet<EndpointId>,
    ) -> Result<Vec<bool>> {
        let mut last_position = 0;
        for Settlement { expected, transition, .. } in settlements {
            if matches!(transition, Transition::Requeue(_)) {
                last_position = i64::MAX;
            } else if expected.queue == QueueKind::Ready {
                last_position = last_position.max(expected.key.position);
            }
        }
        let staged = take_staged(self.db, &mut self.counters, last_position)?;
        let mut remains = vec![true; staged.len()];
        let get_key = |delivery: &NewDelivery| (delivery.endpoint, delivery.queued.key);
        let end_delivery = |Settlement { endpoint, expected, transition, .. }: &Settlement| {
            matches!(transition, Transition::Finish(..))
                && expected.queue == QueueKind::Ready
                && expected.state.attempts == 0
                && leased.contains(endpoint)
                && staged
                    .binary_search_by_key(&(*endpoint, expected.key), get_key)
                    .is_ok_and(|index| mem::take(&mut remains[index]))
        };
        let ended = settlements.iter().map(end_delivery).collect();
        let remaining = staged.into_iter().zip(remains).filter(|(_, remains)| *remains);
        insert_deliveries(self.db, remaining.map(|(delivery, _)| delivery))?;
        Ok(ended)
    }

    /// Updates or deletes the row in `hooks_pending`. Returns whether it was in the expected state.
    /// A blocked row must not be a head, so that its `scheduled` is its [`QueueKind`].
    fn apply_transition(&mut self, settlement: &Settlement) -> Result<bool> {
        let QueuedDelivery { queue, key, state: expected, ordering_key, .. } = settlement.expected;
        let endpoint = settlement.endpoint.0;
        let event = encode_id(key.event.0);
        let Some(next) = settlement.get_next_entry() else {
            let params = (endpoint, queue as u8, key.position, event, expected.attempts);
            return Ok(self.delete_delivery.execute(params)? > 0);
        };
        let position = next.position.unwrap_or_else(|| self.counters.next_sequence_number());
        let state = next.state;
        let (blocked_position, ordering_key) = match next.queue {
            QueueKind::Blocked => (Some(position), Some(ordering_key.0)),
            _ => (None, ordering_key.to_column()),
        };
        let params = rusqlite::params![
            next.queue as u8,
            position,
            state.attempts,
            state.first_attempt_at.map(Timestamp::as_micros),
            state.due.as_micros(),
            state.manual,
            state.unbatched,
            state.send_intent,
            state.waiting_since.map(Timestamp::as_micros),
            blocked_position,
            ordering_key,
            endpoint,
            queue as u8,
            key.position,
            event,
            expected.attempts,
        ];
        Ok(self.db.execute_cached(UPDATE_DELIVERY, params)? > 0)
    }

    /// Inserts a row into `hooks_outcomes` if `settlement` has an attempt or ends its delivery.
    fn record_outcome(&mut self, settlement: &Settlement) -> Result<()> {
        let attempt = settlement.attempt.as_ref();
        let (terminal_state, ended_at) = match settlement.transition {
            Transition::Finish(state, ended_at) => (Some(state.code()), Some(ended_at.as_micros())),
            _ if attempt.is_some() => (None, None),
            _ => return Ok(()),
        };
        let outcome = attempt.map(|attempt| OutcomeColumns::from(&attempt.outcome));
        self.insert_outcome.execute((
            self.counters.next_sequence_number(),
            encode_id(settlement.expected.key.event.0),
            settlement.endpoint.0,
            settlement.attempt_count(),
            terminal_state,
            ended_at,
            attempt.map(|attempt| encode_id(attempt.id.0)),
            attempt.map(|attempt| attempt.at.as_micros()),
            attempt.map(|attempt| to_i64(attempt.duration.as_micros())),
            attempt.map(|attempt| attempt.manual),
            attempt.map(|attempt| attempt.outcome.is_success()),
            outcome.map(|outcome| outcome.code),
            outcome.and_then(|outcome| outcome.retry_after),
            outcome.and_then(|outcome| outcome.location),
            outcome.map(|outcome| outcome.body),
            attempt.and_then(|attempt| attempt.url_version),
        ))?;
        Ok(())
    }
}
