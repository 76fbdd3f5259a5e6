//! The path parameters of the routes.

use std::str::FromStr;

use hooks_dispatch::DeliveryId;
use serde::Deserialize;

use crate::error::Result;
use crate::service::TenantService;

/// The ids or uids in a route's path. A field is empty if the route has no such parameter.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PathIds {
    pub(super) app_id: String,
    pub(super) endpoint_id: String,
    pub(super) msg_id: String,
    pub(super) attempt_id: String,
    pub(super) task_id: String,
    pub(super) event_type_name: String,
}

impl PathIds {
    pub(super) async fn resolve_delivery(&self, tenant: &TenantService) -> Result<DeliveryId> {
        let event = tenant.resolve_event(&self.msg_id).await?;
        Ok(DeliveryId { event, endpoint: tenant.resolve_endpoint(&self.endpoint_id).await? })
    }
}

/// Returns `id_or_uid` as a uid, unless it is empty or parses as an `Id`.
pub(super) fn parse_uid<Id: FromStr>(id_or_uid: &str) -> Option<String> {
    if id_or_uid.is_empty() || id_or_uid.parse::<Id>().is_ok() {
        return None;
    }
    Some(id_or_uid.to_owned())
}
