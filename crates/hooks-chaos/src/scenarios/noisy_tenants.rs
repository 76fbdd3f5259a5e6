//! Tenants that overload a server with little memory, beside a quiet tenant.

use anyhow::{Result, bail};
use hooks_noisy_tenants::{RunOptions, Workload};
use xtask::postgres::get_scratch_directory;

use crate::process::CHILD_LAUNCHER;
use crate::scenario_run::ScenarioOptions;
use crate::store::{DatabaseKind, ScenarioStore};

/// The bound in docs/guarantees.md on a server with default settings.
const MEMORY_CAP_BYTES: u64 = 512_000_000;

pub(super) fn run_workload(
    options: &ScenarioOptions,
    kind: DatabaseKind,
    workload: Workload,
) -> Result<String> {
    let store = ScenarioStore::create(kind, &get_scratch_directory(), &[])?;
    let report = workload.run(&RunOptions {
        hooks: options.hooks.clone(),
        launcher: &CHILD_LAUNCHER,
        store: store.location(),
        scale: options.scale,
        quiet_rate: options.rate,
        memory_cap_bytes: MEMORY_CAP_BYTES,
        drains_noisy_backlog: true,
    })?;
    match &report.violation {
        Some(violation) => bail!("{violation}; {report}"),
        None => Ok(report.to_string()),
    }
}
