//! The operational events, in Svix's payload formats.

use std::collections::BTreeMap;

use hooks_dispatch::Error::{UnknownEndpoint, UnknownEvent, UnknownTenant, Unreadable};
use hooks_dispatch::{
    AttemptScope, Delivery, Dispatcher, EndpointId, Event, Reason, Result, Seek, Tenant, TenantId,
};
use serde_json::{Value, json};

use crate::service::operational::{ATTEMPT_EXHAUSTED, ENDPOINT_DISABLED};
use crate::wire::{Time, get_status_code};

/// Builds the operational events for `failures`.
pub(super) async fn build_events(
    dispatcher: &Dispatcher,
    failures: &[(TenantId, Delivery)],
) -> Result<Vec<Event>> {
    let mut by_endpoint = BTreeMap::<_, Vec<_>>::new();
    for (tenant, delivery) in failures.iter().rev() {
        by_endpoint.entry((*tenant, delivery.id.endpoint)).or_default().push(delivery);
    }
    let mut events = Vec::new();
    for ((tenant, endpoint), deliveries) in by_endpoint {
        let dispatcher = dispatcher.tenant(tenant);
        let Some(tenant) = ignore_missing(dispatcher.get_tenant().await)? else { continue };
        for delivery in deliveries {
            events.extend(
                ignore_missing(build_exhausted_event(&dispatcher, &tenant, delivery).await)?
                    .flatten(),
            );
        }
        events.extend(
            ignore_missing(build_disabled_event(&dispatcher, &tenant, endpoint).await)?.flatten(),
        );
    }
    Ok(events)
}

/// Maps a deleted or unreadable record to `None`, so that it does not block the other events.
fn ignore_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(UnknownTenant(_) | UnknownEndpoint(_) | UnknownEvent(_) | Unreadable(_)) => Ok(None),
        other => other.map(Some),
    }
}

async fn build_exhausted_event(
    dispatcher: &Dispatcher,
    tenant: &Tenant,
    delivery: &Delivery,
) -> Result<Option<Event>> {
    let Delivery { id, state, .. } = delivery;
    let Some(reason) = state.reason() else { return Ok(None) };
    let Some(ended_at) = state.ended_at() else { return Ok(None) };
    // The first two were requested by a user. The third is reported once for the whole endpoint.
    if reason.is_cancellation()
        || matches!(reason, Reason::EndpointRemoved | Reason::EndpointUnavailable)
    {
        return Ok(None);
    }
    let last_attempt =
        dispatcher.attempts_in(AttemptScope::Delivery(*id), None, Seek::newest(1)).await?.pop();
    let data = json!({
        "appId": tenant.id.to_string(),
        "appUid": tenant.config.uid,
        "msgId": id.event.to_string(),
        "msgEventId": dispatcher.event_summary(id.event).await?.uid,
        "endpointId": id.endpoint.to_string(),
        "lastAttempt": last_attempt.map(|attempt| json!({
            "id": attempt.id.to_string(),
            "responseStatusCode": get_status_code(&attempt),
            "timestamp": Time(attempt.id.time()),
        })),
        "reason": reason.to_string(),
    });
    Ok(Some(build_event(ATTEMPT_EXHAUSTED, &format!("{id} {ended_at}"), data)))
}

async fn build_disabled_event(
    dispatcher: &Dispatcher,
    tenant: &Tenant,
    id: EndpointId,
) -> Result<Option<Event>> {
    let endpoint = dispatcher.endpoint(id).await?;
    let Some(unavailable) = endpoint.health.unavailable else { return Ok(None) };
    let data = json!({
        "appId": tenant.id.to_string(),
        "appUid": tenant.config.uid,
        "endpointId": id.to_string(),
        "endpointUid": endpoint.config.uid,
        "failSince": Time(endpoint.health.run.map_or(unavailable.since, |run| run.since)),
        "trigger": "automatic",
        "reason": unavailable.reason,
    });
    Ok(Some(build_event(ENDPOINT_DISABLED, &format!("{id} {}", unavailable.since), data)))
}

fn build_event(event_type: &str, idempotency_key: &str, data: Value) -> Event {
    Event::new(event_type, json!({"type": event_type, "data": data}).to_string())
        .idempotency_key(idempotency_key)
}
