//! An endpoint's JavaScript transformation.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::response::NoContent;
use hooks_dispatch::{Event, Transformation, UnsignedRequest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fields::PatchField;
use super::paths::PathIds;
use crate::http::{ApiError, Json, JsonBody, Result};
use crate::service::TenantService;

/// Every request has reserved this much of the memory budget.
const MAX_SIMULATED_BYTES: usize = 512 << 10;

#[derive(Serialize, JsonSchema)]
pub(super) struct EndpointTransformationOut {
    code: Option<String>,
    enabled: bool,
    variables: BTreeMap<String, String>,
}

pub(super) async fn get_transformation(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointTransformationOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let Transformation { code, variables, enabled, .. } = tenant.get_transformation(id).await?;
    let code = if code.is_empty() { None } else { Some(code) };
    Ok(Json(EndpointTransformationOut { code, enabled, variables }))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EndpointTransformationPatch {
    /// JavaScript that declares `function handler(webhook)`. Null removes it.
    code: PatchField<Option<String>>,
    /// A new transformation is disabled until this is set.
    enabled: Option<bool>,
    /// Replaces all variables. The script reads them as `webhook.env`.
    variables: PatchField<Option<BTreeMap<String, String>>>,
}

pub(super) async fn patch_transformation(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointTransformationPatch>,
) -> Result<NoContent> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let edit = |transformation: &mut Transformation| {
        body.code.apply_or_clear(&mut transformation.code);
        body.variables.apply_or_clear(&mut transformation.variables);
        transformation.enabled = body.enabled.unwrap_or(transformation.enabled);
    };
    tenant.update_transformation(id, edit).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EndpointTransformationSimulateIn {
    #[schemars(example = &"order.paid")]
    event_type: String,
    /// Any JSON.
    payload: Box<RawValue>,
    /// A JSON object.
    transformations_params: Option<Box<RawValue>>,
    /// By default, the endpoint's saved code.
    code: Option<String>,
    /// By default, the endpoint's saved variables.
    variables: Option<BTreeMap<String, String>>,
}

/// Only `cancel` is present if the script cancels the request.
#[derive(Serialize, JsonSchema)]
pub(super) struct EndpointTransformationSimulateOut {
    cancel: bool,
    #[serde(flatten)]
    request: Option<TransformedRequestOut>,
}

#[derive(Serialize, JsonSchema)]
struct TransformedRequestOut {
    method: String,
    url: String,
    /// The headers that the script adds, and `content-type`.
    headers: BTreeMap<String, String>,
    /// The request's body.
    payload: String,
}

impl From<UnsignedRequest> for TransformedRequestOut {
    fn from(request: UnsignedRequest) -> Self {
        let headers = request.headers.iter().chain([("content-type", &*request.content_type)]);
        Self {
            method: request.method.to_string(),
            url: request.url.to_string(),
            headers: headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            payload: String::from_utf8_lossy(&request.body).into_owned(),
        }
    }
}

pub(super) async fn simulate_transformation(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointTransformationSimulateIn>,
) -> Result<Json<EndpointTransformationSimulateOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let mut event = Event::new(body.event_type, Box::<str>::from(body.payload).into_string());
    event.transformation_params = body.transformations_params.map(Box::from);
    let edit = |transformation: &mut Transformation| {
        PatchField::from(body.code).apply_to(&mut transformation.code);
        PatchField::from(body.variables).apply_to(&mut transformation.variables);
    };
    let request = tenant.try_transformation(id, edit, event).await?;
    let size_bytes = request.as_ref().map_or(0, |request| request.body.len());
    if size_bytes > MAX_SIMULATED_BYTES {
        let message = format_args!(
            "the result is {size_bytes} bytes, and at most 512 KiB are shown: use a smaller sample"
        );
        return Err(ApiError::invalid(["body", "payload"], message));
    }
    let request = request.map(Into::into);
    Ok(Json(EndpointTransformationSimulateOut { cancel: request.is_none(), request }))
}
