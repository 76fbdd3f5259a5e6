//! Webhook receivers on loopback.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Request, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use hooks_core::{DeliveryId, Timestamp};
use hooks_verify::{Scheme, Verifier};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::watch;

use crate::tcp_server::spawn_tcp_server;
use crate::wait_until::wait_until;

/// An HTTP request with its complete body.
#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    /// The request method.
    pub method: Method,
    /// The request target: a path and a query.
    pub uri: Uri,
    /// The request headers.
    pub headers: HeaderMap,
    /// The request body.
    pub body: Bytes,
}

impl ReceivedRequest {
    /// Returns the value of the header `name`. Panics if it is missing or not ASCII.
    pub fn get_header(&self, name: &str) -> &str {
        self.headers[name].to_str().expect("the header value is ASCII")
    }

    /// Parses the `webhook-delivery` header. Panics if it is missing or invalid.
    pub fn get_delivery_id(&self) -> DeliveryId {
        self.get_header("webhook-delivery").parse().expect("webhook-delivery is a delivery id")
    }

    /// Returns whether the request has a native signature by `secret` that is valid at `now`.
    pub fn is_signed_with(&self, secret: &str, now: Timestamp) -> bool {
        let verifier = Verifier::new(Scheme::native(), [secret]).expect("the secret is valid");
        verifier.verify(&self.headers, &self.body, now.as_secs()).is_ok()
    }
}

/// Serves HTTP/1.1 with `handle_request` until the current Tokio runtime shuts down, and returns
/// the server's address. Unlike [`Receiver`], it stores no request.
pub fn spawn_http_server<F>(
    handle_request: impl Fn(ReceivedRequest) -> F + Send + Sync + 'static,
) -> io::Result<SocketAddr>
where
    F: Future<Output: IntoResponse> + Send + 'static,
{
    let handle_request = Arc::new(handle_request);
    let service = service_fn(move |request: Request<Incoming>| {
        let handle_request = handle_request.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await?.to_bytes();
            let request =
                ReceivedRequest { method: head.method, uri: head.uri, headers: head.headers, body };
            Ok::<_, hyper::Error>(handle_request(request).await.into_response())
        }
    });
    spawn_tcp_server(move |stream| {
        stream.set_nodelay(true).ok();
        http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone())
    })
}

/// Returns the response to a request, or `None` to never respond.
type Responder = Box<dyn FnMut(&ReceivedRequest) -> Option<Response> + Send>;

struct ReceiverState {
    responder: Responder,
    requests: Vec<ReceivedRequest>,
}

/// An HTTP server that records every request. It responds with 200 until configured otherwise.
pub struct Receiver {
    address: SocketAddr,
    state: Arc<Mutex<ReceiverState>>,
    is_paused: watch::Sender<bool>,
    _runtime: Option<Runtime>,
}

impl Receiver {
    /// Starts a receiver on the current Tokio runtime, or on its own in a synchronous test.
    pub fn start() -> Self {
        let runtime = Handle::try_current().is_err().then(|| {
            let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
            runtime.expect("failed to build the receiver's runtime")
        });
        let _runtime_guard = runtime.as_ref().map(Runtime::enter);

        let responder: Responder = Box::new(|_| Some(StatusCode::OK.into_response()));
        let state = Arc::new(Mutex::new(ReceiverState { responder, requests: Vec::new() }));
        let (is_paused, pause_changes) = watch::channel(false);
        let server_state = state.clone();
        let address = spawn_http_server(move |request| {
            record_and_respond(server_state.clone(), pause_changes.clone(), request)
        });
        let address = address.expect("failed to listen on loopback");
        Self { address, state, is_paused, _runtime: runtime }
    }

    /// Returns the URL of `path`, which starts with a slash, on this receiver.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Responds to every later request with `status_code`.
    pub fn respond_with_status(&self, status_code: u16) {
        let status_code = StatusCode::from_u16(status_code).expect("status_code is in 100..1000");
        self.respond_with(move |_| Some(status_code));
    }

    /// Responds to every later request with the result of `responder`, or never if that is `None`.
    pub fn respond_with<R: IntoResponse>(
        &self,
        mut responder: impl FnMut(&ReceivedRequest) -> Option<R> + Send + 'static,
    ) {
        self.state.lock().responder =
            Box::new(move |request| responder(request).map(R::into_response));
    }

    /// While `is_paused` is true, requests are recorded and their responses are deferred.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.send_replace(is_paused);
    }

    /// Returns a copy of the recorded requests, in order of arrival.
    pub fn get_requests(&self) -> Vec<ReceivedRequest> {
        self.state.lock().requests.clone()
    }

    /// Removes and returns the recorded requests, in order of arrival.
    pub fn take_requests(&self) -> Vec<ReceivedRequest> {
        std::mem::take(&mut self.state.lock().requests)
    }

    /// Blocks until at least `count` requests are recorded. For synchronous tests only.
    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        let description = format!("the receiver has {count} requests");
        wait_until(&description, || self.state.lock().requests.len() >= count);
    }
}

impl std::fmt::Debug for Receiver {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Receiver").field(&self.address).finish()
    }
}

async fn record_and_respond(
    state: Arc<Mutex<ReceiverState>>,
    mut is_paused: watch::Receiver<bool>,
    request: ReceivedRequest,
) -> Response {
    let response = {
        let mut state = state.lock();
        let response = (state.responder)(&request);
        state.requests.push(request);
        response
    };
    is_paused.wait_for(|is_paused| !is_paused).await.ok();
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}
