//! The HTTP client for a running server's API.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hooks_dispatch::{Bytes, EndpointUrl};
use hooks_server::wire::ErrorOut;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::options::{DEFAULT_STORE_PATH, GeneratedCredential, check_secret, read_secret};
use crate::terminal::escape_line;

const DEFAULT_SERVER: &str = "http://127.0.0.1:8071";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// Not `Debug`, since it holds the token.
#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct ClientOptions {
    /// The server's URL
    #[arg(long, env = "HOOKS_SERVER", hide_env_values = true, value_name = "URL", default_value = DEFAULT_SERVER)]
    server: String,

    /// The admin token [default: for the default server, the one in hooks.db.token]
    #[arg(long, env = "HOOKS_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,

    /// A file that contains the token; takes precedence over --token
    #[arg(long, env = "HOOKS_TOKEN_FILE", value_name = "PATH")]
    token_file: Option<PathBuf>,

    /// The directory that holds hooks.db.token [default: the working directory]
    #[arg(long, env = "HOOKS_SECRETS_DIR", value_name = "PATH")]
    secrets_dir: Option<PathBuf>,

    /// Print JSON instead of a table
    #[arg(long)]
    pub(crate) json: bool,
}

impl ClientOptions {
    pub(crate) fn build_client(&self) -> Result<ApiClient> {
        let url: EndpointUrl = self.server.parse().context("--server")?;
        let is_plain = url.uri().query().is_none() && url.expose() == url.to_string();
        ensure!(is_plain, "--server takes no query, user name or password");
        let authorization = HeaderValue::try_from(format!("Bearer {}", self.read_token()?.trim()));
        Ok(ApiClient {
            http: legacy::Client::builder(TokioExecutor::new()).build(build_connector()),
            url: url.expose().trim_end_matches('/').trim_end_matches("/api/v1").to_owned(),
            authorization: authorization.context("the token contains a control character")?,
        })
    }

    fn read_token(&self) -> Result<String> {
        let local_token_path = GeneratedCredential::AdminToken
            .get_path(DEFAULT_STORE_PATH.as_ref(), self.secrets_dir.as_deref());
        match (&self.token_file, &self.token) {
            (Some(path), _) => read_secret(path),
            (_, Some(token)) => Ok(check_secret("--token or HOOKS_TOKEN", token)?
                .trim_start_matches('\u{feff}')
                .to_owned()),
            // The local server's token is never sent to another server by default.
            _ if self.server == DEFAULT_SERVER && local_token_path.exists() => {
                read_secret(&local_token_path)
            }
            _ => bail!("set HOOKS_TOKEN, or give --token-file"),
        }
    }
}

pub(crate) struct ApiClient {
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: String,
    authorization: HeaderValue,
}

impl ApiClient {
    /// `path` is relative to `/api/v1`. Pass user input through [`encode_url_component`].
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call_api(Method::GET, path, Vec::new()).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.call_api(Method::POST, path, serde_json::to_vec(body)?).await
    }

    async fn call_api<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1{path}", self.url))
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_TYPE, "application/json")
            .body(body.into())?;
        let result = tokio::time::timeout(REQUEST_TIMEOUT, self.send_request(request)).await;
        let result = result.unwrap_or_else(|_| Err(anyhow!("timed out after {REQUEST_TIMEOUT:?}")));
        let (status, body) = result.with_context(|| format!("no response from {}", self.url))?;
        let describe_unexpected =
            || format!("{} responded with {status}, but not as a hooks API does", self.url);
        if status.is_success() {
            return serde_json::from_slice(&body).ok().with_context(describe_unexpected);
        }
        let error: ErrorOut =
            serde_json::from_slice(&body).ok().with_context(describe_unexpected)?;
        bail!("{} ({status})", escape_line(&error.to_string()))
    }

    async fn send_request(&self, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes)> {
        let response = self.http.request(request).await.map_err(|error| {
            match hooks_tls::find_tls_error(&error) {
                Some(error) => anyhow!("TLS handshake: {}", hooks_tls::describe_error(error)),
                None => error.into(),
            }
        })?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        Ok((head.status, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
    }
}

/// Percent-encodes `text` for use as a path segment or a query value.
pub(crate) fn encode_url_component(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn build_connector() -> HttpsConnector<HttpConnector> {
    let config = hooks_tls::build_client_config(hooks_tls::load_system_roots());
    HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http1().build()
}
