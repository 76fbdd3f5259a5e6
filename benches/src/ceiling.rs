//! Bare signed POSTs: the same payloads and headers, with no store, no retries and no log.

use std::sync::Arc;

use anyhow::{Result, ensure};
use hooks_dispatch::{Bytes, Clock, SystemClock};
use hooks_verify::{Message, Scheme, Signer};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONTENT_TYPE, HOST, HeaderName, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::receiver::BenchReceiver;
use crate::report::Measurements;
use crate::tls;
use crate::usage::Meter;
use crate::workload::{EVENT_TYPE, EventNumbers, SECRET, Workload};

/// The ceiling: through hyper-util's client.
pub(crate) async fn measure_pooled(workload: Workload) -> Result<Measurements> {
    measure(workload, BareClient::post).await
}

/// Each publisher keeps a connection to itself, which shows what the ceiling pays for its pool.
pub(crate) async fn measure_unpooled(workload: Workload) -> Result<Measurements> {
    measure(workload, |bare, numbers| async move {
        let stream = TcpStream::connect(bare.receiver.address).await?;
        stream.set_nodelay(true)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        for event in numbers {
            let mut request = bare.build_signed_request(event)?;
            *request.uri_mut() =
                request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
            sender.ready().await?;
            check_response(&sender.send_request(request).await?)?;
        }
        Ok(())
    })
    .await
}

async fn measure<F>(
    workload: Workload,
    publisher: impl Fn(Arc<BareClient>, EventNumbers) -> F,
) -> Result<Measurements>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let bare = BareClient::new(workload)?;
    let numbers = workload.create_event_numbers();
    let meter = Meter::start(None);
    workload.run_publishers(|| publisher(bare.clone(), numbers.clone())).await?;
    Ok(meter
        .finish(workload.delivery_count(), bare.receiver.tracker.wait_for_last_arrival().await?))
}

fn check_response(response: &Response<Incoming>) -> Result<()> {
    ensure!(response.status().is_success(), "the receiver returned {}", response.status());
    Ok(())
}

/// A client and its receiver, with all state that can be prepared before the measurement.
pub(crate) struct BareClient {
    workload: Workload,
    receiver: Arc<BenchReceiver>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    signer: Signer,
    host: HeaderValue,
    /// The URI of each tenant's single endpoint.
    uris: Vec<Uri>,
}

impl BareClient {
    pub(crate) fn new(workload: Workload) -> Result<Arc<Self>> {
        let receiver = BenchReceiver::start(workload)?;
        let uris = (0..workload.endpoint_count()).map(|endpoint| receiver.url(endpoint).parse());
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.enforce_http(false);
        Ok(Arc::new(Self {
            workload,
            client: Client::builder(TokioExecutor::new())
                .build((connector, tls::create_client_config()?).into()),
            signer: Signer::new(Scheme::native(), [SECRET])?,
            host: receiver.address.to_string().try_into()?,
            uris: uris.collect::<Result<_, _>>()?,
            receiver,
        }))
    }

    /// Sends these events, one after another.
    pub(crate) async fn post(self: Arc<Self>, events: impl Iterator<Item = usize>) -> Result<()> {
        for event in events {
            check_response(&self.client.request(self.build_signed_request(event)?).await?)?;
        }
        Ok(())
    }

    fn build_signed_request(&self, event: usize) -> Result<Request<Full<Bytes>>> {
        const EVENT: HeaderName = HeaderName::from_static("webhook-event");
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(HOST, self.host.clone());
        headers.insert(USER_AGENT, const { HeaderValue::from_static("hooks-benches") });
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        headers.insert(EVENT, const { HeaderValue::from_static(EVENT_TYPE) });
        let id = format!("dlv_{event}");
        let body = self.workload.build_payload(event);
        self.signer.sign(&Message::new(&id, SystemClock.now().as_secs(), &body), &mut headers)?;

        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uris[self.workload.tenant_of_event(event)].clone();
        *request.headers_mut() = headers;
        Ok(request)
    }
}
