//! The effect of each change that an application makes to an endpoint.
//!
//! These functions change only the value in memory. The dispatcher validates and stores it.

use std::time::Duration;

use hooks_verify::Scheme;

use crate::{
    Endpoint, EndpointConfig, Health, InvalidInput, RetiredSecret, Secret, Signing, Timestamp,
};

/// Replaces the configuration of `endpoint`. A new URL, OAuth client or certificate resets the
/// breaker, and a new secret or scheme discards the retired secrets.
pub fn apply_config(endpoint: &mut Endpoint, config: EndpointConfig) {
    let old = std::mem::replace(&mut endpoint.config, config);
    if old.secret != endpoint.config.secret || old.signing != endpoint.config.signing {
        endpoint.retired_secrets.clear();
    }
    let has_new_url = old.url != endpoint.config.url;
    if has_new_url {
        endpoint.url_version = endpoint.url_version.wrapping_add(1);
    }
    let has_new_authentication = old.oauth != endpoint.config.oauth
        || old.client_identity != endpoint.config.client_identity
        || old.trusted_roots != endpoint.config.trusted_roots;
    if old.disabled && !endpoint.config.disabled {
        enable_endpoint(endpoint);
    } else if has_new_url || has_new_authentication {
        reset_breaker(endpoint);
    }
}

/// Enables `endpoint` and resets its health.
pub fn enable_endpoint(endpoint: &mut Endpoint) {
    reset_health(&mut endpoint.health);
    endpoint.config.disabled = false;
}

/// Closes the breaker of `endpoint` and clears its failures, unless it is unavailable.
pub fn reset_breaker(endpoint: &mut Endpoint) {
    if endpoint.health.unavailable.is_none() {
        reset_health(&mut endpoint.health);
    }
}

fn reset_health(health: &mut Health) {
    *health = Health { resets: health.resets.wrapping_add(1), ..Health::default() };
}

/// Makes `secret` the current secret of `endpoint`, and retires the previous one until
/// `now + grace`. Earlier retired secrets keep their expiry, but a `grace` of zero discards them.
/// Rotating to the current secret, as a repeated call does, can only shorten the last rotation.
///
/// Fails without a change if more than [`Endpoint::MAX_SECRETS`] would sign.
pub fn rotate_secret(
    endpoint: &mut Endpoint,
    secret: Secret,
    grace: Duration,
    now: Timestamp,
) -> Result<(), InvalidInput> {
    if grace.is_zero() {
        endpoint.retired_secrets.clear();
        endpoint.config.secret = Some(secret);
        return Ok(());
    }
    let until = now + grace;
    if endpoint.config.secret.as_ref() == Some(&secret) {
        if let Some(previous) = endpoint.retired_secrets.first_mut() {
            previous.until = previous.until.min(until);
        }
        return Ok(());
    }
    let mut retired_secrets = endpoint.retired_secrets.clone();
    retired_secrets.retain(|retired| retired.until > now && retired.secret != secret);
    // The new secret and the current one sign as well.
    if retired_secrets.len() + 2 > Endpoint::MAX_SECRETS {
        let retry_at = retired_secrets.iter().map(|retired| retired.until).min().unwrap_or(now);
        return Err(InvalidInput::TooManySecrets { limit: Endpoint::MAX_SECRETS, retry_at });
    }
    if let Some(previous) = endpoint.config.secret.replace(secret) {
        retired_secrets.insert(0, RetiredSecret { secret: previous, until });
    }
    endpoint.retired_secrets = retired_secrets;
    Ok(())
}

/// Encodes `random`, which must come from a secure source, as a secret for `signing`.
pub fn generate_secret(signing: &Signing, random: &[u8; 32]) -> Secret {
    // All schemes encode their keys as Standard Webhooks does.
    let scheme = Scheme::standard();
    if signing.is_asymmetric()
        && let Some(private_key) = scheme.new_private_key(random)
    {
        return private_key.into();
    }
    scheme.new_secret(random).into()
}
