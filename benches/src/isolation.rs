//! The latency of healthy endpoints: first alone, then with endpoints that never respond.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use hooks_test_support::store_fixture::StoreKind;
use hooks_test_support::tcp_server::bind_loopback;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::steady_load::{CALLS_PER_SECOND, Latency};

use crate::report::Measurements;
use crate::sender::{BenchFixture, WorkloadSender};
use crate::usage::Process;
use crate::workload::Workload;

/// The healthy events of each phase. The last spans three of the dispatcher's 10 s deadlines.
const WARM_UP: Range<usize> = 0..CALLS_PER_SECOND;
const BASELINE: Range<usize> = WARM_UP.end..WARM_UP.end + 8 * CALLS_PER_SECOND;
const WITH_HANGING: Range<usize> = BASELINE.end..BASELINE.end + 32 * CALLS_PER_SECOND;

const HEALTHY: Workload = Workload { events: WITH_HANGING.end, ..Workload::DEFAULT };
/// A million deliveries to 200 endpoints.
const HANGING: Workload =
    Workload { events: 100_000, tenants: 20, fan_out: 10, ..Workload::DEFAULT };

pub(crate) async fn run(store_kind: StoreKind) -> Result<Measurements> {
    let fixture = BenchFixture::new(store_kind, HEALTHY).await?;
    let worker = fixture.dispatcher.start_worker();
    let tracker = &fixture.receiver.tracker;
    fixture.publish_steadily(WARM_UP).await?;
    let baseline_calls = fixture.publish_steadily(BASELINE).await?;

    let hanging = HangingReceivers::start(HANGING.endpoint_count())?;
    let url = |n: usize| hanging.urls[n].clone();
    WorkloadSender::register(&fixture.dispatcher, "stuck-", HANGING, url)
        .await?
        .publish_all()
        .await?;
    let memory = Process::own().read_resident_mb();
    let contended_calls = fixture.publish_steadily(WITH_HANGING).await?;
    let memory = memory.zip(Process::own().read_resident_mb());

    tracker.wait_for_last_arrival().await?;
    let peak_mb = Process::own().read_peak_mb();
    worker.shutdown(Duration::from_secs(1)).await;
    fixture.sender.check_attempts().await?;
    let reached_count = hanging.reached_count.load(Ordering::Relaxed);
    ensure!(
        reached_count == HANGING.endpoint_count(),
        "only {reached_count} of the silent endpoints were tried"
    );

    let mut notes = vec![
        format!("quiet: {}", Latency::to_arrival(&baseline_calls, tracker)?),
        format!(
            "beside {reached_count} silent: {}",
            Latency::to_arrival(&contended_calls, tracker)?
        ),
    ];
    notes.extend(memory.map(|(start, end)| format!("{start:.0} to {end:.0} MB meanwhile")));
    let mut measurements = Measurements { peak_mb, notes, ..Measurements::default() };
    measurements.note_duplicates(tracker.get_duplicate_count());
    Ok(measurements)
}

/// Receivers that accept and read but never respond, each on its own port.
struct HangingReceivers {
    urls: Vec<String>,
    /// The number of receivers that have had a connection.
    reached_count: Arc<AtomicUsize>,
}

impl HangingReceivers {
    fn start(count: usize) -> Result<Self> {
        let mut hanging = Self { urls: Vec::new(), reached_count: Arc::default() };
        for _ in 0..count {
            let listener = bind_loopback()?;
            hanging.urls.push(format!("http://{}/", listener.local_addr()?));
            tokio::spawn(Self::accept(listener, hanging.reached_count.clone()));
        }
        Ok(hanging)
    }

    async fn accept(listener: TcpListener, reached_count: Arc<AtomicUsize>) {
        let mut is_first_connection = true;
        while let Ok((mut stream, _)) = listener.accept().await {
            reached_count
                .fetch_add(std::mem::take(&mut is_first_connection).into(), Ordering::Relaxed);
            tokio::spawn(async move { while let Ok(1..) = stream.read(&mut [0; 512]).await {} });
        }
    }
}
