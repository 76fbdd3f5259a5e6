//! A quiet tenant's latency and the server's memory, while other tenants overload the server.

use anyhow::Result;
use hooks_noisy_tenants::{RunOptions, Workload};
use hooks_test_support::store_fixture::StoreKind;

use crate::binary::get_binary_path;
use crate::report::Measurements;
use crate::storage::Storage;

const QUIET_EVENTS_PER_SECOND: u32 = 100;
/// Far above the 512 MB that the fault runs allow, so that a row shows by how much it misses that.
const MEMORY_CAP_BYTES: u64 = 1_200_000_000;

pub(crate) async fn run(
    store_kind: StoreKind,
    workload: Workload,
    scale: f64,
) -> Result<Measurements> {
    let storage = Storage::create(store_kind).await?;
    let options = RunOptions {
        hooks: get_binary_path()?,
        launcher: &[],
        store: storage.location(),
        scale,
        quiet_rate: QUIET_EVENTS_PER_SECOND,
        memory_cap_bytes: MEMORY_CAP_BYTES,
        drains_noisy_backlog: false,
    };
    let report = tokio::task::spawn_blocking(move || workload.run(&options)).await??;
    Ok(Measurements {
        peak_mb: Some(report.peak_memory_bytes as f64 / 1e6),
        notes: vec![report.to_string()],
        failure: report.violation,
        ..Measurements::default()
    })
}
