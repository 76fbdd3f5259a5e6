//! Child processes on Linux: their lifetime, resource limits and resource usage.

use std::fs;
use std::process::Command;

use anyhow::Result;
use hooks_test_support::server_process::{ChildGuard, read_memory_bytes};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

/// The arguments that make `setpriv` kill its program when the spawning thread exits.
pub(crate) const KILL_WITH_PARENT: [&str; 2] = ["--pdeathsig", "KILL"];

/// The command line of [`build_child_command`].
pub(crate) const CHILD_LAUNCHER: [&str; 3] = ["setpriv", KILL_WITH_PARENT[0], KILL_WITH_PARENT[1]];

/// Builds a `setpriv` command, whose next argument is a program that cannot outlive this thread.
pub(crate) fn build_child_command() -> Command {
    let mut command = Command::new("setpriv");
    command.args(KILL_WITH_PARENT);
    command
}

/// Sets the open file limit of `child` to `soft`, which can be raised again up to `hard`.
pub(crate) fn set_file_limit(child: &ChildGuard, soft: u64, hard: u64) -> Result<()> {
    let limit = Rlimit { current: Some(soft), maximum: Some(hard) };
    prlimit(Some(Pid::from_child(&child.0)), Resource::Nofile, limit)?;
    Ok(())
}

pub(crate) fn count_open_files(child: &ChildGuard) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/fd", child.0.id()))?.count())
}

/// Reads `field` of `/proc/PID/status` in MiB: `VmRSS` is the resident memory, `VmHWM` its peak.
pub(crate) fn read_memory_mib(child: &ChildGuard, field: &str) -> Result<f64> {
    Ok(read_memory_bytes(child.0.id(), field)? as f64 / f64::from(1 << 20))
}

pub(crate) fn raise_own_file_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}
