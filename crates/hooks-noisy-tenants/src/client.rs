//! An API client with its own connection pool.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use hooks_test_support::WAIT_TIMEOUT;
use http_body_util::{BodyExt, Full};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Method, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use serde_json::Value;

/// Holds the response to a full batch. The rest of a longer body is read and discarded.
const MAX_KEPT_BODY_BYTES: usize = 256 << 10;

/// A request body in two parts, so that many requests can share one large suffix.
pub(crate) type RequestBody = Chain<Bytes, Bytes>;

pub(crate) fn build_body(text: String) -> RequestBody {
    Bytes::from(text).chain(Bytes::new())
}

pub(crate) struct ApiClient {
    /// Shared with the server, whose port changes at a restart.
    address: Arc<Mutex<SocketAddr>>,
    authorization: String,
    client: Client<HttpConnector, Full<RequestBody>>,
}

impl ApiClient {
    pub(crate) fn new(address: Arc<Mutex<SocketAddr>>, token: &str) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Self { address, authorization: format!("Bearer {token}"), client }
    }

    /// Sends one request to `path`, which is under `/api/v1`. An error means that no complete
    /// response arrived.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: RequestBody,
    ) -> Result<Response<Vec<u8>>> {
        let address = *self.address.lock();
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{address}/api/v1{path}"))
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(body))?;
        let exchange = async {
            let (head, mut body) = self.client.request(request).await?.into_parts();
            let mut kept_body = Vec::new();
            while let Some(frame) = body.frame().await {
                let data = frame?.into_data().unwrap_or_default();
                kept_body.extend_from_slice(
                    &data[..data.len().min(MAX_KEPT_BODY_BYTES - kept_body.len())],
                );
            }
            anyhow::Ok(Response::from_parts(head, kept_body))
        };
        let response = tokio::time::timeout(WAIT_TIMEOUT, exchange).await;
        let response = response.map_err(anyhow::Error::from).flatten();
        response.with_context(|| format!("{path} got no response"))
    }

    /// Sends a POST that must succeed, and returns the response body.
    pub(crate) async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let response = self.send(Method::POST, path, build_body(body.to_string())).await?;
        ensure!(response.status().is_success(), "{}", describe_response(path, &response));
        Ok(serde_json::from_slice(response.body())?)
    }
}

/// Formats the status and the start of the body of `response`, for an error message.
pub(crate) fn describe_response(path: &str, response: &Response<Vec<u8>>) -> String {
    let body = String::from_utf8_lossy(response.body());
    format!("{path} returned {}: {body:.300}", response.status())
}
