//! The latency from a publish over HTTP to its receipt at a steady rate, compared with its lower
//! bound of one durable commit and one bare POST. Also the server's CPU use when idle.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hooks_test_support::store_fixture::StoreKind;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::api;
use crate::binary::{start_server, stop_server};
use crate::ceiling::BareClient;
use crate::report::Measurements;
use crate::sender::BenchFixture;
use crate::steady_load::{CALLS_PER_SECOND, Latency, TimedCall, call_at_constant_rate};
use crate::storage::Storage;
use crate::usage::Process;
use crate::workload::{SignatureKind, Workload};

const WARM_UP: Range<usize> = 0..CALLS_PER_SECOND;
const TIMED: Range<usize> = WARM_UP.end..WARM_UP.end + 10 * CALLS_PER_SECOND;
const WORKLOAD: Workload =
    Workload { events: TIMED.end, signature: SignatureKind::Standard, ..Workload::DEFAULT };
/// Longer than an idle lease is kept.
const SETTLE_TIME: Duration = Duration::from_secs(7);
const IDLE_DURATION: Duration = Duration::from_secs(10);

pub(crate) async fn run(store_kind: StoreKind) -> Result<Measurements> {
    let fixture = BenchFixture::new(store_kind, WORKLOAD).await?;
    let commit = measure_commit_latency(&fixture.storage).await?;
    let post = measure_post_latency().await?;
    let mut notes = vec![format!("a commit: {commit}"), format!("a POST: {post}")];

    let server = start_server(&fixture.storage, "all")?;
    notes.push(format!("one server: {}", measure_publish_latency(&fixture, server.address).await?));
    tokio::time::sleep(SETTLE_TIME).await;
    let before = Process(server.child.0.id()).read_cpu_time();
    tokio::time::sleep(IDLE_DURATION).await;
    let idle =
        (Process(server.child.0.id()).read_cpu_time() - before).div_duration_f64(IDLE_DURATION);
    stop_server(server)?;

    let fixture = BenchFixture::new(store_kind, WORKLOAD).await?;
    let _worker = start_server(&fixture.storage, "worker")?;
    let server = start_server(&fixture.storage, "api")?;
    notes.push(format!(
        "sent by another: {}",
        measure_publish_latency(&fixture, server.address).await?
    ));
    notes.push(format!("idle: {:.1}% of a core", idle * 100.0));
    Ok(Measurements { notes, ..Measurements::default() })
}

async fn measure_publish_latency(fixture: &BenchFixture, server: SocketAddr) -> Result<Latency> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let calls = warm_up_and_time(move |event| {
        let response =
            api::build_request(server, WORKLOAD, event).map(|request| client.request(request));
        async move { api::check_response(response?.await?).await }
    })
    .await?;
    fixture.receiver.tracker.wait_for_last_arrival().await?;
    Latency::to_arrival(&calls, &fixture.receiver.tracker)
}

async fn measure_commit_latency(storage: &Storage) -> Result<Latency> {
    let client = Arc::new(storage.connect_to_postgres().await?);
    client.execute("create table probe (payload bytea)", &[]).await?;
    let insert = client.prepare("insert into probe values ($1)").await?;
    let calls = warm_up_and_time(move |event| {
        let client = client.clone();
        let insert = insert.clone();
        let payload = WORKLOAD.build_payload(event);
        async move { Ok(client.execute(&insert, &[&&payload[..]]).await.map(drop)?) }
    });
    Ok(Latency::to_return(&calls.await?))
}

async fn measure_post_latency() -> Result<Latency> {
    let bare = BareClient::new(Workload { events: WORKLOAD.events, ..Workload::DEFAULT })?;
    Ok(Latency::to_return(&warm_up_and_time(move |event| bare.clone().post(event..=event)).await?))
}

async fn warm_up_and_time<F>(
    call: impl Fn(usize) -> F + Clone + Send + 'static,
) -> Result<Vec<TimedCall>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    call_at_constant_rate(WARM_UP, call.clone()).await?;
    call_at_constant_rate(TIMED, call).await
}
