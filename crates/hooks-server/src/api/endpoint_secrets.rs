//! An endpoint's signing secret and its custom headers.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::Path;
use axum::response::NoContent;
use hooks_dispatch::Error::Invalid;
use hooks_dispatch::{InvalidInput, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::paths::PathIds;
use crate::error::Error;
use crate::http::{ApiError, Json, JsonBody, Result};
use crate::service::{EndpointEditor, TenantService};

#[derive(Serialize, JsonSchema)]
pub(super) struct EndpointSecretOut {
    /// The key that the receiver verifies with: the secret, or for `rfc9421` the public key.
    key: String,
}

pub(super) async fn get_secret(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointSecretOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    Ok(Json(EndpointSecretOut { key: tenant.get_verification_key(id).await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EndpointSecretRotateIn {
    /// At least 24 bytes when decoded. By default, a new one.
    key: Option<String>,
    /// The seconds for which the previous secret also signs. The default is 24 hours.
    #[schemars(range(max = 604_800))]
    grace_period_seconds: Option<u64>,
}

pub(super) async fn rotate_secret(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointSecretRotateIn>,
) -> Result<Json<EndpointSecretOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let grace = body.grace_period_seconds.map(Duration::from_secs);
    match tenant.rotate_secret(id, body.key.map(Secret::from), grace).await {
        Err(Error::Dispatch(Invalid(error @ InvalidInput::Secret(_)))) => {
            Err(ApiError::invalid(["body", "key"], error))
        }
        result => Ok(Json(EndpointSecretOut { key: result? })),
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct EndpointHeadersOut {
    /// Names are in lower case.
    headers: BTreeMap<String, String>,
    /// The names of the headers whose values are not shown.
    sensitive: Vec<String>,
}

pub(super) async fn get_headers(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointHeadersOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let mut response = EndpointHeadersOut::default();
    for (name, value) in tenant.dispatcher().endpoint(id).await?.config.headers.iter() {
        if tenant.caller().can_view_header(name) {
            response.headers.insert(name.to_owned(), value.to_owned());
        } else {
            response.sensitive.push(name.to_owned());
        }
    }
    Ok(Json(response))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EndpointHeadersIn {
    headers: BTreeMap<String, String>,
}

pub(super) async fn set_headers(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointHeadersIn>,
) -> Result<NoContent> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let edit = |editor: &mut EndpointEditor| {
        editor.replace_headers(body.headers.iter().map(|(name, value)| (&**name, Some(&**value))))
    };
    tenant.update_endpoint(id, edit).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EndpointHeadersPatchIn {
    /// A null value removes its header.
    #[serde(default)]
    headers: BTreeMap<String, Option<String>>,
    delete_headers: Option<Vec<String>>,
}

pub(super) async fn patch_headers(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointHeadersPatchIn>,
) -> Result<NoContent> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let edit = |editor: &mut EndpointEditor| {
        let headers = &mut editor.config.headers;
        for name in body.delete_headers.iter().flatten() {
            headers.remove(name);
        }
        for (name, value) in &body.headers {
            match value {
                Some(value) => headers.set(name, value)?,
                None => headers.remove(name),
            }
        }
        Ok(())
    };
    tenant.update_endpoint(id, edit).await?;
    Ok(NoContent)
}
