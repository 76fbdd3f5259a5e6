//! Portal tokens.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::NoContent;
use hooks_dispatch::Error::UnknownTenant;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::applications::ApplicationIn;
use crate::http::{ApiError, Json, JsonBody, Result, get_bearer_token};
use crate::server::Server;
use crate::service::{Caller, Capability, Grant, TenantService, Tokens, parse_selection};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct AppPortalAccessIn {
    /// The application to create, if the one in the path does not exist.
    application: Option<ApplicationIn>,
    read_only: Option<bool>,
    /// By default, all.
    capabilities: Option<BTreeSet<Capability>>,
    feature_flags: Option<BTreeSet<String>>,
    /// The token's lifetime in seconds. The default is the maximum of 7 days.
    #[schemars(range(min = 1, max = 604_800))]
    expiry: Option<u64>,
    session_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct AppPortalAccessOut {
    url: String,
    token: String,
}

impl AppPortalAccessIn {
    fn to_grant(&self) -> Result<Grant> {
        let reject = |rule, requested| {
            let message = format_args!("{rule}, and the request has {requested:?}");
            Err(ApiError::invalid(["body", "capabilities"], message))
        };
        let capabilities = match (&self.capabilities, self.read_only == Some(true)) {
            (None, true) => Grant::read_only().capabilities,
            (None, false) => Grant::full().capabilities,
            (Some(requested), _) if !requested.contains(&Capability::ViewBase) => {
                return reject("capabilities must include ViewBase", requested);
            }
            (Some(requested), true) if requested.len() > 1 => {
                return reject("a read-only token can have only ViewBase", requested);
            }
            (Some(requested), _) => requested.clone(),
        };
        let feature_flags = self.feature_flags.clone().unwrap_or_default();
        Ok(Grant { capabilities, feature_flags, session_id: self.session_id.clone() })
    }
}

pub(super) async fn issue_token(
    tenant: TenantService,
    JsonBody(body): JsonBody<AppPortalAccessIn>,
) -> Result<Json<AppPortalAccessOut>> {
    let grant = body.to_grant()?;
    let tenant_id = match (tenant.dispatcher().get_tenant().await, &body.application) {
        (Err(UnknownTenant(app_id)), Some(application)) => {
            application.ensure_app(tenant.server(), &app_id).await?;
            tenant.dispatcher().get_tenant().await?.id
        }
        (result, _) => result?.id,
    };
    let lifetime = body.expiry.map_or(Tokens::MAX_LIFETIME, Duration::from_secs);
    let tokens = tenant.server().tokens();
    let token = tokens.issue(tenant_id, &grant, lifetime).await?;
    Ok(Json(AppPortalAccessOut { url: tokens.format_portal_link(&token), token }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ApplicationTokenExpireIn {
    /// The seconds for which the tokens remain valid. The default is 0.
    expiry: Option<u64>,
    /// Only the tokens of these sessions. By default, all.
    #[schemars(length(min = 1))]
    session_ids: Option<Vec<String>>,
}

pub(super) async fn expire_tokens(
    tenant: TenantService,
    JsonBody(body): JsonBody<ApplicationTokenExpireIn>,
) -> Result<NoContent> {
    let tenant_id = tenant.dispatcher().get_tenant().await?.id;
    let grace = Duration::from_secs(body.expiry.unwrap_or(0));
    let session_ids = parse_selection("session ids", body.session_ids)?;
    tenant.server().tokens().expire(tenant_id, &session_ids, grace).await?;
    Ok(NoContent)
}

pub(super) async fn revoke_token(
    caller: Caller,
    State(server): State<Server>,
    headers: HeaderMap,
) -> Result<NoContent> {
    if caller == Caller::Admin {
        return Err(ApiError::forbidden(
            "to revoke the admin token, start the server with another",
        ));
    }
    server.tokens().revoke(get_bearer_token(&headers)).await?;
    Ok(NoContent)
}
