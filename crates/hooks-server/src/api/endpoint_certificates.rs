//! An endpoint's client certificate and trusted roots.

use axum::extract::Path;
use axum::response::NoContent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::paths::PathIds;
use crate::http::{Json, JsonBody, Result};
use crate::service::TenantService;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EndpointMtlsConfigIn {
    /// A private key and its certificate chain, in PEM form.
    identity: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EndpointCaConfigIn {
    /// One or more certificates in PEM form, which are trusted in addition to the server's roots.
    cert: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct EndpointCertificateOut {
    enabled: bool,
    /// Empty if `enabled`, and otherwise null.
    config: Option<EndpointCertificateConfigOut>,
}

#[derive(Serialize, JsonSchema)]
struct EndpointCertificateConfigOut {}

impl EndpointCertificateOut {
    fn new(enabled: bool) -> Self {
        Self { enabled, config: enabled.then_some(EndpointCertificateConfigOut {}) }
    }
}

pub(super) async fn get_mtls(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointCertificateOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    Ok(Json(EndpointCertificateOut::new(tenant.get_authentication(id).await?.has_client_identity)))
}

pub(super) async fn set_mtls(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointMtlsConfigIn>,
) -> Result<NoContent> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    tenant.set_client_identity(id, Some(body.identity.into())).await?;
    Ok(NoContent)
}

pub(super) async fn delete_mtls(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<NoContent> {
    tenant.set_client_identity(tenant.resolve_endpoint(&ids.endpoint_id).await?, None).await?;
    Ok(NoContent)
}

pub(super) async fn get_ca(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointCertificateOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    Ok(Json(EndpointCertificateOut::new(tenant.get_authentication(id).await?.has_trusted_roots)))
}

pub(super) async fn set_ca(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointCaConfigIn>,
) -> Result<NoContent> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    tenant.set_trusted_roots(id, Some(body.cert.into())).await?;
    Ok(NoContent)
}

pub(super) async fn delete_ca(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<NoContent> {
    tenant.set_trusted_roots(tenant.resolve_endpoint(&ids.endpoint_id).await?, None).await?;
    Ok(NoContent)
}
