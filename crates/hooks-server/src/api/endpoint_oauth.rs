//! An endpoint's OAuth 2.0 client.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::Path;
use axum::response::NoContent;
use hooks_dispatch::{ClientAuthentication, InvalidInput, JwtAssertion, OAuthConfig, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::paths::PathIds;
use crate::http::{Json, JsonBody, Result};
use crate::service::{OAuthGrantType, OAuthMethod, OAuthSummary, TenantService};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EndpointOauthConfigIn {
    grant_type: OAuthGrantType,
    auth_method: OAuthMethod,
    #[schemars(example = &"https://login.example.com/token")]
    token_url: String,
    client_id: String,
    /// For `clientSecretBasic` and `clientSecretPost`. The latter may omit it with a refresh token.
    client_secret: Option<String>,
    /// For `clientSecretJwt`.
    jwt_params: Option<ClientSecretJwtParamsIn>,
    /// For the grant type `refreshToken`.
    refresh_token: Option<String>,
    scopes: Option<Vec<String>>,
    /// Further form parameters of a token request.
    extra_params: Option<BTreeMap<String, String>>,
    /// Further headers of a token request.
    extra_headers: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ClientSecretJwtParamsIn {
    /// The base64 of an RSA private key, in PEM or DER form.
    secret_base64: String,
    #[serde(rename = "signingAlgorithm")]
    _signing_algorithm: OauthJwsSigningAlgorithm,
    /// The assertion's `kid`.
    secret_id: Option<String>,
    /// The assertion's lifetime. By default, 300.
    token_expiry_secs: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
enum OauthJwsSigningAlgorithm {
    #[serde(rename = "RS256")]
    Rs256,
}

impl TryFrom<EndpointOauthConfigIn> for OAuthConfig {
    type Error = InvalidInput;

    fn try_from(body: EndpointOauthConfigIn) -> Result<Self, InvalidInput> {
        let secret = parse_secret(body.client_secret);
        let authentication = parse_authentication(body.auth_method, secret, body.jwt_params)?;
        let mut oauth = Self::new(body.token_url, body.client_id, authentication)?;
        oauth.refresh_token = parse_secret(body.refresh_token);
        if oauth.refresh_token.is_some() != (body.grant_type == OAuthGrantType::RefreshToken) {
            let problem = "set it if, and only if, `grantType` is `refreshToken`";
            return Err(InvalidInput::from_problem("refresh token", problem));
        }
        oauth.scopes = body.scopes.unwrap_or_default();
        oauth.parameters = body.extra_params.unwrap_or_default();
        for (name, value) in body.extra_headers.unwrap_or_default() {
            let result = oauth.headers.set(&name, &value);
            result.map_err(|error| InvalidInput::from_problem("token request header", error))?;
        }
        Ok(oauth)
    }
}

/// An empty secret counts as absent.
fn parse_secret(text: Option<String>) -> Option<Secret> {
    text.filter(|text| !text.is_empty()).map(Secret::from)
}

fn parse_authentication(
    method: OAuthMethod,
    secret: Option<Secret>,
    jwt_params: Option<ClientSecretJwtParamsIn>,
) -> Result<ClientAuthentication, InvalidInput> {
    let reject = |field, problem: &str| Err(InvalidInput::from_problem(field, problem));
    match (method, secret, jwt_params) {
        (OAuthMethod::Basic, Some(secret), None) => Ok(ClientAuthentication::Basic(secret)),
        (OAuthMethod::Post, Some(secret), None) => Ok(ClientAuthentication::Post(secret)),
        (OAuthMethod::Post, None, None) => Ok(ClientAuthentication::Public),
        (OAuthMethod::Jwt, None, Some(params)) => {
            let mut jwt = JwtAssertion::new(params.secret_base64);
            jwt.key_id = params.secret_id;
            jwt.lifetime = params.token_expiry_secs.map_or(jwt.lifetime, Duration::from_secs);
            Ok(ClientAuthentication::Jwt(jwt))
        }
        (OAuthMethod::Basic, None, None) => {
            reject("client secret", "`clientSecretBasic` requires one")
        }
        (OAuthMethod::Jwt, Some(_), Some(_)) => {
            reject("client secret", "`clientSecretJwt` does not send it: remove it")
        }
        (OAuthMethod::Jwt, _, None) | (_, _, Some(_)) => {
            reject("JWT parameters", "set them if, and only if, `authMethod` is `clientSecretJwt`")
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct EndpointOauthOut {
    enabled: bool,
    config: Option<OAuthSummary>,
}

pub(super) async fn get_oauth(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointOauthOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let config = tenant.get_authentication(id).await?.oauth;
    Ok(Json(EndpointOauthOut { enabled: config.is_some(), config }))
}

pub(super) async fn set_oauth(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EndpointOauthConfigIn>,
) -> Result<NoContent> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    tenant.set_oauth(id, Some(OAuthConfig::try_from(body)?)).await?;
    Ok(NoContent)
}

pub(super) async fn delete_oauth(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<NoContent> {
    tenant.set_oauth(tenant.resolve_endpoint(&ids.endpoint_id).await?, None).await?;
    Ok(NoContent)
}
