//! The messages that an OAuth 2.0 client exchanges with a token endpoint (RFC 6749 and RFC 7523).

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use data_encoding::{BASE64, BASE64URL_NOPAD, HEXLOWER};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::model::oauth::trim_credential;
use crate::{ClientAuthentication, JwtAssertion, OAuthConfig, Response, Secret, Timestamp};

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// Unreserved characters stay as they are, for servers that do not decode Basic credentials.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const MAX_ACCESS_TOKEN_BYTES: usize = 16 << 10;
/// The lifetime of a token whose response has no positive `expires_in`.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(5);
const MAX_LIFETIME: Duration = Duration::from_hours(24);
/// A token is renewed this long before it expires, or after half of its lifetime if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// The time for a request to arrive. At most a tenth of a token's lifetime is left unused for it.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

/// A request to an authorization server's token URL.
#[non_exhaustive]
pub struct TokenRequest {
    /// The request's headers.
    pub headers: HeaderMap,
    /// The encoded form.
    pub body: Bytes,
    /// Whether the server would accept the request twice. A refresh token or an assertion may be
    /// valid only once.
    pub is_repeatable: bool,
}

impl TokenRequest {
    /// Builds the request of `oauth`, with its current `refresh_token` and a signed `assertion` if
    /// it uses them.
    pub fn new(
        oauth: &OAuthConfig,
        refresh_token: Option<&Secret>,
        assertion: Option<&Secret>,
        user_agent: HeaderValue,
    ) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(USER_AGENT, user_agent);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        oauth.headers.copy_to(&mut headers);

        let mut form = match refresh_token {
            Some(token) => vec![
                ("grant_type", "refresh_token"),
                ("refresh_token", trim_credential(token.expose())),
            ],
            None => vec![("grant_type", "client_credentials")],
        };
        if let Some(value) = encode_basic_credentials(oauth).and_then(create_sensitive_value) {
            headers.insert(AUTHORIZATION, value);
        } else {
            form.push(("client_id", trim_credential(&oauth.client_id)));
            form.extend(oauth.get_client_secret().map(|secret| ("client_secret", secret)));
        }
        if let Some(assertion) = assertion {
            form.push(("client_assertion_type", ASSERTION_TYPE));
            form.push(("client_assertion", assertion.expose()));
        }
        let scope = oauth.scopes.join(" ");
        if !scope.is_empty() {
            form.push(("scope", &scope));
        }
        form.extend(oauth.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));

        let pairs: Vec<_> =
            form.iter().map(|(name, value)| encode_pair(name, '=', value)).collect();
        let is_repeatable = refresh_token.is_none() && assertion.is_none();
        Self { headers, body: pairs.join("&").into(), is_repeatable }
    }
}

impl fmt::Debug for TokenRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenRequest").finish_non_exhaustive()
    }
}

/// Returns the `Authorization` header of a token request, if `oauth` uses Basic authentication.
pub(super) fn encode_basic_credentials(oauth: &OAuthConfig) -> Option<String> {
    let ClientAuthentication::Basic(secret) = &oauth.authentication else { return None };
    let pair =
        encode_pair(trim_credential(&oauth.client_id), ':', trim_credential(secret.expose()));
    Some(format!("Basic {}", BASE64.encode(Zeroizing::new(pair).as_bytes())))
}

fn encode_pair(name: &str, separator: char, value: &str) -> String {
    let [name, value] = [name, value].map(|text| utf8_percent_encode(text, ESCAPED));
    format!("{name}{separator}{value}")
}

fn create_sensitive_value(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_maybe_shared(Bytes::from(text)).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Returns the bytes of the private key of `jwt`, as PEM or DER.
pub fn decode_private_key(jwt: &JwtAssertion) -> Zeroizing<Vec<u8>> {
    let text = trim_credential(jwt.private_key.expose());
    let characters = text.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
    let base64url = characters.map(|byte| match byte {
        b'+' => b'-',
        b'/' => b'_',
        other => other,
    });
    let decoded = if text.contains("-----BEGIN ") {
        None
    } else {
        BASE64URL_NOPAD.decode(&Zeroizing::new(base64url.collect::<Vec<u8>>())).ok()
    };
    Zeroizing::new(decoded.unwrap_or_else(|| text.into()))
}

/// Builds a client assertion that is issued at `now`. `nonce` makes it unique, and `sign` returns
/// the RS256 signature of a message.
pub fn build_assertion<E>(
    oauth: &OAuthConfig,
    jwt: &JwtAssertion,
    now: Timestamp,
    nonce: [u8; 16],
    sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, E>,
) -> Result<Secret, E> {
    let mut header = json!({"alg": "RS256", "typ": "JWT"});
    if let Some(key_id) = &jwt.key_id {
        header["kid"] = key_id.as_str().into();
    }
    let client_id = trim_credential(&oauth.client_id);
    let claims = json!({
        "iss": client_id,
        "sub": client_id,
        "aud": oauth.token_url.to_string(),
        "jti": HEXLOWER.encode(&nonce),
        "iat": now.as_secs(),
        "exp": (now + jwt.lifetime).as_secs(),
    });
    let parts = [header, claims].map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes()));
    let message = parts.join(".");
    let signature = BASE64URL_NOPAD.encode(&sign(message.as_bytes())?);
    Ok(format!("{message}.{signature}").into())
}

/// Identifies the refresh tokens that descend from the one in `oauth`, if it has one. The token URL
/// is a part of it, so that a stored token is never sent to another.
pub fn compute_refresh_token_id(oauth: &OAuthConfig) -> Option<String> {
    let first_token = trim_credential(oauth.refresh_token.as_ref()?.expose());
    let client_id = trim_credential(&oauth.client_id);
    Some(HEXLOWER.encode(&compute_digest(&(first_token, client_id, &oauth.token_url))))
}

pub(crate) fn compute_digest(value: &impl Serialize) -> [u8; 32] {
    let json = Zeroizing::new(serde_json::to_vec(value).unwrap_or_default());
    Sha256::digest(&json[..]).into()
}

/// A bearer token, with the times at which to replace it. `Debug` hides it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AccessToken {
    /// The value of the `Authorization` header.
    pub authorization: HeaderValue,
    /// The time from which a new token is requested.
    pub renew_at: Timestamp,
    /// The time from which the token is not sent, shortly before it expires.
    pub usable_until: Timestamp,
}

/// An authorization server's response to a [`TokenRequest`].
#[non_exhaustive]
pub struct TokenResponse {
    /// The token, or the reason why there is none. The reason quotes the server, and is not redacted.
    pub access_token: Result<AccessToken, String>,
    /// The refresh token for the next request, if the server issued one.
    pub refresh_token: Option<Secret>,
}

/// Any JSON type is accepted, so that one unexpected field does not lose a rotated refresh token.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseFields {
    access_token: Value,
    token_type: Value,
    expires_in: Value,
    refresh_token: Value,
    error: Value,
    error_description: Value,
}

impl TokenResponse {
    /// Parses the `response` to a request that started at `requested_at`.
    pub fn parse(response: &Response, requested_at: Timestamp) -> Self {
        let json = response.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&response.body[..]);
        // The parser's error is dropped, because it could quote a token.
        let fields: ResponseFields = serde_json::from_slice(json).unwrap_or_default();
        let describe_failure = |problem: &str| {
            let mut text = format!("the token URL responded with {}{problem}", response.status);
            for part in [&fields.error, &fields.error_description].into_iter().filter_map(get_text)
            {
                text.push_str(": ");
                text.extend(part.chars().map(|c| if c.is_control() { ' ' } else { c }));
            }
            text
        };
        if !response.status.is_success() {
            return Self { access_token: Err(describe_failure("")), refresh_token: None };
        }
        Self {
            access_token: fields.build_access_token(requested_at).map_err(describe_failure),
            refresh_token: get_text(&fields.refresh_token).map(Secret::from),
        }
    }
}

impl fmt::Debug for TokenResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenResponse").finish_non_exhaustive()
    }
}

impl ResponseFields {
    fn build_access_token(&self, requested_at: Timestamp) -> Result<AccessToken, &'static str> {
        let token = get_text(&self.access_token)
            .ok_or(", but not with a JSON object of at most 64 KiB that has an `access_token`")?;
        // Servers have many names for a bearer token. Only these are known to be something else.
        let token_type = get_text(&self.token_type).unwrap_or_default();
        if ["dpop", "mac"].iter().any(|name| name.eq_ignore_ascii_case(token_type)) {
            return Err(", but its `token_type` is not `Bearer`");
        }
        let authorization = create_sensitive_value(format!("Bearer {token}"))
            .filter(|value| value.to_str().is_ok() && token.len() <= MAX_ACCESS_TOKEN_BYTES)
            .ok_or(", but its `access_token` is not printable ASCII of at most 16 KiB")?;
        let lifetime = self.get_lifetime();
        let expires_at = requested_at + lifetime;
        Ok(AccessToken {
            authorization,
            renew_at: expires_at - RENEWAL_MARGIN.min(lifetime / 2),
            usable_until: expires_at - EXPIRY_MARGIN.min(lifetime / 10),
        })
    }

    /// Some servers send `expires_in` as a string.
    fn get_lifetime(&self) -> Duration {
        match self.expires_in.as_f64().or_else(|| get_text(&self.expires_in)?.parse().ok()) {
            Some(seconds) if seconds > 0.0 => {
                Duration::from_secs_f64(seconds.min(MAX_LIFETIME.as_secs_f64()))
            }
            _ => DEFAULT_LIFETIME,
        }
    }
}

fn get_text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}
