//! Registering, changing and listing endpoints.

use std::time::Duration;

use hooks_core::policy::endpoint::{
    apply_config, enable_endpoint, generate_secret, reset_breaker, rotate_secret,
};
use hooks_core::policy::validation::check_secret_syntax;
use hooks_core::{Endpoint, EndpointConfig, EndpointId, Health, InvalidInput, Secret, TenantId};
use hooks_store::{EndpointRecord, Revision, Seek};

use super::paging::{MAX_LISTING_BYTES, MAX_SEARCH_PAGE_BYTES, Page, limit_page_size};
use super::tenants::check_write_result;
use crate::endpoint_reader::EndpointLookup;
use crate::maintenance::archive::archive_endpoint;
use crate::oauth::refresh_tokens::{get_document_key, remove_unused_token};
use crate::publish::route_cache::could_be_uid;
use crate::records::{decode_endpoint, encode_endpoint};
use crate::{Dispatcher, Error, Result};

const DEFAULT_GRACE_PERIOD: Duration = Duration::from_hours(24);

/// A change applies to every event published after it has returned, on every node. It reaches
/// deliveries that are already queued at once on this node, and within the poll interval on others.
impl Dispatcher {
    /// Registers an endpoint with `config`, and creates the tenant if its uid is new. It does not
    /// resolve or contact the URL.
    #[doc(alias("create_endpoint", "register_endpoint"))]
    pub async fn register(&self, config: EndpointConfig) -> Result<Endpoint> {
        if let Some(secret) = &config.secret {
            check_secret_syntax(secret)?;
        }
        let mut endpoint = Endpoint {
            id: EndpointId::default(),
            tenant: TenantId::default(),
            config,
            retired_secrets: Vec::new(),
            url_version: 0,
            updated_at: self.now(),
            health: Health::default(),
        };
        self.prepare_endpoint(&mut endpoint)?;
        self.check_url(&endpoint.config)?;
        self.check_authentication(&endpoint.config, None).await?;
        if let Some(expression) = &endpoint.config.payload_filter {
            self.check_filter_expression(expression).await?;
        }
        loop {
            endpoint.tenant = self.ensure_tenant().await?;
            if let Some(limit) = self.shared.config.endpoint_limit
                && self.run_read(self.store().count_endpoints(endpoint.tenant)).await? >= limit
            {
                return Err(InvalidInput::TooManyEndpoints { limit }.into());
            }
            let _reservation = self.reserve_filter_memory(&endpoint).await?;
            endpoint.id = self.shared.ids.lock().endpoint(endpoint.updated_at);
            if self.write_endpoint(&endpoint, 0).await? {
                return Ok(endpoint);
            }
            // Either another node generated the same id, or the tenant was removed.
            self.read_tenant_record().await?;
        }
    }

    /// Applies `change` to the settings of the endpoint `id`. After a concurrent update, `change`
    /// is called again on the new settings. A new URL, OAuth client or certificate also resets the
    /// breaker.
    ///
    /// ```
    /// # use hooks_dispatch::{EndpointConfig, Rate, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// # let id = dispatcher.register(EndpointConfig::new("https://example.com")?).await?.id;
    /// dispatcher
    ///     .update_endpoint(id, |config| {
    ///         config.url = "https://example.com/v2/hooks".parse()?;
    ///         config.rate_limit = Some(Rate::per_second(50));
    ///         Ok(())
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub async fn update_endpoint(
        &self,
        id: EndpointId,
        mut change: impl FnMut(&mut EndpointConfig) -> Result<()>,
    ) -> Result<Endpoint> {
        self.try_apply_change(id, |endpoint| {
            let mut config = endpoint.config.clone();
            change(&mut config)?;
            if config.url != endpoint.config.url {
                self.check_url(&config)?;
            }
            apply_config(endpoint, config);
            Ok(())
        })
        .await
    }

    /// Disables the endpoint `id`. It gets no new deliveries, and its queued deliveries are held.
    pub async fn disable_endpoint(&self, id: EndpointId) -> Result<Endpoint> {
        self.apply_change(id, |endpoint| endpoint.config.disabled = true).await
    }

    /// Enables the endpoint `id` if it is disabled or unavailable, and resets its health.
    pub async fn enable_endpoint(&self, id: EndpointId) -> Result<Endpoint> {
        self.apply_change(id, enable_endpoint).await
    }

    /// Closes the breaker of the endpoint `id` and clears its failures, so that due deliveries are
    /// sent now. It does not enable an unavailable endpoint.
    pub async fn reset_breaker(&self, id: EndpointId) -> Result<Endpoint> {
        self.apply_change(id, reset_breaker).await
    }

    /// Generates a new secret for the endpoint `id`. For 24 hours, requests are also signed with
    /// the old secret. [`rotate_secret_to`](Self::rotate_secret_to) describes repeated rotations.
    pub async fn rotate_secret(&self, id: EndpointId) -> Result<Endpoint> {
        self.rotate_secret_to(id, None, DEFAULT_GRACE_PERIOD).await
    }

    /// Sets the secret of the endpoint `id` to `secret`, or generates one if that is `None`. The
    /// previous secret also signs for `grace`. Repeating the call with the same secret is safe.
    ///
    /// Secrets from earlier rotations keep signing until they expire. If more than
    /// [`Endpoint::MAX_SECRETS`] would sign, the call fails with [`InvalidInput::TooManySecrets`].
    /// A `grace` of zero is never rejected for that, and stops all earlier secrets at once.
    pub async fn rotate_secret_to(
        &self,
        id: EndpointId,
        secret: Option<Secret>,
        grace: Duration,
    ) -> Result<Endpoint> {
        self.try_apply_change(id, |endpoint| {
            let secret = secret.clone().unwrap_or_else(|| self.generate_endpoint_secret(endpoint));
            Ok(rotate_secret(endpoint, secret, grace, self.now())?)
        })
        .await
    }

    /// Removes the endpoint `id`, and drops its queued deliveries. Its history remains; see
    /// [`find_removed_endpoint`](Self::find_removed_endpoint).
    pub async fn remove_endpoint(&self, id: EndpointId) -> Result<()> {
        let record = self.read_endpoint_record(id).await?;
        let tenant = record.tenant;
        let token_key = match decode_endpoint(&self.shared.key_manager, record).await {
            Ok(endpoint) => {
                archive_endpoint(self, &endpoint).await?;
                get_document_key(&endpoint)
            }
            // An unreadable endpoint must be removable.
            Err(Error::Unreadable(_)) => None,
            Err(error) => return Err(error),
        };
        if !self.run_write(self.store().remove_endpoint(tenant, id)).await? {
            return Err(Error::UnknownEndpoint(id));
        }
        self.notify_route_change(tenant, Some(id)).await;
        remove_unused_token(self, token_key, None).await
    }

    /// Returns the endpoint `id`, with its status and health.
    pub async fn endpoint(&self, id: EndpointId) -> Result<Endpoint> {
        decode_endpoint(&self.shared.key_manager, self.read_endpoint_record(id).await?).await
    }

    /// Returns the id of the endpoint whose uid is `uid`, if there is one.
    pub async fn find_endpoint(&self, uid: &str) -> Result<Option<EndpointId>> {
        let tenant = self.tenant_id().await?;
        Ok(if could_be_uid(uid) {
            self.run_read(self.store().find_endpoint(tenant, uid)).await?
        } else {
            None
        })
    }

    /// Returns the page of this tenant's endpoints that `seek` selects. A page also ends at 16 MiB of
    /// settings, so only an empty page is the last.
    pub async fn endpoints(&self, seek: Seek<EndpointId>) -> Result<Vec<Endpoint>> {
        Ok(self.read_endpoint_page(seek, MAX_LISTING_BYTES).await?.items)
    }

    /// Like [`endpoints`](Self::endpoints), for a page that ends at [`MAX_SEARCH_PAGE_BYTES`], and
    /// says whether it is the last.
    ///
    /// ```
    /// # use hooks_dispatch::{EndpointConfig, Seek, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// dispatcher.register(EndpointConfig::new("https://example.com/hooks")?).await?;
    /// let page = dispatcher.search_endpoints(Seek::oldest(50)).await?;
    /// assert_eq!((page.items.len(), page.resume), (1, None));
    /// # Ok(()) }
    /// ```
    pub async fn search_endpoints(
        &self,
        seek: Seek<EndpointId>,
    ) -> Result<Page<Endpoint, EndpointId>> {
        self.read_endpoint_page(seek, MAX_SEARCH_PAGE_BYTES).await
    }

    /// Returns the page of the ids of this tenant's endpoints that `seek` selects. It loads no
    /// settings.
    pub async fn endpoint_ids(&self, seek: Seek<EndpointId>) -> Result<Vec<EndpointId>> {
        let read = self.store().list_endpoint_ids(self.tenant_id().await?, limit_page_size(seek));
        Ok(self.run_read(read).await?)
    }

    /// Returns the number of this tenant's endpoints, of any status.
    pub async fn count_endpoints(&self) -> Result<u64> {
        Ok(self.run_read(self.store().count_endpoints(self.tenant_id().await?)).await?)
    }

    /// Returns a page that ends with the endpoint at which it takes `max_bytes` of memory.
    async fn read_endpoint_page(
        &self,
        seek: Seek<EndpointId>,
        max_bytes: usize,
    ) -> Result<Page<Endpoint, EndpointId>> {
        let tenant = self.tenant_id().await?;
        let limit = limit_page_size(seek).limit;
        // One extra id shows whether the page is the last.
        let read = self.store().list_endpoint_ids(tenant, Seek { limit: limit + 1, ..seek });
        let ids = self.run_read(read).await?;
        let ids = Vec::from_iter(ids.into_iter().map(|id| (tenant, id)));
        let end = ids.len().min(limit);
        let mut items = Vec::new();
        let mut index = 0;
        let mut total_bytes = 0;
        while index < end && total_bytes < max_bytes {
            let reader = &self.shared.endpoint_reader;
            let page = reader.read_endpoints(self.requester(), &ids[index..end], |found, _| found);
            for lookup in page.await? {
                match lookup {
                    _ if total_bytes >= max_bytes => break,
                    EndpointLookup::Found(endpoint) => {
                        total_bytes += endpoint.size_bytes();
                        items.push(endpoint);
                    }
                    EndpointLookup::Unreadable(_) => {
                        return Err(Error::Unreadable(ids[index].1.to_string()));
                    }
                    EndpointLookup::Missing => {}
                }
                index += 1;
            }
        }
        let resume = if index < ids.len() { ids[..index].last().map(|(_, id)| *id) } else { None };
        Ok(Page { items, resume })
    }

    async fn read_endpoint_record(&self, id: EndpointId) -> Result<EndpointRecord> {
        let read = self.store().list_endpoints(self.tenant_id().await?, Seek::only(id));
        let found = self.run_read(read).await?;
        found.into_iter().next().ok_or(Error::UnknownEndpoint(id))
    }

    async fn apply_change(&self, id: EndpointId, change: fn(&mut Endpoint)) -> Result<Endpoint> {
        self.try_apply_change(id, |endpoint| {
            change(endpoint);
            Ok(())
        })
        .await
    }

    /// Reads the endpoint `id`, applies `change` and writes it, until the compare-and-swap
    /// succeeds.
    async fn try_apply_change(
        &self,
        id: EndpointId,
        mut change: impl FnMut(&mut Endpoint) -> Result<()>,
    ) -> Result<Endpoint> {
        loop {
            let record = self.read_endpoint_record(id).await?;
            let revision = record.revision;
            let stored = decode_endpoint(&self.shared.key_manager, record).await?;
            let mut endpoint = Endpoint { updated_at: self.now(), ..stored.clone() };
            change(&mut endpoint)?;
            if endpoint.config.secret != stored.config.secret
                && let Some(secret) = &endpoint.config.secret
            {
                check_secret_syntax(secret)?;
            }
            self.prepare_endpoint(&mut endpoint)?;
            self.check_authentication(&endpoint.config, Some(&stored.config)).await?;
            let mut _reservation = None;
            if endpoint.config.payload_filter != stored.config.payload_filter
                && let Some(expression) = &endpoint.config.payload_filter
            {
                self.check_filter_expression(expression).await?;
                _reservation = self.reserve_filter_memory(&endpoint).await?;
            }
            if endpoint.url_version != stored.url_version {
                archive_endpoint(self, &stored).await?;
            }
            if self.write_endpoint(&endpoint, revision).await? {
                self.notify_route_change(endpoint.tenant, Some(id)).await;
                remove_unused_token(self, get_document_key(&stored), get_document_key(&endpoint))
                    .await?;
                return Ok(endpoint);
            }
        }
    }

    /// Rejects a URL that the transport would never send to.
    fn check_url(&self, config: &EndpointConfig) -> Result<()> {
        self.shared.transport.check_scheme(config.url.uri())?;
        Ok(self.shared.transport.check(config.url.uri())?)
    }

    /// Generates a secret if `endpoint` has none, and validates it.
    fn prepare_endpoint(&self, endpoint: &mut Endpoint) -> Result<()> {
        if endpoint.config.secret.is_none() {
            endpoint.config.secret = Some(self.generate_endpoint_secret(endpoint));
        }
        Ok(self.shared.config.request_builder.check_endpoint(endpoint)?)
    }

    fn generate_endpoint_secret(&self, endpoint: &Endpoint) -> Secret {
        generate_secret(&endpoint.config.signing, &self.shared.config.random.bytes())
    }

    async fn write_endpoint(&self, endpoint: &Endpoint, revision: Revision) -> Result<bool> {
        let record = encode_endpoint(&self.shared.key_manager, endpoint, revision).await?;
        let result = self.run_write(self.store().put_endpoint(&record)).await?;
        check_write_result(result, endpoint.config.uid.as_deref())
    }
}
