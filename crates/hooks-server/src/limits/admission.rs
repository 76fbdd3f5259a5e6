//! The authentication and admission of a request, under the rate limits.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::Extensions;
use hooks_dispatch::Error::UnknownTenant;
use hooks_dispatch::ShareKey;

use super::budget::RequestBudget;
use super::peer::Peer;
use crate::error::Result;
use crate::server::Server;
use crate::service::{Caller, TenantService, parse_token_owner};

/// A change counts once, and once more for each multiple of this size.
const BYTES_PER_CHANGE: usize = 4 << 10;

impl Server {
    /// Returns the bearer of `token`, if it is valid, and counts the request against the rate
    /// limits in [`Settings`](crate::Settings). `extensions` are those of the request.
    ///
    /// Failures never cause a valid token to be rejected, since all clients behind a proxy have
    /// one address. Past their limit, an invalid token is [an error](crate::Error::RateLimited),
    /// and lookups from that address take turns, so that they cannot occupy the store.
    pub async fn authenticate_request(
        &self,
        token: &str,
        extensions: &Extensions,
    ) -> Result<Option<Caller>> {
        let peer = extensions.get::<Arc<Peer>>();
        if self.settings().admin_token.matches(token) {
            if let Some(peer) = peer {
                peer.mark_as_admin();
            }
            return Ok(Some(Caller::Admin));
        }
        if token.is_empty() {
            return Ok(None);
        }
        // Boxed to keep this future small on the publish path.
        Box::pin(self.authenticate_issued_token(token, peer.map(|peer| peer.get_network()))).await
    }

    /// Waits for the turn of a request by `caller`, and returns its budget. `caller` is `None` for
    /// a sign-in. `tenant` is the tenant that the request is about, if that is known.
    pub async fn admit_request(
        &self,
        caller: Option<&Caller>,
        tenant: Option<&TenantService>,
    ) -> Result<RequestBudget> {
        let key = match (caller, tenant) {
            (_, Some(tenant)) => tenant.share_key(),
            (Some(caller), None) => caller.get_share_key(None),
            (None, None) => ShareKey::new("anonymous"),
        };
        let slot = match caller.and_then(Caller::tenant) {
            Some(id) => Some(self.limits().slots.acquire(id, self.settings().body_timeout).await?),
            None => None,
        };
        Ok(RequestBudget::new(self.clone(), key, slot))
    }

    /// Counts a change of `byte_count` bytes by `caller` against
    /// [`Settings::portal_change_limit`](crate::Settings::portal_change_limit).
    pub fn count_change(&self, caller: &Caller, byte_count: usize) -> Result<()> {
        let Some(tenant) = caller.tenant() else { return Ok(()) };
        let count = 1 + byte_count / BYTES_PER_CHANGE;
        self.limits().portal_changes.take(tenant, count, self.dispatcher().clock())
    }

    async fn authenticate_issued_token(
        &self,
        token: &str,
        network: Option<IpAddr>,
    ) -> Result<Option<Caller>> {
        let limits = self.limits();
        let clock = self.dispatcher().clock();
        let owner = parse_token_owner(token);
        // Saves the lookup for a tenant that is over its limit. Only valid tokens count against it.
        if let Some(tenant) = &owner {
            limits.portal_requests.check(tenant, clock)?;
        }
        let _turn = match limits.failures.check(&network, clock) {
            Ok(()) => None,
            Err(_) => Some(limits.throttled_lookups.acquire(ShareKey::new(owner), 1).await),
        };
        let caller = self.tokens().authenticate(token).await?;
        match caller.as_ref().map(Caller::tenant) {
            None => limits.failures.take(network, 1, clock)?,
            Some(Some(tenant)) => limits.portal_requests.take(tenant, 1, clock)?,
            Some(None) => {}
        }
        Ok(caller)
    }
}

impl TenantService {
    /// Counts `message_count` messages against
    /// [`Settings::publish_rate_limit`](crate::Settings::publish_rate_limit).
    pub async fn count_publishes(&self, message_count: usize) -> Result<()> {
        let server = self.server();
        if server.settings().publish_rate_limit.is_none() {
            return Ok(());
        }
        // The id is the key, so that a uid does not give a tenant a second bucket.
        match Box::pin(self.dispatcher().ensure_tenant()).await {
            Ok(id) => server.limits().publishes.take(id, message_count, self.dispatcher().clock()),
            Err(UnknownTenant(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
