//! The endpoints of an application or of the operational webhooks.

use axum::extract::Path;
use axum::response::NoContent;
use hooks_dispatch::Error::{UidTaken, UnknownTenant};
use hooks_dispatch::{Endpoint, EndpointId, Page};

use super::endpoint_bodies::{EndpointIn, EndpointOut, EndpointPatch};
use super::paths::{PathIds, parse_uid};
use crate::error::{Error, ErrorClass};
use crate::http::{Created, Json, JsonBody, Paging, Result, Upserted};
use crate::service::{OPERATIONS_TENANT, TenantService};
use crate::wire::List;

pub(super) async fn list_endpoints(
    tenant: TenantService,
    paging: Paging<EndpointId>,
) -> Result<Json<List<EndpointOut>>> {
    let read_entries = async |seek| {
        let Page { items, resume } = match tenant.dispatcher().search_endpoints(seek).await {
            Err(UnknownTenant(uid)) if uid == OPERATIONS_TENANT => {
                Page { items: Vec::new(), resume: None }
            }
            result => result?,
        };
        let to_entry =
            |endpoint: Endpoint| (endpoint.id, Some(EndpointOut::new(endpoint, tenant.caller())));
        Ok(Page { items: items.into_iter().map(to_entry).collect(), resume })
    };
    paging.read_sized_page(read_entries, |_| 0).await.map(Json)
}

pub(super) async fn create_endpoint(
    tenant: TenantService,
    JsonBody(body): JsonBody<EndpointIn>,
) -> Result<Created<EndpointOut>> {
    let endpoint = tenant.create_endpoint(&body.url, |editor| body.apply_to(editor)).await?;
    Ok(Created(EndpointOut::new(endpoint, tenant.caller())))
}

pub(super) async fn get_endpoint(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    Ok(Json(EndpointOut::new(tenant.dispatcher().endpoint(id).await?, tenant.caller())))
}

pub(super) async fn upsert_endpoint(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(mut body): JsonBody<EndpointIn>,
) -> Result<Upserted<EndpointOut>> {
    body.uid = body.uid.or_else(|| parse_uid::<EndpointId>(&ids.endpoint_id));
    let replace_endpoint = async || {
        let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
        tenant.update_endpoint(id, |editor| body.apply_to(editor)).await
    };
    let (endpoint, is_new) = match replace_endpoint().await {
        Err(error) if error.class() == ErrorClass::NotFound => {
            match tenant.create_endpoint(&body.url, |editor| body.apply_to(editor)).await {
                // A concurrent request created the endpoint.
                Err(Error::Dispatch(UidTaken(uid))) if uid == ids.endpoint_id => {
                    (replace_endpoint().await?, false)
                }
                created => (created?, true),
            }
        }
        replaced => (replaced?, false),
    };
    Ok(Upserted { body: EndpointOut::new(endpoint, tenant.caller()), is_new })
}

pub(super) async fn patch_endpoint(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(patch): JsonBody<EndpointPatch>,
) -> Result<Json<EndpointOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let endpoint = tenant.update_endpoint(id, |editor| patch.apply_to(editor)).await?;
    Ok(Json(EndpointOut::new(endpoint, tenant.caller())))
}

pub(super) async fn delete_endpoint(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<NoContent> {
    tenant.remove_endpoint(tenant.resolve_endpoint(&ids.endpoint_id).await?).await?;
    Ok(NoContent)
}
