//! The receiver of every scenario: hyper on loopback, verifying each request. It is separate from
//! the tests' receiver, because its work per request is part of every figure.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use hooks_dispatch::{Bytes, Clock, SystemClock};
use hooks_test_support::tcp_server::bind_loopback;
use hooks_verify::Verifier;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::arrivals::ArrivalTracker;
use crate::workload::Workload;
use crate::{oauth, tls};

/// The receiver responds to this payload with 500, and does not count it.
pub(crate) const FAILING_PAYLOAD: &str = "{}";

/// Serves all of a workload's endpoints, each at a path of its own, until the process ends.
pub(crate) struct BenchReceiver {
    pub(crate) address: SocketAddr,
    pub(crate) tracker: ArrivalTracker,
    workload: Workload,
    verifier: Verifier,
    urls: Vec<String>,
    /// Whether the first attempt of each delivery has been failed.
    has_failed: Vec<AtomicBool>,
}

impl BenchReceiver {
    pub(crate) fn start(workload: Workload) -> Result<Arc<Self>> {
        let listener = bind_loopback()?;
        let address = listener.local_addr()?;
        let origin = format!("{}://{address}", if workload.tls { "https" } else { "http" });
        let failable_count =
            if workload.failures.is_some() { workload.delivery_count() } else { 0 };
        let receiver = Arc::new(Self {
            address,
            tracker: ArrivalTracker::new(workload.delivery_count()),
            workload,
            verifier: Verifier::new(workload.signature.scheme(), [workload.signature.secret()])?,
            urls: (0..workload.endpoint_count()).map(|n| format!("{origin}/{n}")).collect(),
            has_failed: (0..failable_count).map(|_| AtomicBool::new(false)).collect(),
        });
        let tls = workload.tls.then(|| tls::create_acceptor(workload.http2)).transpose()?;
        tokio::spawn(receiver.clone().accept(listener, tls));
        Ok(receiver)
    }

    pub(crate) fn url(&self, endpoint: usize) -> String {
        self.urls[endpoint].clone()
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => return self.tracker.record_error(&error.into()),
            };
            self.tracker.record_connection();
            let receiver = self.clone();
            let tls = tls.clone();
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) if receiver.workload.http2 => {
                        receiver.serve_http2(tls.accept(stream).await?).await
                    }
                    Some(tls) => receiver.serve(tls.accept(stream).await?).await,
                    None => receiver.serve(stream).await,
                }
            });
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        let service = service_fn(|request| self.respond(request));
        Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn serve_http2(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<()> {
        let service = service_fn(|request| {
            let receiver = self.clone();
            async move { receiver.respond(request).await }
        });
        let builder = http2::Builder::new(TokioExecutor::new());
        Ok(builder.serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        if self.workload.oauth && request.uri().path() == oauth::TOKEN_PATH {
            request.into_body().collect().await.ok();
            return Ok(Response::new(Full::new(oauth::build_token_response())));
        }
        let mut response = Response::default();
        *response.status_mut() = self.receive(request).await.unwrap_or_else(|error| {
            self.tracker.record_error(&error);
            StatusCode::BAD_REQUEST
        });
        Ok(response)
    }

    async fn receive(&self, request: Request<Incoming>) -> Result<StatusCode> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(!self.workload.oauth || oauth::has_access_token(&head.headers), "no access token");
        let endpoint: usize = head.uri.path().trim_start_matches('/').parse()?;
        let url = self.urls.get(endpoint).context("there is no such endpoint")?;
        let signed = hooks_verify::Request { method: "POST", url, headers: &head.headers };
        let body = self.verifier.verify(signed, &body, SystemClock.now().as_secs())?;
        if body[..] == *FAILING_PAYLOAD.as_bytes() {
            return Ok(StatusCode::INTERNAL_SERVER_ERROR);
        }
        if !self.workload.delay.is_zero() {
            tokio::time::sleep(self.workload.delay).await;
        }
        for event in self.workload.events_in(&body) {
            let event = event.context("the payload has no number")?;
            let delivery = self.workload.get_delivery_index(event, endpoint);
            let delivery = delivery.context("the payload was not published to this endpoint")?;
            match self.workload.get_failure_status(event) {
                Some(status) if !self.has_failed[delivery].swap(true, Relaxed) => {
                    return Ok(status);
                }
                _ => self.tracker.record(delivery),
            }
        }
        Ok(StatusCode::OK)
    }
}
