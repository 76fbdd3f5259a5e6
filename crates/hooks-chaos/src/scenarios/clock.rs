//! A server whose wall clock is wrong. libfaketime changes it for that process alone.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::postgres::get_scratch_directory;
use xtask::shell::{Run, install_package};

use super::sleep_randomly;
use crate::scenario_run::{ScenarioOptions, ScenarioRun};
use crate::store::{DatabaseKind, ScenarioStore};

const CLOCK_OFFSET: Duration = Duration::from_hours(1);

/// Returns the `LD_PRELOAD` value of libfaketime, and installs it if it is missing.
///
/// The `faketime` command cannot launch the server, because it would not forward `SIGKILL`.
pub(crate) fn ensure_libfaketime() -> Result<String> {
    let find = || Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]).read();
    if find().is_err() {
        install_package("faketime")?;
    }
    find().context("faketime was installed, but does not run")
}

/// Kills the only server while its clock is an hour ahead, and restarts it with the correct time.
/// Every wait times out long before the hour has passed.
pub(super) fn crash_with_clock_ahead(
    options: &ScenarioOptions,
    kind: DatabaseKind,
) -> Result<String> {
    let store = ScenarioStore::create(kind, &get_scratch_directory(), &[])?;
    let mut config = options.build_config(store.location());
    config.max_clock_offset = CLOCK_OFFSET;
    config.environment = vec![
        ("LD_PRELOAD", ensure_libfaketime()?),
        ("FAKETIME", format!("+{}", CLOCK_OFFSET.as_secs())),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
    ];
    let mut scenario_run = ScenarioRun::start(options, config)?;
    remove_shared_memory(scenario_run.servers[0].child.0.id());
    sleep_randomly(3000..4000);
    let time_before = read_server_time(&scenario_run)?;
    scenario_run.kill_server()?;
    scenario_run.config.environment.clear();
    scenario_run.add_server()?;
    let time_after = read_server_time(&scenario_run)?;
    ensure!(time_after < time_before, "the clock did not go back: {time_before}, {time_after}");
    let recovery = scenario_run.wait_until_caught_up()?;
    Ok(format!("caught up in {recovery:.0?}; {}", scenario_run.audit(1)?))
}

/// Unlinks the shared memory that libfaketime has created for `process_id`, which `SIGKILL` would
/// leave behind. The process keeps its mapping. Not every version of the library creates it.
fn remove_shared_memory(process_id: u32) {
    for prefix in ["faketime_shm", "sem.faketime_sem"] {
        std::fs::remove_file(format!("/dev/shm/{prefix}_{process_id}")).ok();
    }
}

/// Returns the server's time in RFC 3339, as the creation time of a new application.
fn read_server_time(scenario_run: &ScenarioRun<'_>) -> Result<String> {
    let application = scenario_run.api.call("POST /app", &json!({"name": "Clock"}))?;
    let created_at = application.get("createdAt").and_then(Value::as_str);
    Ok(created_at.with_context(|| format!("{application} has no createdAt"))?.to_owned())
}
