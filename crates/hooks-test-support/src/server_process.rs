//! Child processes that do not outlive a test, and `hooks serve` as one of them.

use std::fs;
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::wait_until::{WAIT_TIMEOUT, try_wait_until};

/// The text before the address in the banner that `hooks serve` prints when it is listening.
const ADDRESS_PREFIX: &str = "listening on http://";
const BANNER_END: &str = "Ctrl-C stops it.";
/// The resolution of [`ServerProcess::startup_time`].
const STARTUP_POLL_INTERVAL: Duration = Duration::from_millis(1);
const LOG_TAIL_LINES: usize = 6;

/// A child process that is killed with `SIGKILL` when this guard is dropped.
#[derive(Debug)]
pub struct ChildGuard(pub Child);

impl ChildGuard {
    /// Sends the signal `name`, such as `TERM`.
    pub fn send_signal(&self, name: &str) -> Result<()> {
        let script = format!("kill -{name} {}", self.0.id());
        let status = Command::new("sh").args(["-c", &script]).status()?;
        ensure!(status.success(), "`{script}` failed with {status}");
        Ok(())
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// A running `hooks serve`. Its standard output and standard error go to one temporary file.
#[derive(Debug)]
pub struct ServerProcess {
    /// The server's process.
    pub child: ChildGuard,
    /// The address that the server listens on.
    pub address: SocketAddr,
    /// The time from the spawn to the banner.
    pub startup_time: Duration,
    output_file: NamedTempFile,
}

impl ServerProcess {
    /// Spawns `command`, which must execute `hooks serve`, and blocks until it is listening.
    pub fn start(command: &mut Command) -> Result<Self> {
        let output_file = NamedTempFile::new()?;
        command.stdout(output_file.as_file().try_clone()?);
        command.stderr(output_file.as_file().try_clone()?);
        let started_at = Instant::now();
        let child = command.spawn();
        let program = command.get_program();
        let mut child = ChildGuard(child.with_context(|| format!("failed to spawn {program:?}"))?);

        let banner = loop {
            let exit_status = child.0.try_wait()?;
            let output = read_lossy(&output_file);
            if let Some(status) = exit_status {
                bail!("the server exited during startup with {status}:\n{output}");
            }
            if output.contains(BANNER_END) {
                break output;
            }
            ensure!(
                started_at.elapsed() < WAIT_TIMEOUT,
                "no banner in {WAIT_TIMEOUT:?}:\n{output}"
            );
            std::thread::sleep(STARTUP_POLL_INTERVAL);
        };
        let startup_time = started_at.elapsed();
        let address = banner
            .split_once(ADDRESS_PREFIX)
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok())
            .with_context(|| format!("the banner has no address:\n{banner}"))?;
        Ok(Self { child, address, startup_time, output_file })
    }

    /// Returns all output so far: the banner and the log.
    pub fn read_output(&self) -> String {
        read_lossy(&self.output_file)
    }

    /// Returns the last lines of output after the banner, for an error message.
    pub fn read_log_tail(&self) -> String {
        let output = self.read_output();
        let log = output.rsplit(BANNER_END).next().unwrap_or_default();
        let lines: Vec<_> = log.trim().lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }

    /// Returns an error if the process has exited.
    pub fn check_running(&mut self) -> Result<()> {
        match self.child.0.try_wait()? {
            Some(status) => bail!("the server exited with {status}:\n{}", self.read_log_tail()),
            None => Ok(()),
        }
    }

    /// Returns an error if the output shows that a task or thread of the server has panicked.
    pub fn check_for_panic(&self) -> Result<()> {
        let output = self.read_output();
        if let Some(index) = output.find("panicked") {
            bail!("a server {}", output[index..].lines().take(2).collect::<String>());
        }
        Ok(())
    }

    /// Blocks until the process exits, and returns its output. A nonzero status is an error.
    pub fn wait_for_exit(mut self) -> Result<String> {
        try_wait_until("the server has exited", || Ok(self.child.0.try_wait()?.is_some()))?;
        let status = self.child.0.wait()?;
        let output = self.read_output();
        ensure!(status.success(), "the server exited with {status}:\n{output}");
        Ok(output)
    }
}

/// Reads `field` of Linux's `/proc/PID/status`: `VmRSS` is the resident memory, `VmHWM` its peak.
pub fn read_memory_bytes(process_id: u32, field: &str) -> Result<u64> {
    let path = format!("/proc/{process_id}/status");
    let status = fs::read_to_string(&path).with_context(|| format!("failed to read {path}"))?;
    let kib = status.split_whitespace().skip_while(|word| !word.starts_with(field)).nth(1);
    Ok(kib.with_context(|| format!("{path} has no {field}"))?.parse::<u64>()? * 1024)
}

fn read_lossy(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
