//! Tunnels requests through an egress proxy with `CONNECT`.
//!
//! Plain HTTP is tunnelled too. If it were forwarded, the proxy's 403 or 407 could not be
//! distinguished from the receiver's, and a retry policy would drop events because of the sender's
//! configuration.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hooks_core::{Failure, FailureKind};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, StatusCode};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use url::Url;

use crate::SendError;
use crate::error::BoxError;
use crate::failure::create_failure_from_error;
use crate::origin::{Host, Origin};
use crate::stream::BoxedStream;

pub(crate) struct Proxy {
    pub(crate) host: Host,
    pub(crate) port: u16,
    authorization: Option<HeaderValue>,
}

impl Proxy {
    /// The error never quotes `url`, which may hold a password.
    pub(crate) fn parse(url: &str) -> Result<Self, BoxError> {
        let url = Url::parse(url)?;
        if url.scheme() != "http" {
            return Err("the scheme is not `http`".into());
        }
        Ok(Self {
            host: Host::parse(url.host_str().unwrap_or_default())?,
            port: url.port().unwrap_or(80),
            authorization: build_basic_authorization(&url)?,
        })
    }

    /// Opens a tunnel to `origin` through the proxy that `stream` is connected to.
    pub(crate) async fn open_tunnel(
        &self,
        stream: TcpStream,
        origin: &Origin,
    ) -> Result<BoxedStream, SendError> {
        let to_tunnel_error = |error: hyper::Error| SendError::Tunnel(error.into());
        let request = self.build_connect_request(origin)?;
        let (mut sender, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(to_tunnel_error)?;
        let tunnel = async move {
            let response = sender.send_request(request).await.map_err(to_tunnel_error)?;
            if !response.status().is_success() {
                return Err(classify_status(response.status()));
            }
            hyper::upgrade::on(response).await.map_err(to_tunnel_error)
        };
        let driver = async { driver.with_upgrades().await.map_err(to_tunnel_error) };
        let (tunnel, ()) = tokio::try_join!(biased; tunnel, driver)?;
        Ok(Box::new(TokioIo::new(tunnel)))
    }

    fn build_connect_request(
        &self,
        origin: &Origin,
    ) -> Result<http::Request<Empty<Bytes>>, Failure> {
        let authority = origin.format_host_and_port();
        let mut request = http::Request::connect(&authority).header(HOST, &authority);
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        request.body(Empty::new()).map_err(|error| {
            create_failure_from_error(FailureKind::Dns, "parsing the URL's host", &error)
        })
    }
}

fn build_basic_authorization(url: &Url) -> Result<Option<HeaderValue>, BoxError> {
    if url.username().is_empty() && url.password().is_none() {
        return Ok(None);
    }
    let escaped = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&escaped).collect::<Vec<_>>());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}"))?;
    value.set_sensitive(true);
    Ok(Some(value))
}

fn classify_status(status: StatusCode) -> SendError {
    let cause = format!("CONNECT returned {status}").into();
    match status {
        // The credentials are the operator's, and fail for every receiver alike.
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => SendError::ProxyUnavailable(cause),
        _ => SendError::Tunnel(cause),
    }
}
