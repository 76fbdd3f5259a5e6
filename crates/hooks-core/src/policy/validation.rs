//! Validation of the settings that an application passes to the dispatcher.

use super::authentication::check_authentication;
use crate::model::text::{check_event_type, check_topic, check_uid};
use crate::{
    EndpointConfig, EndpointId, Filter, InvalidInput, Jitter, Metadata, Policy, Repair, Schedule,
    Secret, TenantConfig, TenantId,
};

/// Checks the uid, label and metadata of `config`.
pub fn check_tenant_config(config: &TenantConfig) -> Result<(), InvalidInput> {
    check_uid::<TenantId>(config.uid.as_deref())?;
    check_annotations(&config.label, &config.metadata)
}

pub(crate) fn check_endpoint_config(config: &EndpointConfig) -> Result<(), InvalidInput> {
    check_uid::<EndpointId>(config.uid.as_deref())?;
    check_annotations(&config.label, &config.metadata)?;
    check_filter(&config.filter)?;
    if let Some(size_bytes @ 4097..) = config.payload_filter.as_ref().map(String::len) {
        return Err(InvalidInput::from_size("payload filter", "be at most 4096 bytes", size_bytes));
    }
    if !(1..=4096).contains(&config.max_in_flight) {
        return Err(InvalidInput::from_value(
            "max_in_flight",
            "be 1 to 4096",
            config.max_in_flight,
        ));
    }
    if config.rate_limit.is_some_and(|rate| rate.requests == 0) {
        return Err(InvalidInput::from_value("rate limit", "allow at least one request", 0));
    }
    if let Some(transformation) = &config.transformation {
        transformation.check()?;
        if transformation.enabled && config.mode.batched {
            let rule = "not be enabled on a batched endpoint, since it may change each event's URL";
            return Err(InvalidInput::Field { field: "transformation", rule, actual: None });
        }
    }
    check_authentication(config)?;
    config.policy.as_ref().map_or(Ok(()), check_policy)
}

/// Rejects quotes, `NAME=` or JSON around `secret`. Call it only for a secret that is being set: a
/// stored secret signs as it is, because its receiver may hold the same text.
pub fn check_secret_syntax(secret: &Secret) -> Result<(), InvalidInput> {
    hooks_verify::check_secret_syntax(secret.expose())
        .map_err(|problem| InvalidInput::Secret(format!("it {problem}")))
}

/// Checks the attempt limit, jitter, breaker and schedule of `policy`.
pub fn check_policy(policy: &Policy) -> Result<(), InvalidInput> {
    if policy.max_attempts == Some(0) {
        return Err(InvalidInput::from_value("max_attempts", "be at least 1", 0));
    }
    if let Jitter::Percent(percent @ 101..) = policy.jitter {
        return Err(InvalidInput::from_value("jitter", "be at most 100%", format!("{percent}%")));
    }
    if policy.breaker.is_some_and(|breaker| breaker.threshold == 0) {
        return Err(InvalidInput::from_value("breaker threshold", "be at least 1", 0));
    }
    if let Schedule::Table(delays) = &policy.schedule
        && (delays.len() > 1000 || (delays.is_empty() && policy.max_attempts != Some(1)))
    {
        return Err(InvalidInput::from_value("schedule", "have 1 to 1000 delays", delays.len()));
    }
    Ok(())
}

/// Checks the time range and filter of `repair`.
pub fn check_repair(repair: &Repair) -> Result<(), InvalidInput> {
    if let Some((since, until)) = repair.since.zip(repair.until)
        && since > until
    {
        let actual = format!("{since} to {until}");
        return Err(InvalidInput::from_value("time range", "not end before it begins", actual));
    }
    check_filter(&repair.filter)
}

fn check_filter(filter: &Filter) -> Result<(), InvalidInput> {
    let entry_count = filter.event_types.len() + filter.topics.len();
    if entry_count > 4096 {
        return Err(InvalidInput::from_value("filter", "have at most 4096 entries", entry_count));
    }
    for pattern in &filter.event_types {
        let event_type = pattern.strip_suffix(".*").unwrap_or(pattern);
        if pattern != "*" && check_event_type(event_type).is_err() {
            let rule = "be an event type, `*`, or a prefix followed by `.*`";
            return Err(InvalidInput::from_text("event type filter", rule, pattern));
        }
    }
    filter.topics.iter().try_for_each(|topic| check_topic(topic))
}

fn check_annotations(label: &str, metadata: &Metadata) -> Result<(), InvalidInput> {
    if label.len() > 4096 {
        return Err(InvalidInput::from_size("label", "be at most 4096 bytes", label.len()));
    }
    let size_bytes: usize = metadata.iter().map(|(key, value)| key.len() + value.len() + 1).sum();
    if size_bytes > 64 * 1024 {
        return Err(InvalidInput::from_size("metadata", "be at most 64 KiB", size_bytes));
    }
    Ok(())
}
