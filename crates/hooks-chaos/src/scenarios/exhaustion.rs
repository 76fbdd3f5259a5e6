//! Running out of disk, and of file descriptors.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hooks_test_support::try_wait_until;
use tempfile::TempDir;
use xtask::postgres::get_scratch_directory;
use xtask::shell::Run;

use crate::api::ApiClient;
use crate::process::set_file_limit;
use crate::scenario_run::{RunConfig, ScenarioOptions, ScenarioRun};
use crate::store::{DatabaseKind, ScenarioStore};

/// A small file system in memory.
struct TmpfsMount(TempDir);

impl TmpfsMount {
    fn mount() -> Result<Self> {
        let directory = TempDir::with_prefix_in("hooks-disk-", get_scratch_directory())?;
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=512m", "tmpfs"])
            .arg(directory.path())
            .read()?;
        Ok(Self(directory))
    }

    /// Fills the file system with one file, and returns its path.
    fn fill(&self) -> Result<PathBuf> {
        let path = self.0.path().join("filler");
        let mut filler_file = File::options().create(true).append(true).open(&path)?;
        match io::copy(&mut io::repeat(1).take(1 << 30), &mut filler_file) {
            Err(error) if error.kind() == ErrorKind::StorageFull => Ok(path),
            other => bail!("the disk did not fill: {other:?}"),
        }
    }
}

impl Drop for TmpfsMount {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.0.path()).succeeds();
    }
}

/// The store's disk is full for a moment, and then for longer than a lease lasts.
pub(super) fn fill_disk(options: &ScenarioOptions, kind: DatabaseKind) -> Result<String> {
    let disk = TmpfsMount::mount()?;
    let store = ScenarioStore::create(kind, disk.0.path(), &["max_wal_size = 64MB"])?;
    let mut scenario_run = ScenarioRun::start(options, options.build_config(store.location()))?;
    let outage_seconds = options.quick_or_full(&[2][..], &[2, 20]);
    let mut recovery = Duration::ZERO;
    for &seconds in outage_seconds {
        let filler_file = disk.fill()?;
        scenario_run.wait_for_rejection()?;
        sleep(Duration::from_secs(seconds));
        fs::remove_file(filler_file)?;
        if let ScenarioStore::Postgres(cluster) = &store {
            // Postgres exits if it cannot write its log. Restart it, as a supervisor would.
            try_wait_until("Postgres has started", || Ok(cluster.start().is_ok()))?;
        }
        recovery = recovery.max(scenario_run.wait_until_caught_up()?);
    }
    let log = scenario_run.servers[0].read_output();
    let logs_cause = log.contains("disk is full") || log.contains("No space left");
    ensure!(
        logs_cause,
        "the log does not give the cause:\n{}",
        scenario_run.servers[0].read_log_tail()
    );
    let audit = scenario_run.audit(outage_seconds.len())?;
    Ok(format!("full for {outage_seconds:?} s, caught up in {recovery:.0?}; {audit}"))
}

/// The file limit first allows fewer connections than there are clients, and then none.
pub(super) fn exhaust_descriptors(options: &ScenarioOptions, kind: DatabaseKind) -> Result<String> {
    const FILE_LIMIT: u64 = 64;
    let store = ScenarioStore::create(kind, &get_scratch_directory(), &[])?;
    let mut config = RunConfig {
        limit: Some(format!("--nofile={FILE_LIMIT}")),
        ..options.build_config(store.location())
    };
    // Slow responses require more connections than the limit allows, inbound and outbound.
    config.traffic.delay = Duration::from_millis(50);
    let mut scenario_run = ScenarioRun::start(options, config)?;
    let address = scenario_run.servers[0].address;
    let idle = (0..FILE_LIMIT / 4).map(|_| TcpStream::connect(address));
    let _idle = idle.collect::<Result<Vec<_>, _>>()?;
    let new_client = ApiClient::new(scenario_run.api.token.clone());
    new_client.servers.lock().push(address);
    let started_at = Instant::now();
    new_client.get("/health")?;
    let admission = started_at.elapsed();
    ensure!(admission.as_secs() < 60, "idle connections kept a client out for {admission:.0?}");

    set_file_limit(&scenario_run.servers[0].child, 3, FILE_LIMIT)?;
    sleep(Duration::from_secs(options.quick_or_full(5, 30)));
    set_file_limit(&scenario_run.servers[0].child, FILE_LIMIT, FILE_LIMIT)?;
    let recovery = scenario_run.wait_until_caught_up()?;
    let audit = scenario_run.audit(0)?;
    Ok(format!("a new client waited {admission:.0?}, caught up in {recovery:.0?}; {audit}"))
}
