//! Sending what is already stored: after an outage, in a replay, and from the outbox.

use anyhow::Result;
use futures_util::future::try_join_all;
use hooks_dispatch::Repair;
use hooks_test_support::store_fixture::StoreKind;

use crate::report::Measurements;
use crate::sender::{BenchFixture, TENANT_PREFIX};
use crate::workload::Workload;

/// Publishes with no worker, and times it from the worker's start.
pub(crate) async fn measure_drain(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    let fixture = BenchFixture::new(store_kind, workload).await?;
    fixture.sender.publish_all().await?;
    fixture.measure([fixture.dispatcher.start_worker()], async { Ok(()) }).await
}

/// Fails every delivery once, and measures from the start of the replay.
pub(crate) async fn measure_replay(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    let fixture = BenchFixture::new(store_kind, workload).await?;
    let worker = fixture.dispatcher.start_worker();
    fixture.sender.publish_all().await?;
    worker.idle().await;
    let repairs =
        fixture.sender.endpoints().map(|(tenant, id)| tenant.repair(id, Repair::replay_failed()));
    fixture.measure([worker], async { Ok(try_join_all(repairs).await.map(drop)?) }).await
}

/// Fills the outbox, an event to a transaction, and times it from the worker's start.
pub(crate) async fn measure_outbox(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    let fixture = BenchFixture::new(store_kind, workload).await?;
    let store = fixture.storage.open_store().await?;
    let numbers = workload.create_event_numbers();
    let writer = || {
        let store = store.clone();
        let numbers = numbers.clone();
        async move {
            for event in numbers {
                let tenant = format!("{TENANT_PREFIX}{}", workload.tenant_of_event(event));
                store
                    .outbox()?
                    .write_outbox(&tenant.into(), &workload.build_event(event))
                    .await??;
            }
            Ok(())
        }
    };
    workload.run_publishers(writer).await?;
    fixture.measure([fixture.dispatcher.start_worker()], async { Ok(()) }).await
}
