//! Decides which parts of an endpoint and its request are credentials.

use data_encoding::BASE64;
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use crate::model::oauth::trim_credential;
use crate::request::oauth::encode_basic_credentials;
use crate::{Endpoint, EndpointUrl, Headers, OAuthConfig, UnsignedRequest};

/// Shorter values, such as `eu` or `true`, occur in ordinary responses and are not redacted.
pub(super) const MIN_CREDENTIAL_BYTES: usize = 6;
/// Shorter path segments, such as `orders` or `webhook`, are names of routes.
const MIN_PATH_TOKEN_BYTES: usize = 8;
/// Longer path segments that are known to be names of routes.
const ROUTE_NAMES: &[&str] = &[
    "callback",
    "callbacks",
    "endpoint",
    "endpoints",
    "incoming",
    "integration",
    "integrations",
    "notification",
    "notifications",
    "receiver",
    "services",
    "webhooks",
];

/// The byte strings to redact. Their total size is linear in that of the endpoint and the headers.
pub(super) struct Credentials(Zeroizing<Vec<Vec<u8>>>);

impl Credentials {
    pub(super) fn collect(
        endpoint: &Endpoint,
        event_headers: Option<&Headers>,
        transformed: Option<&UnsignedRequest>,
    ) -> Self {
        let mut credentials = Self(Zeroizing::default());
        let config = &endpoint.config;
        for (name, value) in
            config.headers.iter().chain(event_headers.into_iter().flat_map(Headers::iter))
        {
            credentials.add_header(name, value);
        }
        credentials.add_url(&config.url);
        for value in config.transformation.iter().flat_map(|it| it.variables.values()) {
            credentials.add_header("", value);
        }
        if let Some(oauth) = &config.oauth {
            credentials.add_oauth(oauth);
        }
        if let Some(request) = transformed {
            for (name, value) in request.headers.iter() {
                credentials.add_header(name, value);
            }
            credentials.add_url(&request.url);
        }
        let retired_secrets = endpoint.retired_secrets.iter().map(|retired| &retired.secret);
        for secret in config.secret.iter().chain(retired_secrets) {
            credentials.add_secret(secret.expose().trim());
        }
        credentials
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }

    fn add_bytes(&mut self, value: &[u8]) {
        if value.len() >= MIN_CREDENTIAL_BYTES {
            self.0.push(value.to_vec());
        }
    }

    /// Adds `value` as it is sent, and percent-decoded.
    fn add_text(&mut self, value: &str) {
        self.add_bytes(value.as_bytes());
        if value.contains('%') {
            self.add_bytes(&Zeroizing::new(percent_decode_str(value).collect::<Vec<u8>>()));
        }
    }

    fn add_secret(&mut self, secret: &str) {
        self.add_bytes(secret.as_bytes());
        if let Some(key) = secret.strip_prefix("whsec_").or(secret.strip_prefix("whsk_")) {
            self.add_bytes(key.as_bytes());
        }
    }

    fn add_oauth(&mut self, oauth: &OAuthConfig) {
        let refresh_token = oauth.refresh_token.iter().map(|token| trim_credential(token.expose()));
        let parameters = oauth.parameters.values().map(String::as_str);
        for value in refresh_token.chain(oauth.get_client_secret()).chain(parameters) {
            self.add_text(value);
        }
        // Not decoded, because the client id in it is no credential.
        if let Some(value) = encode_basic_credentials(oauth).map(Zeroizing::new) {
            self.add_text(value.trim_start_matches("Basic "));
        }
        for (name, value) in oauth.headers.iter() {
            self.add_header(name, value);
        }
        self.add_query(&oauth.token_url);
    }

    pub(super) fn add_header(&mut self, name: &str, value: &str) {
        let value = value.trim();
        self.add_text(value);
        let Some((scheme, token)) = value.split_once(' ') else { return };
        let token = token.trim_start();
        let is_basic = scheme.eq_ignore_ascii_case("basic");
        if is_basic || scheme.eq_ignore_ascii_case("bearer") || name == "authorization" {
            self.add_text(token);
        }
        if is_basic && let Ok(user_and_password) = BASE64.decode(token.as_bytes()) {
            let user_and_password = Zeroizing::new(user_and_password);
            self.add_bytes(&user_and_password);
            for part in user_and_password.splitn(2, |byte| *byte == b':') {
                self.add_bytes(part);
            }
        }
    }

    fn add_url(&mut self, url: &EndpointUrl) {
        // The Basic value holds the percent-decoded user and password.
        if let Some(value) = url.authorization().and_then(|value| value.to_str().ok()) {
            self.add_header("authorization", value);
        }
        for segment in url.uri().path().split('/') {
            let is_route_name = ROUTE_NAMES.iter().any(|name| name.eq_ignore_ascii_case(segment));
            if segment.len() >= MIN_PATH_TOKEN_BYTES && !is_route_name {
                self.add_text(segment);
            }
        }
        self.add_query(url);
    }

    fn add_query(&mut self, url: &EndpointUrl) {
        for parameter in url.uri().query().unwrap_or_default().split('&') {
            let value = parameter.split_once('=').map_or(parameter, |(_name, value)| value);
            self.add_text(value);
            if value.contains('+') {
                self.add_text(&Zeroizing::new(value.replace('+', " ")));
            }
            // A base64 token that is the whole parameter: its padding is not a separator.
            if value.bytes().all(|byte| byte == b'=') && parameter.len() >= MIN_PATH_TOKEN_BYTES {
                self.add_text(parameter);
            }
        }
    }
}
