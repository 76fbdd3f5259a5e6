//! The tenant and the event types of operational webhooks.

use std::sync::LazyLock;

use hooks_dispatch::{Filter, InvalidInput, TenantConfig};

/// The uid of the tenant that owns the operational webhooks' endpoints. It is not an application.
pub const OPERATIONS_TENANT: &str = "hooks:operations";

pub(crate) const ATTEMPT_EXHAUSTED: &str = "message.attempt.exhausted";
pub(crate) const ENDPOINT_DISABLED: &str = "endpoint.disabled";

const EVENT_TYPES: [&str; 2] = [ATTEMPT_EXHAUSTED, ENDPOINT_DISABLED];

static EVENT_TYPE_RULE: LazyLock<String> = LazyLock::new(|| {
    format!("name only operational events that are sent: {}", EVENT_TYPES.join(", "))
});

/// Rejects a `filter` with an entry that no operational event matches, since its subscriber would
/// wait for an alert that is never sent.
pub(super) fn check_operational_filter(filter: &Filter) -> Result<(), InvalidInput> {
    if let Some(topic) = filter.topics.first() {
        let rule = "be null, since operational events have no channel";
        return Err(InvalidInput::from_text("topics", rule, topic));
    }
    for pattern in &filter.event_types {
        let entry = Filter { event_types: vec![pattern.clone()], ..Filter::default() };
        if !EVENT_TYPES.iter().any(|event_type| entry.matches(event_type, &filter.topics)) {
            return Err(InvalidInput::from_text("event type filter", &EVENT_TYPE_RULE, pattern));
        }
    }
    Ok(())
}

/// Rejects a `config` with the uid of the operations tenant.
pub(crate) fn check_tenant_uid(config: &TenantConfig) -> Result<(), InvalidInput> {
    if config.uid.as_deref() == Some(OPERATIONS_TENANT) {
        let rule = "not be the uid that is reserved for operational webhooks";
        return Err(InvalidInput::from_text("uid", rule, OPERATIONS_TENANT));
    }
    Ok(())
}
