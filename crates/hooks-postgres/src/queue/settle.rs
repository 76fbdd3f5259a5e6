//! The arguments of `hooks.settle`.

use hooks_core::queue::{HealthUpdate, Session, Settlement, Transition};
use hooks_core::{Attempt, DeliveryStats};
use hooks_store::columns::{OutcomeColumns, to_json};

use crate::sql::SqlCall;

pub(super) fn build_settle_call<'a>(
    session: Session,
    settlements: &'a [Settlement],
    healths: &[HealthUpdate],
) -> SqlCall<'a> {
    let expected = || settlements.iter().map(|settlement| &settlement.expected);
    let activity = settlements.iter().map(DeliveryStats::from_settlement);
    let call = SqlCall::new("hooks.settle")
        .bind("_worker", session.worker)
        .bind("_epoch", i64::from(session.epoch))
        .bind_array("_endpoints", settlements.iter().map(|settlement| settlement.endpoint))
        .bind_array("_events", expected().map(|old| old.key.event))
        .bind_array("_expected_queues", expected().map(|old| old.queue as i16))
        .bind_array("_expected_positions", expected().map(|old| old.key.position))
        .bind_array("_expected_attempts", expected().map(|old| old.state.attempts))
        .bind_sparse("_minutes", activity.map(|entry| entry.map(|(minute, _)| minute)));
    let call = bind_transitions(call, settlements);
    let call = bind_attempts(call, settlements);
    bind_healths(call, healths)
}

fn bind_transitions<'a>(call: SqlCall<'a>, settlements: &[Settlement]) -> SqlCall<'a> {
    let finishes = || {
        settlements.iter().map(|settlement| match settlement.transition {
            Transition::Finish(terminal_state, ended_at) => Some((terminal_state, ended_at)),
            _ => None,
        })
    };
    let attempt_counts = settlements.iter().map(|settlement| match settlement.get_next_entry() {
        Some(entry) => entry.state.attempts,
        None => settlement.attempt_count(),
    });
    let entries = || settlements.iter().map(Settlement::get_next_entry);
    let blocked_keys = settlements.iter().map(|settlement| {
        settlement.changes_blocked_queue().then_some(settlement.expected.ordering_key.0)
    });
    let ordering_keys = settlements.iter().map(|settlement| {
        settlement.get_next_entry().and(settlement.expected.ordering_key.to_column())
    });
    let states = || entries().map(|entry| Some(entry?.state));
    call.bind_array("_attempts", attempt_counts)
        .bind_sparse("_terminal_states", finishes().map(|end| end.map(|(state, _)| state.code())))
        .bind_sparse("_ended_at", finishes().map(|end| end.map(|(_, ended_at)| ended_at)))
        .bind_sparse("_blocked_keys", blocked_keys)
        .bind_sparse("_ordering_keys", ordering_keys)
        .bind_sparse("_queues", entries().map(|next| Some(next?.queue as i16)))
        .bind_sparse("_positions", entries().map(|next| next?.position))
        .bind_sparse("_due_at", states().map(|state| Some(state?.due)))
        .bind_sparse("_first_attempt_at", states().map(|state| state?.first_attempt_at))
        .bind_sparse("_waiting_since", states().map(|state| state?.waiting_since))
        .bind_sparse("_manual", states().map(|state| Some(state?.manual)))
        .bind_sparse("_unbatched", states().map(|state| Some(state?.unbatched)))
        .bind_sparse("_send_intents", states().map(|state| Some(state?.send_intent)))
}

fn bind_attempts<'a>(call: SqlCall<'a>, settlements: &'a [Settlement]) -> SqlCall<'a> {
    let attempts = || settlements.iter().map(|settlement| settlement.attempt.as_ref());
    let outcomes = || attempts().map(|attempt| Some(OutcomeColumns::from(&attempt?.outcome)));
    let to_micros = |attempt: &Attempt| attempt.duration.as_micros().try_into().unwrap_or(i64::MAX);
    let bodies = outcomes().map(|outcome| Some(outcome?.body).filter(|body| !body.is_empty()));
    call.bind_sparse("_attempt_ids", attempts().map(|attempt| Some(attempt?.id)))
        .bind_sparse("_attempted_at", attempts().map(|attempt| Some(attempt?.at)))
        .bind_sparse("_durations", attempts().map(|attempt| attempt.map(to_micros)))
        .bind_sparse("_outcomes", outcomes().map(|outcome| Some(outcome?.code)))
        .bind_sparse("_succeeded", attempts().map(|attempt| Some(attempt?.outcome.is_success())))
        .bind_sparse("_attempt_manual", attempts().map(|attempt| Some(attempt?.manual)))
        .bind_sparse("_url_versions", attempts().map(|attempt| attempt?.url_version))
        .bind_sparse("_retry_after", outcomes().map(|outcome| outcome?.retry_after))
        .bind_sparse("_locations", outcomes().map(|outcome| outcome?.location))
        .bind_sparse("_bodies", bodies)
}

fn bind_healths<'a>(call: SqlCall<'a>, updates: &[HealthUpdate]) -> SqlCall<'a> {
    let healths = || updates.iter().map(|update| &update.health);
    call.bind_array("_health_endpoints", updates.iter().map(|update| update.endpoint))
        .bind_array("_health_tenants", updates.iter().map(|update| update.tenant))
        .bind_array("_healths", healths().map(to_json))
        .bind_array("_failures", healths().map(|health| i64::from(health.consecutive_failures())))
        .bind_array("_unavailable", healths().map(|health| health.unavailable.is_some()))
}
