//! Sending at full speed while everything that was sent is pruned.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hooks_dispatch::{Dispatcher, Seek};
use hooks_test_support::store_fixture::StoreKind;

use crate::report::Measurements;
use crate::sender::{BenchFixture, TENANT_PREFIX};
use crate::storage::Storage;
use crate::usage::Meter;
use crate::workload::Workload;

const RETENTION: Duration = Duration::from_secs(1);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const PRUNE_TIMEOUT: Duration = Duration::from_secs(120);

/// Pruning keeps up if the oldest stored event stays young, however long the run.
pub(crate) async fn run(store_kind: StoreKind, workload: Workload) -> Result<Measurements> {
    let storage = Storage::create(store_kind).await?;
    let dispatcher = storage.create_builder().await?.retention(RETENTION).build().await?;
    let BenchFixture { dispatcher, receiver, sender, storage } =
        BenchFixture::with_dispatcher(dispatcher, storage, workload).await?;
    let _worker = dispatcher.start_worker();
    let tenant = dispatcher.tenant(format!("{TENANT_PREFIX}0"));

    let meter = Meter::start(storage.find_postgres_server());
    let mut oldest = Duration::ZERO;
    let sending = async {
        sender.publish_all().await?;
        receiver.tracker.wait_for_last_arrival().await
    };
    let last_arrival = tokio::select! {
        sent = sending => sent?,
        error = track_max_age(&tenant, &mut oldest) => return error,
    };
    let sent_at = Instant::now();
    while get_oldest_event_age(&tenant).await?.is_some() {
        ensure!(
            sent_at.elapsed() < PRUNE_TIMEOUT,
            "events are still stored after {PRUNE_TIMEOUT:?}"
        );
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
    // The last of the pruning is part of the cost, though not of the time.
    let mut measurements = meter.finish(workload.delivery_count(), last_arrival);
    measurements.notes.push(format!(
        "oldest event at most {oldest:.1?}; none left {:.1?} later",
        sent_at.elapsed()
    ));
    measurements.note_duplicates(receiver.tracker.get_duplicate_count());
    Ok(measurements)
}

/// Returns only if the store fails.
async fn track_max_age<T>(tenant: &Dispatcher, oldest: &mut Duration) -> Result<T> {
    loop {
        *oldest = get_oldest_event_age(tenant).await?.unwrap_or_default().max(*oldest);
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
}

async fn get_oldest_event_age(tenant: &Dispatcher) -> Result<Option<Duration>> {
    let oldest = tenant.events(Seek::oldest(1)).await?.pop();
    Ok(oldest.map(|event| tenant.now().since(event.created_at)))
}
