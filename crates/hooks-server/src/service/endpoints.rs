//! Operations on a tenant's endpoints.

use std::time::Duration;

use hooks_dispatch::Error::{UnknownEndpoint, UnknownTenant};
use hooks_dispatch::{
    Endpoint, EndpointConfig, EndpointId, EndpointStatus, InvalidInput, Secret, Seek,
};

use super::caller::Capability;
use super::endpoint_editor::EndpointEditor;
use super::operational::OPERATIONS_TENANT;
use super::secrets::check_secret_length;
use super::tenant::TenantService;
use crate::error::{Error, Result};
use crate::server::Server;

const DEFAULT_ROTATION_GRACE: Duration = Duration::from_hours(24);
const MAX_ROTATION_GRACE: Duration = Duration::from_hours(7 * 24);
const SCAN_BATCH_SIZE: usize = 250;

impl Server {
    /// Returns the settings of a new endpoint at `url`, with the server's
    /// [scheme](crate::Settings::endpoint_scheme) and [policy](crate::Settings::endpoint_policy).
    pub fn new_endpoint(&self, url: &str) -> Result<EndpointConfig> {
        let mut config = EndpointConfig::new(url)?;
        self.settings().endpoint_scheme.apply_to(&mut config);
        config.policy.clone_from(&self.settings().endpoint_policy);
        Ok(config)
    }
}

impl TenantService {
    /// Resolves an endpoint's id or uid. An id is returned without reading the store.
    pub async fn resolve_endpoint(&self, id_or_uid: &str) -> Result<EndpointId> {
        if let Ok(id) = id_or_uid.parse() {
            return Ok(id);
        }
        let id = self.dispatcher.find_endpoint(id_or_uid).await?;
        id.ok_or_else(|| Error::not_found("endpoint", id_or_uid))
    }

    /// Returns the endpoint `id`, or `None` if it was removed.
    pub async fn find_endpoint(&self, id: EndpointId) -> Result<Option<Endpoint>> {
        match self.dispatcher.endpoint(id).await {
            Err(UnknownEndpoint(_)) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// Returns whether `predicate` holds for any endpoint. It holds one page of them at a time.
    pub async fn has_endpoint(&self, predicate: impl Fn(&Endpoint) -> bool) -> Result<bool> {
        let mut seek = Seek::oldest(SCAN_BATCH_SIZE);
        loop {
            let page = self.dispatcher.search_endpoints(seek).await?;
            if page.items.iter().any(&predicate) {
                return Ok(true);
            }
            let Some(last_id) = page.resume else { return Ok(false) };
            seek = seek.past(last_id);
        }
    }

    /// Registers an endpoint with [the defaults](Server::new_endpoint) for `url`, changed by
    /// `edit`.
    ///
    /// In addition to the dispatcher's checks, it rejects a signing secret under 24 bytes, an
    /// operational endpoint's filter that names an event which is never sent, and a customer's
    /// filter and metadata over 128 KiB.
    pub async fn create_endpoint(
        &self,
        url: &str,
        edit: impl FnOnce(&mut EndpointEditor) -> Result<(), InvalidInput>,
    ) -> Result<Endpoint> {
        self.caller.require_capability(Capability::ManageEndpoint)?;
        let is_operational = self.is_operations_tenant().await?;
        let defaults = self.server.new_endpoint(url)?;
        let editor = EndpointEditor::apply_edit(&defaults, self, is_operational, edit)?;
        Ok(self.dispatcher.register(editor.config).await?)
    }

    /// Applies `edit` to the endpoint `id`, and again after a concurrent update.
    ///
    /// Changed settings are checked as in [`create_endpoint`](Self::create_endpoint). A URL with
    /// another origin is rejected while the stored OAuth client, client certificate or value of a
    /// [sensitive header](super::is_sensitive_header) is kept.
    pub async fn update_endpoint(
        &self,
        id: EndpointId,
        edit: impl Fn(&mut EndpointEditor) -> Result<(), InvalidInput>,
    ) -> Result<Endpoint> {
        self.caller.require_capability(Capability::ManageEndpoint)?;
        let is_operational = self.is_operations_tenant().await?;
        let mut is_enable_requested = false;
        let update = |config: &mut EndpointConfig| {
            let editor = EndpointEditor::apply_edit(config, self, is_operational, &edit)?;
            is_enable_requested = editor.is_enable_requested;
            *config = editor.config;
            Ok(())
        };
        let endpoint = self.dispatcher.update_endpoint(id, update).await?;

        // Unavailability is part of the health and not a setting, so ending it takes a second
        // write.
        if is_enable_requested && matches!(endpoint.status(), EndpointStatus::Unavailable { .. }) {
            return Ok(self.dispatcher.enable_endpoint(id).await?);
        }
        Ok(endpoint)
    }

    /// Removes the endpoint `id`, and drops its unfinished deliveries.
    pub async fn remove_endpoint(&self, id: EndpointId) -> Result<()> {
        self.caller.require_capability(Capability::ManageEndpoint)?;
        Ok(self.dispatcher.remove_endpoint(id).await?)
    }

    /// Closes the circuit breaker of the endpoint `id`.
    pub async fn reset_breaker(&self, id: EndpointId) -> Result<Endpoint> {
        self.caller.require_capability(Capability::CreateAttempts)?;
        Ok(self.dispatcher.reset_breaker(id).await?)
    }

    /// Returns the key that the receiver of the endpoint `id` verifies requests with: the public
    /// key under an asymmetric scheme, and otherwise the secret.
    pub async fn get_verification_key(&self, id: EndpointId) -> Result<String> {
        self.caller.require_capability(Capability::ViewEndpointSecret)?;
        Ok(format_verification_key(&self.dispatcher.endpoint(id).await?))
    }

    /// Rotates the signing secret of the endpoint `id` to `secret`, or to a generated one, and
    /// returns the new verification key. `secret` must have at least 24 bytes.
    ///
    /// The previous secret also signs for `grace`: by default 24 hours, and at most 7 days.
    pub async fn rotate_secret(
        &self,
        id: EndpointId,
        secret: Option<Secret>,
        grace: Option<Duration>,
    ) -> Result<String> {
        self.caller.require_capability(Capability::ManageEndpointSecret)?;
        let grace = grace.unwrap_or(DEFAULT_ROTATION_GRACE);
        if grace > MAX_ROTATION_GRACE {
            let actual = format!("{grace:?}");
            return Err(
                InvalidInput::from_value("grace period", "be at most 7 days", actual).into()
            );
        }
        if let Some(secret) = &secret {
            check_secret_length(secret, &self.dispatcher.endpoint(id).await?.config.signing)?;
        }
        Ok(format_verification_key(&self.dispatcher.rotate_secret_to(id, secret, grace).await?))
    }

    async fn is_operations_tenant(&self) -> Result<bool> {
        match self.dispatcher.get_tenant().await {
            Ok(tenant) => Ok(tenant.config.uid.as_deref() == Some(OPERATIONS_TENANT)),
            // The operations tenant is created with its first endpoint.
            Err(UnknownTenant(uid)) => Ok(uid == OPERATIONS_TENANT),
            Err(error) => Err(error.into()),
        }
    }
}

fn format_verification_key(endpoint: &Endpoint) -> String {
    endpoint.public_key().unwrap_or_else(|| endpoint.secret().to_owned())
}
