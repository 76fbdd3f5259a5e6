//! The settings with which an endpoint's OAuth 2.0 access tokens are requested.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::text::count_text_bytes;
use crate::{EndpointUrl, Headers, InvalidInput, Secret};

/// The OAuth 2.0 client that gets an endpoint's access tokens. It is sealed with the endpoint, and
/// `Debug` shows no secret.
///
/// ```
/// use hooks_core::{ClientAuthentication, OAuthConfig};
///
/// let authentication = ClientAuthentication::Basic("client secret".into());
/// let oauth = OAuthConfig::new("https://login.example/token", "shop", authentication)?
///     .scopes(["webhooks:write"])
///     .parameter("audience", "https://api.example");
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OAuthConfig {
    /// The authorization server's token endpoint, without a user name or password.
    pub token_url: EndpointUrl,
    /// The client's id at the authorization server.
    pub client_id: String,
    /// How the client proves its identity in a token request.
    pub authentication: ClientAuthentication,
    /// Selects the refresh token grant instead of the client credentials grant. This is the first
    /// refresh token: the dispatcher stores those that replace it separately.
    pub refresh_token: Option<Secret>,
    /// The scopes to request. If it is empty, the server chooses.
    pub scopes: Vec<String>,
    /// Further form parameters of a token request. The values are treated as credentials.
    pub parameters: BTreeMap<String, String>,
    /// Further headers of a token request.
    pub headers: Headers,
}

/// How an OAuth client proves its identity to the authorization server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientAuthentication {
    /// The client secret, in an `Authorization: Basic` header (`client_secret_basic`).
    Basic(Secret),
    /// The client secret, in the form (`client_secret_post`).
    Post(Secret),
    /// An assertion that is signed with the client's private key (`private_key_jwt`).
    Jwt(JwtAssertion),
    /// Only the client's id. It requires a refresh token.
    Public,
}

/// The settings of a client assertion (RFC 7523), which is signed with RS256.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JwtAssertion {
    /// An RSA key of 2048 to 4096 bits: PEM, or the base64 of PEM or DER.
    pub private_key: Secret,
    /// The assertion's `kid` header.
    pub key_id: Option<String>,
    /// The time for which an assertion is valid, from 1 second to 24 hours.
    pub lifetime: Duration,
}

impl JwtAssertion {
    /// Creates assertions that `private_key` signs, with no key id and a lifetime of 5 minutes.
    pub fn new(private_key: impl Into<Secret>) -> Self {
        Self { private_key: private_key.into(), key_id: None, lifetime: Duration::from_mins(5) }
    }
}

impl OAuthConfig {
    /// Creates a client of the client credentials grant. Fails if `token_url` is not a valid URL.
    pub fn new(
        token_url: impl AsRef<str>,
        client_id: impl Into<String>,
        authentication: ClientAuthentication,
    ) -> Result<Self, InvalidInput> {
        let token_url = token_url.as_ref().parse().map_err(|error| match error {
            InvalidInput::Url(problem) => InvalidInput::from_problem("token URL", problem),
            other => other,
        })?;
        Ok(Self {
            token_url,
            client_id: client_id.into(),
            authentication,
            refresh_token: None,
            scopes: Vec::new(),
            parameters: BTreeMap::new(),
            headers: Headers::default(),
        })
    }

    /// Uses the refresh token grant, starting with `token`.
    #[must_use]
    pub fn refresh_token(self, token: impl Into<Secret>) -> Self {
        Self { refresh_token: Some(token.into()), ..self }
    }

    /// Requests `scopes`.
    #[must_use]
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { scopes: scopes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Adds the form parameter `name` to every token request.
    #[must_use]
    pub fn parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.insert(name.into(), value.into());
        self
    }

    /// Adds the header `name` to every token request. Fails as [`Headers::set`] does.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, InvalidInput> {
        self.headers.set(name, value)?;
        Ok(self)
    }

    pub(crate) fn get_client_secret(&self) -> Option<&str> {
        match &self.authentication {
            ClientAuthentication::Basic(secret) | ClientAuthentication::Post(secret) => {
                Some(trim_credential(secret.expose()))
            }
            ClientAuthentication::Jwt(_) | ClientAuthentication::Public => None,
        }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        let authentication_bytes = match &self.authentication {
            ClientAuthentication::Basic(secret) | ClientAuthentication::Post(secret) => {
                secret.expose().len()
            }
            ClientAuthentication::Jwt(jwt) => {
                jwt.private_key.expose().len() + jwt.key_id.as_ref().map_or(0, String::len)
            }
            ClientAuthentication::Public => 0,
        };
        let parameters = self.parameters.keys().chain(self.parameters.values());
        size_of::<Self>()
            + authentication_bytes
            + self.token_url.expose().len()
            + self.refresh_token.as_ref().map_or(0, |token| token.expose().len())
            + count_text_bytes(parameters.chain(&self.scopes).chain([&self.client_id]))
            + self.headers.size_bytes()
    }
}

/// Removes the byte-order mark and the line ending of a value that was read from a file.
pub(crate) fn trim_credential(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

impl fmt::Debug for OAuthConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthConfig")
            .field("token_url", &self.token_url)
            .field("client_id", &self.client_id)
            .field("authentication", &self.authentication)
            .field("refresh_token", &self.refresh_token)
            .field("scopes", &self.scopes)
            .field("parameters", &self.parameters.keys())
            .field("headers", &self.headers)
            .finish()
    }
}
