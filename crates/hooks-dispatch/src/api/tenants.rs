//! Creating, changing and listing tenants.

use hooks_core::policy::validation::check_tenant_config;
use hooks_core::{Tenant, TenantConfig, TenantId, TenantRef};
use hooks_store::{Seek, TenantRecord, WriteResult};

use super::paging::limit_page_size;
use crate::dispatcher::DEFAULT_TENANT;
use crate::records::{decode_tenant, encode_tenant};
use crate::{Dispatcher, Error, Result};

impl Dispatcher {
    /// Creates a tenant with `config`. Registering an endpoint for a new uid also creates one.
    pub async fn create_tenant(&self, config: TenantConfig) -> Result<Tenant> {
        check_tenant_config(&config)?;
        let mut tenant = Tenant { id: TenantId::default(), config, updated_at: self.now() };
        loop {
            tenant.id = self.shared.ids.lock().tenant(tenant.updated_at);
            let result =
                self.run_write(self.store().put_tenant(&encode_tenant(&tenant, 0))).await?;
            if check_write_result(result, tenant.config.uid.as_deref())? {
                return Ok(tenant);
            }
        }
    }

    /// Returns the tenant that this dispatcher acts for.
    pub async fn get_tenant(&self) -> Result<Tenant> {
        decode_tenant(&self.read_tenant_record().await?)
    }

    /// Applies `change` to the settings of this dispatcher's tenant. After a concurrent update,
    /// `change` is called again on the new settings.
    pub async fn update_tenant(
        &self,
        mut change: impl FnMut(&mut TenantConfig) -> Result<()>,
    ) -> Result<Tenant> {
        loop {
            let record = self.read_tenant_record().await?;
            let mut tenant = Tenant { updated_at: self.now(), ..decode_tenant(&record)? };
            change(&mut tenant.config)?;
            check_tenant_config(&tenant.config)?;
            let result = self
                .run_write(self.store().put_tenant(&encode_tenant(&tenant, record.revision)))
                .await?;
            if check_write_result(result, tenant.config.uid.as_deref())? {
                return Ok(tenant);
            }
        }
    }

    /// Removes this dispatcher's tenant and its endpoints, and drops their queued deliveries.
    pub async fn remove_tenant(&self) -> Result<()> {
        let tenant = self.tenant_id().await?;
        if !self.remove_tenant_if_exists(tenant).await? {
            return Err(self.unknown_tenant());
        }
        Ok(())
    }

    /// Removes `tenant`, and returns whether it existed.
    pub(crate) async fn remove_tenant_if_exists(&self, tenant: TenantId) -> Result<bool> {
        let existed = self.run_write(self.store().remove_tenant(tenant)).await?;
        if existed {
            self.notify_route_change(tenant, None).await;
        }
        Ok(existed)
    }

    /// Returns the page of all tenants that `seek` selects.
    pub async fn tenants(&self, seek: Seek<TenantId>) -> Result<Vec<Tenant>> {
        let records = self.run_read(self.store().list_tenants(limit_page_size(seek))).await?;
        records.iter().map(decode_tenant).collect()
    }

    /// Returns the id of this dispatcher's tenant. The default tenant is created on first use.
    pub(crate) async fn tenant_id(&self) -> Result<TenantId> {
        if matches!(&self.scope, TenantRef::Uid(uid) if &**uid == DEFAULT_TENANT) {
            return self.ensure_tenant().await;
        }
        self.shared.route_cache.find_tenant(&self.scope).await?.ok_or_else(|| self.unknown_tenant())
    }

    /// Returns the id of this dispatcher's tenant, and creates the tenant if its uid is new. Call
    /// it before publishing for a tenant that may have no endpoint yet.
    pub async fn ensure_tenant(&self) -> Result<TenantId> {
        loop {
            if let Some(tenant) = self.shared.route_cache.find_tenant(&self.scope).await? {
                return Ok(tenant);
            }
            let uid = match &self.scope {
                TenantRef::Uid(uid) if self.creates_tenant => &**uid,
                _ => return Err(self.unknown_tenant()),
            };
            match self.create_tenant(TenantConfig::new(uid)).await {
                Err(Error::UidTaken(_)) => {}
                created => return Ok(created?.id),
            }
        }
    }

    /// Like `tenant_id`, but returns a `TenantRef::Id` without checking that the tenant exists.
    pub(super) async fn resolve_tenant_unchecked(&self) -> Result<TenantId> {
        match self.scope {
            TenantRef::Id(id) => Ok(id),
            TenantRef::Uid(_) => self.tenant_id().await,
        }
    }

    pub(super) async fn read_tenant_record(&self) -> Result<TenantRecord> {
        let id = self.resolve_tenant_unchecked().await?;
        let found = self.run_read(self.store().list_tenants(Seek::only(id))).await?;
        found.into_iter().next().ok_or_else(|| self.unknown_tenant())
    }

    pub(crate) fn unknown_tenant(&self) -> Error {
        Error::UnknownTenant(self.scope.to_string().chars().take(512).collect())
    }
}

/// Returns true if the write succeeded, and false if it was stale and must be retried.
pub(super) fn check_write_result(result: WriteResult, uid: Option<&str>) -> Result<bool> {
    match result {
        WriteResult::Written(_) => Ok(true),
        WriteResult::Stale => Ok(false),
        WriteResult::UidTaken => Err(Error::UidTaken(uid.unwrap_or_default().to_owned())),
    }
}
