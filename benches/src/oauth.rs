//! The authorization server of the OAuth rows, which the receiver hosts.

use std::sync::LazyLock;

use hooks_dispatch::{Bytes, ClientAuthentication, EndpointConfig, OAuthConfig};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;

pub(crate) const TOKEN_PATH: &str = "/token";
/// About the size of a JWT that is signed with RS256.
const TOKEN_BYTES: usize = 800;

static ACCESS_TOKEN: LazyLock<String> = LazyLock::new(|| "t".repeat(TOKEN_BYTES));

/// Gives the endpoint `config` a client whose token URL has the endpoint's own origin.
pub(crate) fn add_client(config: EndpointConfig) -> EndpointConfig {
    let url = config.url.to_string();
    let (origin, _) = url.rsplit_once('/').expect("a URL has a path");
    let authentication = ClientAuthentication::Basic("client-secret".into());
    let oauth = OAuthConfig::new(format!("{origin}{TOKEN_PATH}"), "benchmark", authentication);
    config.oauth(oauth.expect("the origin is that of a valid URL"))
}

pub(crate) fn build_token_response() -> Bytes {
    format!(r#"{{"access_token": "{}", "expires_in": 3600}}"#, *ACCESS_TOKEN).into()
}

pub(crate) fn has_access_token(headers: &HeaderMap) -> bool {
    let token =
        headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    token == Some(ACCESS_TOKEN.as_bytes())
}
