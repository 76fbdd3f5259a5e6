//! Publishing to `hooks serve` as the SDKs do: one message a request, with an idempotency key.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use hooks_dispatch::Bytes;
use hooks_test_support::store_fixture::StoreKind;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::binary::{TOKEN, start_server, stop_server};
use crate::report::Measurements;
use crate::sender::{BenchFixture, TENANT_PREFIX};
use crate::usage::Process;
use crate::workload::{EVENT_TYPE, Workload, generate_idempotency_key};

/// Five million deliveries, to a thousand endpoints.
const BACKLOG: Workload =
    Workload { events: 50_000, tenants: 10, fan_out: 100, ..Workload::DEFAULT };
const DRAIN_DURATION: Duration = Duration::from_secs(15);

/// The CPU time is that of server, clients and receiver together. The memory is the server's.
pub(crate) async fn measure_throughput(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    let fixture = BenchFixture::new(store_kind, workload).await?;
    let before = fixture.storage.measure_footprint().await?;
    let server = start_server(&fixture.storage, "all")?;
    let address = server.address;
    let numbers = workload.create_event_numbers();
    let mut peak_mb = None;
    let publisher = || {
        let numbers = numbers.clone();
        async move {
            let mut connection = connect(address).await?;
            for event in numbers {
                connection.ready().await?;
                check_response(
                    connection.send_request(build_request(address, workload, event)?).await?,
                )
                .await?;
            }
            Ok(())
        }
    };
    let stop = async {
        peak_mb = Process(server.child.0.id()).read_peak_mb();
        stop_server(server)
    };
    let mut measurements = fixture.measure_until(workload.run_publishers(publisher), stop).await?;
    let footprints = fixture.storage.measure_footprint().await?.zip(before);
    measurements
        .notes
        .extend(footprints.map(|(now, before)| now.since(&before, workload.delivery_count())));
    Ok(Measurements { peak_mb, ..measurements })
}

/// Measures a server's startup time on a large backlog, and its memory while it drains it.
pub(crate) async fn measure_backlog_startup(store_kind: StoreKind) -> Result<Measurements> {
    let fixture = BenchFixture::new(store_kind, BACKLOG).await?;
    fixture.sender.publish_all().await?;
    let server = start_server(&fixture.storage, "all")?;
    tokio::time::sleep(DRAIN_DURATION).await;
    let measurements = Measurements {
        rate: Some(
            fixture.receiver.tracker.get_arrival_count() as f64 / DRAIN_DURATION.as_secs_f64(),
        ),
        peak_mb: Process(server.child.0.id()).read_peak_mb(),
        notes: vec![format!("started in {:.0?}", server.startup_time)],
        ..Measurements::default()
    };
    stop_server(server)?;
    Ok(measurements)
}

async fn connect(server: SocketAddr) -> Result<SendRequest<Full<Bytes>>> {
    let stream = TcpStream::connect(server).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

pub(crate) fn build_request(
    server: SocketAddr,
    workload: Workload,
    event: usize,
) -> Result<Request<Full<Bytes>>> {
    let tenant = workload.tenant_of_event(event);
    let payload = workload.build_payload(event);
    let body = [br#"{"eventType":""#, EVENT_TYPE.as_bytes(), br#"","payload":"#, &payload, b"}"];
    Ok(Request::post(format!(
        "http://{server}/api/v1/app/{TENANT_PREFIX}{tenant}/msg?with_content=false"
    ))
    .header(HOST, "localhost")
    .header(AUTHORIZATION, format!("Bearer {TOKEN}"))
    .header(CONTENT_TYPE, "application/json")
    .header("idempotency-key", generate_idempotency_key())
    .body(body.concat().into())?)
}

pub(crate) async fn check_response(response: hyper::Response<hyper::body::Incoming>) -> Result<()> {
    let (head, body) = response.into_parts();
    let body = body.collect().await?.to_bytes();
    ensure!(head.status == StatusCode::ACCEPTED, "the API returned {}: {body:?}", head.status);
    Ok(())
}
