//! One ordered endpoint with ordering keys: its rate, and its latency beside keys that fail.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hooks_dispatch::{EndpointConfig, Event, Policy};
use hooks_test_support::store_fixture::StoreKind;

use crate::receiver::FAILING_PAYLOAD;
use crate::report::Measurements;
use crate::sender::{BenchFixture, measure_throughput};
use crate::steady_load::{CALLS_PER_SECOND, Latency};
use crate::usage::Process;
use crate::workload::{EVENT_TYPE, Workload};

pub(crate) const THOUSAND_KEYS: Workload = Workload {
    tenants: 1,
    endpoint: EndpointConfig::ordered,
    ordering_keys: 1_000,
    delay: Duration::from_millis(20),
    ..Workload::DEFAULT
};

/// The healthy events of each phase.
const BASELINE: Range<usize> = 0..5 * CALLS_PER_SECOND;
const WITH_BACKLOG: Range<usize> = BASELINE.end..2 * BASELINE.end;
const PUBLISH_BATCH_SIZE: usize = 1_000;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Measures `workload`, and compares its rate with that of a single key.
pub(crate) async fn compare_with_one_key(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    let one_key = Workload { events: 100, ordering_keys: 1, ..workload };
    let baseline = measure_throughput(store_kind, one_key).await?.rate.context("no rate")?;
    let mut measurements = measure_throughput(store_kind, workload).await?;
    let ratio = measurements.rate.context("no rate")? / baseline;
    measurements.notes.push(format!("{ratio:.0} times the {baseline:.1} a second of one key"));
    Ok(measurements)
}

/// Measures the latency of healthy keys: alone, and then on the same endpoint as `event_count`
/// events of `key_count` keys whose first events have failed.
pub(crate) async fn measure_beside_failing_keys(
    store_kind: StoreKind,
    event_count: usize,
    key_count: usize,
) -> Result<Measurements> {
    // With a breaker, only a few of a million failing keys would be tried.
    let endpoint = |config: EndpointConfig| {
        let mut policy = Policy::table([Duration::from_hours(24)]);
        policy.breaker = None;
        config.ordered().policy(policy)
    };
    let healthy =
        Workload { events: WITH_BACKLOG.end, endpoint, delay: Duration::ZERO, ..THOUSAND_KEYS };
    let fixture = BenchFixture::new(store_kind, healthy).await?;
    let worker = fixture.dispatcher.start_worker();
    let baseline_calls = fixture.publish_steadily(BASELINE).await?;
    let memory_before = Process::own().read_resident_mb();

    let (tenant, endpoint) = fixture.sender.endpoints().next().context("no endpoint")?;
    for start in (0..event_count).step_by(PUBLISH_BATCH_SIZE) {
        let events = (start..event_count.min(start + PUBLISH_BATCH_SIZE)).map(|number| {
            let key = format!("failing-{}", number % key_count);
            Event::new(EVENT_TYPE, FAILING_PAYLOAD).ordering_key(key)
        });
        for result in tenant.publish_all(events).await {
            result?;
        }
    }
    let published_at = Instant::now();
    while tenant.backlog(endpoint).await?.oldest_due.is_some() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let lag = published_at.elapsed();
    let contended_calls = fixture.publish_steadily(WITH_BACKLOG).await?;

    let tracker = &fixture.receiver.tracker;
    tracker.wait_for_last_arrival().await?;
    let memory = memory_before.zip(Process::own().read_resident_mb());
    let peak_mb = Process::own().read_peak_mb();
    worker.shutdown(Duration::from_secs(1)).await;
    let mut notes = vec![
        format!("quiet: {}", Latency::to_arrival(&baseline_calls, tracker)?),
        format!("beside {event_count}: {}", Latency::to_arrival(&contended_calls, tracker)?),
        format!("all blocked {lag:.1?} after the last publish"),
    ];
    notes.extend(memory.map(|(start, end)| format!("{start:.0} to {end:.0} MB")));
    Ok(Measurements { peak_mb, notes, ..Measurements::default() })
}
