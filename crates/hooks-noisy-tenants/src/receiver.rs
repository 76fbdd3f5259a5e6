//! A receiver on loopback that keeps no request body, so that thousands of large requests can be
//! in flight.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use hooks_test_support::tcp_server::spawn_tcp_server;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

/// The start of every payload. The event's number and a comma follow.
pub(crate) const PAYLOAD_PREFIX: &str = r#"{"event":"#;
/// Holds [`PAYLOAD_PREFIX`], any number and the comma.
const KEPT_BODY_BYTES: usize = 32;

/// One event at one endpoint. The endpoint's number is the path of its URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Delivery {
    pub(crate) event: usize,
    pub(crate) endpoint: usize,
}

/// Starts a receiver on the current runtime. It reads each request, awaits `handle_delivery`, and
/// responds with 200. It closes the connection of a request that it cannot parse.
pub(crate) fn spawn_receiver<F>(
    handle_delivery: impl Fn(Delivery) -> F + Clone + Send + 'static,
) -> Result<SocketAddr>
where
    F: Future<Output = ()> + Send + 'static,
{
    let service = service_fn(move |request| {
        let handle_delivery = handle_delivery.clone();
        async move {
            let delivery = read_delivery(request).await?;
            handle_delivery(delivery).await;
            anyhow::Ok(Response::new(Empty::<Bytes>::new()))
        }
    });
    Ok(spawn_tcp_server(move |stream| {
        stream.set_nodelay(true).ok();
        http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone())
    })?)
}

async fn read_delivery(request: Request<Incoming>) -> Result<Delivery> {
    let endpoint = request.uri().path().trim_start_matches('/').parse()?;
    let mut body = request.into_body();
    let mut kept_body = Vec::with_capacity(KEPT_BODY_BYTES);
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        kept_body.extend_from_slice(&data[..data.len().min(KEPT_BODY_BYTES - kept_body.len())]);
    }
    let text = String::from_utf8_lossy(&kept_body);
    let fields = text.strip_prefix(PAYLOAD_PREFIX).and_then(|fields| fields.split_once(','));
    let (event, _) = fields.with_context(|| format!("payload {text:?} has no event number"))?;
    Ok(Delivery { event: event.parse()?, endpoint })
}
