//! Validation of an endpoint's OAuth client and certificates. The dispatcher parses their keys.

use std::time::Duration;

use crate::model::oauth::trim_credential;
use crate::{ClientAuthentication, EndpointConfig, Headers, InvalidInput, OAuthConfig};

const MAX_OAUTH_BYTES: usize = 32 << 10;
const MAX_PEM_BYTES: usize = 64 << 10;
const MAX_ASSERTION_LIFETIME: Duration = Duration::from_hours(24);

/// The form parameters that have a setting of their own.
const RESERVED_PARAMETERS: &[&str] = &[
    "client_assertion",
    "client_assertion_type",
    "client_id",
    "client_secret",
    "grant_type",
    "refresh_token",
];

pub(super) fn check_authentication(config: &EndpointConfig) -> Result<(), InvalidInput> {
    for (field, pem) in
        [("client identity", &config.client_identity), ("trusted roots", &config.trusted_roots)]
    {
        let Some(pem) = pem else { continue };
        if pem.expose().len() > MAX_PEM_BYTES {
            return Err(InvalidInput::from_size(field, "be at most 64 KiB", pem.expose().len()));
        }
        if !config.url.is_https() {
            let problem = "the endpoint's URL must start with https://";
            return Err(InvalidInput::from_problem(field, problem));
        }
    }
    let Some(oauth) = &config.oauth else { return Ok(()) };
    if config.url.authorization().is_some() || has_authorization(&config.headers) {
        let problem = "an endpoint cannot have both an OAuth client and an `Authorization` header \
                       or a user name in its URL: remove one of them";
        return Err(InvalidInput::from_problem("OAuth settings", problem));
    }
    check_oauth(oauth)
}

pub(crate) fn has_authorization(headers: &Headers) -> bool {
    headers.iter().any(|(name, _)| name == "authorization")
}

fn check_oauth(oauth: &OAuthConfig) -> Result<(), InvalidInput> {
    let size_bytes = oauth.size_bytes();
    if size_bytes > MAX_OAUTH_BYTES {
        return Err(InvalidInput::from_size("OAuth settings", "be at most 32 KiB", size_bytes));
    }
    if oauth.token_url.authorization().is_some() {
        let problem = "it has a user name or password: set the client id and secret instead";
        return Err(InvalidInput::from_problem("token URL", problem));
    }
    for (field, value) in [
        ("client id", Some(oauth.client_id.as_str())),
        ("client secret", oauth.get_client_secret()),
        ("refresh token", oauth.refresh_token.as_ref().map(|token| token.expose())),
    ] {
        if value.is_some_and(|value| trim_credential(value).is_empty()) {
            return Err(InvalidInput::from_problem(field, "it must not be empty"));
        }
    }
    for scope in &oauth.scopes {
        if scope.trim().is_empty() || scope.contains(char::is_control) {
            return Err(InvalidInput::from_text("scope", "be one line that is not empty", scope));
        }
    }
    for name in oauth.parameters.keys() {
        let repeats_scope = name == "scope" && !oauth.scopes.is_empty();
        if name.is_empty() || repeats_scope || RESERVED_PARAMETERS.contains(&name.as_str()) {
            let rule = "have a name that no other OAuth setting sends";
            return Err(InvalidInput::from_text("token request parameter", rule, name));
        }
    }
    check_client_authentication(oauth)
}

fn check_client_authentication(oauth: &OAuthConfig) -> Result<(), InvalidInput> {
    match &oauth.authentication {
        ClientAuthentication::Basic(_) if has_authorization(&oauth.headers) => {
            let problem = "Basic client authentication sets `Authorization`: remove the header";
            Err(InvalidInput::from_problem("token request header", problem))
        }
        ClientAuthentication::Jwt(jwt)
            if jwt.lifetime.as_secs() == 0 || jwt.lifetime > MAX_ASSERTION_LIFETIME =>
        {
            let actual = format!("{:?}", jwt.lifetime);
            Err(InvalidInput::from_value("JWT lifetime", "be 1 second to 24 hours", actual))
        }
        ClientAuthentication::Public if oauth.refresh_token.is_none() => {
            let problem = "the client credentials grant requires one";
            Err(InvalidInput::from_problem("client secret", problem))
        }
        _ => Ok(()),
    }
}
