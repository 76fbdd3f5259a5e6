//! Applications, which are the dispatcher's tenants.

use axum::extract::{Path, State};
use axum::response::NoContent;
use hooks_dispatch::Error::{UidTaken, UnknownTenant};
use hooks_dispatch::{Endpoint, EndpointStatus, Metadata, Seek, Tenant, TenantConfig, TenantId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::{PatchField, Unsupported};
use super::paths::{PathIds, parse_uid};
use crate::error::Error;
use crate::http::{ApiError, Json, JsonBody, Order, Paging, Query, Result, Upserted};
use crate::server::Server;
use crate::service::operational::check_tenant_uid;
use crate::service::{Caller, OPERATIONS_TENANT, TenantService};
use crate::wire::{List, Time};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApplicationIn {
    name: String,
    /// Your own identifier for the application, accepted wherever its id is.
    uid: Option<String>,
    metadata: Option<Metadata>,
    #[serde(rename = "throttleRate", alias = "rateLimit")]
    _throttle_rate: Option<Unsupported>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ApplicationPatch {
    name: PatchField<String>,
    uid: PatchField<Option<String>>,
    metadata: PatchField<Option<Metadata>>,
    #[serde(rename = "throttleRate", alias = "rateLimit")]
    _throttle_rate: Option<Unsupported>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ApplicationOut {
    id: String,
    uid: Option<String>,
    name: String,
    metadata: Metadata,
    created_at: Time,
    updated_at: Time,
}

impl From<Tenant> for ApplicationOut {
    fn from(Tenant { id, config, updated_at }: Tenant) -> Self {
        Self {
            id: id.to_string(),
            uid: config.uid,
            name: config.label,
            metadata: config.metadata,
            created_at: Time(id.time()),
            updated_at: Time(updated_at),
        }
    }
}

impl ApplicationIn {
    /// If the body has no uid, a uid in `app_id` from the path is kept.
    fn to_config(&self, app_id: &str) -> Result<TenantConfig> {
        let mut config = TenantConfig::default();
        config.uid = self.uid.clone().or_else(|| parse_uid::<TenantId>(app_id));
        config.label.clone_from(&self.name);
        config.metadata = self.metadata.clone().unwrap_or_default();
        check_tenant_uid(&config)?;
        Ok(config)
    }

    /// Creates the application with the uid `app_id`, unless a concurrent request just did.
    pub(super) async fn ensure_app(&self, server: &Server, app_id: &str) -> Result<()> {
        let config = self.to_config(app_id)?;
        if config.uid.as_deref() != Some(app_id) {
            let uid = config.uid.as_deref().unwrap_or_default();
            let message =
                format_args!("uid {uid:?} must equal {app_id:?}, the application in the path");
            return Err(ApiError::invalid(["body", "application", "uid"], message));
        }
        match server.dispatcher().create_tenant(config).await {
            Ok(_) | Err(UidTaken(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AppListQuery {
    #[schemars(range(min = 1, max = 250))]
    limit: Option<usize>,
    iterator: Option<String>,
    order: Option<Order>,
    exclude_apps_with_no_endpoints: bool,
    /// Excludes applications that have endpoints, none of them enabled.
    exclude_apps_with_disabled_endpoints: bool,
}

impl AppListQuery {
    async fn is_match(&self, server: &Server, tenant: &Tenant) -> crate::Result<bool> {
        if tenant.config.uid.as_deref() == Some(OPERATIONS_TENANT) {
            return Ok(false);
        }
        if !self.exclude_apps_with_no_endpoints && !self.exclude_apps_with_disabled_endpoints {
            return Ok(true);
        }
        let tenant = server.open_tenant(Caller::Admin, tenant.id).await?;
        if tenant.dispatcher().endpoint_ids(Seek::oldest(1)).await?.is_empty() {
            return Ok(!self.exclude_apps_with_no_endpoints);
        }
        let is_enabled = |endpoint: &Endpoint| endpoint.status() == EndpointStatus::Enabled;
        Ok(!self.exclude_apps_with_disabled_endpoints || tenant.has_endpoint(is_enabled).await?)
    }
}

pub(super) async fn list_apps(
    _: Caller,
    State(server): State<Server>,
    Query(query): Query<AppListQuery>,
) -> Result<Json<List<ApplicationOut>>> {
    let read_entries = async |seek| {
        let mut entries = Vec::new();
        for tenant in server.dispatcher().tenants(seek).await? {
            let is_match = match query.is_match(&server, &tenant).await {
                Err(Error::Dispatch(UnknownTenant(_))) => false,
                result => result?,
            };
            entries.push((tenant.id, if is_match { Some(tenant.into()) } else { None }));
        }
        Ok(entries)
    };
    let paging = Paging::new(query.limit, query.iterator.as_deref(), query.order)?;
    paging.read_page(read_entries).await.map(Json)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CreateAppQuery {
    /// If an application has this uid, return it unchanged.
    get_if_exists: bool,
}

pub(super) async fn create_app(
    _: Caller,
    State(server): State<Server>,
    Query(query): Query<CreateAppQuery>,
    JsonBody(body): JsonBody<ApplicationIn>,
) -> Result<Upserted<ApplicationOut>> {
    let dispatcher = server.dispatcher();
    let (tenant, is_new) = match dispatcher.create_tenant(body.to_config("")?).await {
        Err(UidTaken(uid)) if query.get_if_exists => {
            (dispatcher.tenant(uid).get_tenant().await?, false)
        }
        created => (created?, true),
    };
    Ok(Upserted { body: tenant.into(), is_new })
}

pub(super) async fn get_app(tenant: TenantService) -> Result<Json<ApplicationOut>> {
    Ok(Json(tenant.dispatcher().get_tenant().await?.into()))
}

pub(super) async fn upsert_app(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<ApplicationIn>,
) -> Result<Upserted<ApplicationOut>> {
    let dispatcher = tenant.dispatcher();
    let config = body.to_config(&ids.app_id)?;
    let replace_config = |stored: &mut TenantConfig| {
        stored.clone_from(&config);
        Ok(())
    };
    let (stored, is_new) = match dispatcher.update_tenant(replace_config).await {
        // A caller cannot choose an id, so only a uid in the path creates an application.
        Err(UnknownTenant(_)) if ids.app_id.parse::<TenantId>().is_err() => {
            match dispatcher.create_tenant(config.clone()).await {
                Err(UidTaken(uid)) if uid == ids.app_id => {
                    (dispatcher.update_tenant(replace_config).await?, false)
                }
                created => (created?, true),
            }
        }
        updated => (updated?, false),
    };
    Ok(Upserted { body: stored.into(), is_new })
}

pub(super) async fn patch_app(
    tenant: TenantService,
    JsonBody(patch): JsonBody<ApplicationPatch>,
) -> Result<Json<ApplicationOut>> {
    let apply_patch = |config: &mut TenantConfig| {
        patch.name.apply_to(&mut config.label);
        patch.uid.apply_to(&mut config.uid);
        patch.metadata.apply_or_clear(&mut config.metadata);
        Ok(check_tenant_uid(config)?)
    };
    Ok(Json(tenant.dispatcher().update_tenant(apply_patch).await?.into()))
}

pub(super) async fn delete_app(tenant: TenantService) -> Result<NoContent> {
    // `erase_tenant` accepts the id of a tenant that no longer exists, which is a 404 here.
    let id = tenant.dispatcher().ensure_tenant().await?;
    tenant.dispatcher().tenant(id).erase_tenant().await?;
    Ok(NoContent)
}
