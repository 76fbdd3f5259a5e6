//! An API client that picks a running server at random for each call, like a load balancer.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hooks_test_support::WAIT_TIMEOUT;
use http_body_util::{BodyExt, Full};
use hyper::{Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Handle;

pub(crate) struct ApiClient {
    pub(crate) token: String,
    pub(crate) servers: Mutex<Vec<SocketAddr>>,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl ApiClient {
    pub(crate) fn new(token: String) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Self { token, servers: Mutex::default(), client }
    }

    /// Sends one request to `route`, a method and a path under `/api/v1`. An error means that no
    /// response arrived within `timeout`.
    pub(crate) async fn send(
        &self,
        route: &str,
        idempotency_key: &str,
        body: Bytes,
        timeout: Duration,
    ) -> Result<(StatusCode, Bytes)> {
        let server = fastrand::choice(self.servers.lock().iter().copied());
        let (method, path) = route
            .split_once(' ')
            .with_context(|| format!("route {route:?} is not `METHOD PATH`"))?;
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}/api/v1{path}", server.context("no server is up")?))
            .header("authorization", format!("Bearer {}", self.token))
            .header("idempotency-key", idempotency_key)
            .body(body.into())?;
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            Ok((head.status, body.collect().await?.to_bytes()))
        };
        tokio::time::timeout(timeout, exchange).await?
    }

    /// Makes a blocking call that must succeed. An empty response body is returned as null.
    pub(crate) fn call(&self, route: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let response = Handle::current().block_on(self.send(route, "", body, WAIT_TIMEOUT));
        let (status, body) = response.with_context(|| format!("{route} got no response"))?;
        ensure!(status.is_success(), "{route} returned {status}: {body:?}");
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    pub(crate) fn get(&self, path: &str) -> Result<Value> {
        self.call(&format!("GET {path}"), &Value::Null)
    }
}
