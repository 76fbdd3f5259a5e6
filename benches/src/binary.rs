//! The `hooks` binary, as a child process.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use hooks_test_support::server_process::ServerProcess;
use hooks_test_support::store_fixture::StoreKind;

use crate::receiver::BenchReceiver;
use crate::report::Measurements;
use crate::storage::{LOOPBACK, Storage};
use crate::usage::Meter;
use crate::workload::{EVENT_TYPE, SECRET, Workload};

pub(crate) const TOKEN: &str = "admin_of_the_benchmark";

/// The value of `--hooks`.
pub(crate) static BINARY_OVERRIDE: OnceLock<PathBuf> = OnceLock::new();

/// Returns `--hooks`, or else the binary that `cargo xtask bench` puts beside the benchmark.
pub(crate) fn get_binary_path() -> Result<PathBuf> {
    match BINARY_OVERRIDE.get() {
        Some(path) => Ok(path.clone()),
        None => Ok(std::env::current_exe()?.with_file_name("hooks")),
    }
}

fn build_command(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(get_binary_path()?);
    command.args([subcommand, "--allow-network", LOOPBACK]);
    Ok(command)
}

/// Starts `hooks serve` in `role` with default settings, and blocks until it is listening.
pub(crate) fn start_server(storage: &Storage, role: &str) -> Result<ServerProcess> {
    ServerProcess::start(
        build_command("serve")?
            .args(["--listen", "127.0.0.1:0", "--role", role, "--log-level", "warn"])
            .args(["--token", TOKEN, "--master-key", &storage.key.expose()])
            .env("HOOKS_STORE", storage.location()),
    )
}

/// Stops `server` gracefully, so that it saves its outcomes, and prints its last warnings.
pub(crate) fn stop_server(server: ServerProcess) -> Result<()> {
    let warnings = server.read_log_tail();
    if !warnings.is_empty() {
        eprintln!("{warnings}");
    }
    server.child.send_signal("TERM")?;
    server.wait_for_exit()?;
    Ok(())
}

/// Times `hooks send` on a JSON Lines file, from its launch.
pub(crate) async fn measure_send_command(_: StoreKind, workload: Workload) -> Result<Measurements> {
    let mut file = BufWriter::new(tempfile::NamedTempFile::new()?);
    for event in 0..workload.events {
        file.write_all(&workload.build_payload(event))?;
        writeln!(file)?;
    }
    file.flush()?;
    let receiver = BenchReceiver::start(workload)?;
    let mut command = tokio::process::Command::from(build_command("send")?);
    command.kill_on_drop(true);
    command.arg(receiver.url(0)).arg(file.get_ref().path()).args(["--type", EVENT_TYPE]);

    let meter = Meter::start(None);
    let output = command.env("HOOKS_SECRET", SECRET).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let measurements =
        meter.finish(workload.delivery_count(), receiver.tracker.wait_for_last_arrival().await?);
    Ok(Measurements { peak_mb: None, ..measurements })
}
