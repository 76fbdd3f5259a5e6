//! Operations on an endpoint's OAuth client and certificates. None of them returns a secret.

use std::collections::BTreeMap;

use hooks_dispatch::{ClientAuthentication, EndpointId, OAuthConfig, Pem};
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::endpoint_editor::EndpointEditor;
use super::tenant::TenantService;
use crate::error::Result;

/// How an endpoint's requests are authenticated, as a caller may see it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuthenticationSummary {
    /// The OAuth client, if the endpoint has one.
    pub oauth: Option<OAuthSummary>,
    /// Whether the endpoint has a client certificate.
    pub has_client_identity: bool,
    /// Whether the endpoint has roots of its own.
    pub has_trusted_roots: bool,
}

/// An OAuth client without its secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "api", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OAuthSummary {
    /// How access tokens are granted.
    pub grant_type: OAuthGrantType,
    /// How the client authenticates.
    pub auth_method: OAuthMethod,
    /// The client's id.
    pub client_id: String,
    /// Only the origin, for a token without `ViewEndpointSecret`.
    pub token_url: String,
    /// The requested scopes.
    pub scopes: Vec<String>,
    /// The parameters whose names are not sensitive. Empty without `ViewEndpointSecret`.
    pub extra_params: BTreeMap<String, String>,
    /// The headers whose names are not sensitive. Empty without `ViewEndpointSecret`.
    pub extra_headers: BTreeMap<String, String>,
}

/// An OAuth grant type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum OAuthGrantType {
    /// The client's own credentials get an access token.
    ClientCredentials,
    /// A refresh token gets an access token.
    RefreshToken,
}

/// A method of OAuth client authentication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(schemars::JsonSchema))]
pub enum OAuthMethod {
    /// The client's id and secret, in an `Authorization` header.
    #[serde(rename = "clientSecretBasic")]
    Basic,
    /// The client's id and any secret, in the form.
    #[serde(rename = "clientSecretPost")]
    Post,
    /// A signed assertion.
    #[serde(rename = "clientSecretJwt")]
    Jwt,
}

impl TenantService {
    /// Returns how the requests of the endpoint `id` are authenticated.
    pub async fn get_authentication(&self, id: EndpointId) -> Result<AuthenticationSummary> {
        let config = self.dispatcher.endpoint(id).await?.config;
        Ok(AuthenticationSummary {
            oauth: config.oauth.map(|oauth| summarize_oauth(&oauth, &self.caller)),
            has_client_identity: config.client_identity.is_some(),
            has_trusted_roots: config.trusted_roots.is_some(),
        })
    }

    /// Replaces or removes the OAuth client of the endpoint `id`.
    pub async fn set_oauth(&self, id: EndpointId, oauth: Option<OAuthConfig>) -> Result<()> {
        self.edit_endpoint(id, |editor| editor.set_oauth(oauth.clone())).await
    }

    /// Replaces or removes the client certificate and private key of the endpoint `id`.
    pub async fn set_client_identity(&self, id: EndpointId, identity: Option<Pem>) -> Result<()> {
        self.edit_endpoint(id, |editor| editor.set_client_identity(identity.clone())).await
    }

    /// Replaces or removes the roots that are trusted for the endpoint `id`.
    pub async fn set_trusted_roots(&self, id: EndpointId, roots: Option<Pem>) -> Result<()> {
        self.edit_endpoint(id, |editor| editor.config.trusted_roots.clone_from(&roots)).await
    }

    async fn edit_endpoint(
        &self,
        id: EndpointId,
        edit: impl Fn(&mut EndpointEditor),
    ) -> Result<()> {
        let update = self.update_endpoint(id, |editor| {
            edit(editor);
            Ok(())
        });
        update.await.map(drop)
    }
}

fn summarize_oauth(oauth: &OAuthConfig, caller: &Caller) -> OAuthSummary {
    let copy_if_visible = |(name, value): (&str, &str)| {
        caller.can_view_header(name).then(|| (name.to_owned(), value.to_owned()))
    };
    let parameters = oauth.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    OAuthSummary {
        grant_type: match oauth.refresh_token {
            Some(_) => OAuthGrantType::RefreshToken,
            None => OAuthGrantType::ClientCredentials,
        },
        auth_method: match oauth.authentication {
            ClientAuthentication::Basic(_) => OAuthMethod::Basic,
            ClientAuthentication::Post(_) | ClientAuthentication::Public => OAuthMethod::Post,
            ClientAuthentication::Jwt(_) => OAuthMethod::Jwt,
        },
        client_id: oauth.client_id.clone(),
        token_url: caller.format_display_url(&oauth.token_url),
        scopes: oauth.scopes.clone(),
        extra_params: parameters.filter_map(copy_if_visible).collect(),
        extra_headers: oauth.headers.iter().filter_map(copy_if_visible).collect(),
    }
}
