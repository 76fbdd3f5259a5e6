//! The time, CPU and memory that a run takes. What comes from `/proc` is missing off Linux.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hooks_test_support::server_process::read_memory_bytes;
use rustix::param::clock_ticks_per_second;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::report::Measurements;

/// Twice the descriptors that both ends of a worker's 4,096 connections need.
const FILE_LIMIT: u64 = 16_384;

pub(crate) fn raise_file_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let target_limit = limit.maximum.map_or(FILE_LIMIT, |maximum| maximum.min(FILE_LIMIT));
    let current = limit.current.map(|current| current.max(target_limit));
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).context("raising the file limit")
}

/// Measures from when it is started. This process's share includes the publishers and the
/// receiver, as the ceiling's does.
pub(crate) struct Meter {
    started: Instant,
    cpu: Duration,
    server: Option<(PostgresServer, Duration)>,
}

impl Meter {
    pub(crate) fn start(server: Option<PostgresServer>) -> Self {
        let server = server.map(|server| (server, server.read_cpu_time()));
        Self { server, cpu: read_own_cpu_time(), started: Instant::now() }
    }

    /// The rate up to `last_arrival`, and the costs up to now.
    pub(crate) fn finish(&self, deliveries: usize, last_arrival: Instant) -> Measurements {
        let deliveries = deliveries as f64;
        let micros_each = |cpu: Duration| cpu.as_secs_f64() * 1e6 / deliveries;
        Measurements {
            rate: Some(deliveries / (last_arrival - self.started).as_secs_f64()),
            cpu_micros: Some(micros_each(read_own_cpu_time() - self.cpu)),
            server_cpu_micros: self
                .server
                .map(|(server, before)| micros_each(server.read_cpu_time().saturating_sub(before))),
            peak_mb: Process::own().read_peak_mb(),
            ..Measurements::default()
        }
    }
}

/// Returns the CPU time of this process and of its exited children.
fn read_own_cpu_time() -> Duration {
    let own: Duration = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
    own + Process::own().read_stat().map_or(Duration::ZERO, |stat| stat.children_cpu)
}

/// A process on this machine, by its id.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Process(pub(crate) u32);

struct ProcessStat {
    parent: Process,
    /// User and system time.
    cpu: Duration,
    /// The CPU time of the exited children.
    children_cpu: Duration,
}

impl Process {
    pub(crate) fn own() -> Self {
        Self(std::process::id())
    }

    fn list_all() -> impl Iterator<Item = (Self, ProcessStat)> {
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
            let process = Self(entry.file_name().to_str()?.parse().ok()?);
            Some((process, process.read_stat()?))
        })
    }

    pub(crate) fn read_cpu_time(self) -> Duration {
        self.read_stat().map_or(Duration::ZERO, |stat| stat.cpu)
    }

    pub(crate) fn read_resident_mb(self) -> Option<f64> {
        self.status_mb("VmRSS:")
    }

    pub(crate) fn read_peak_mb(self) -> Option<f64> {
        self.status_mb("VmHWM:")
    }

    fn status_mb(self, field: &str) -> Option<f64> {
        Some(read_memory_bytes(self.0, field).ok()? as f64 / 1e6)
    }

    fn read_stat(self) -> Option<ProcessStat> {
        let stat = self.read("stat")?;
        // proc_pid_stat(5) counts from 1, and the second field is a name in brackets.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u32>().ok();
        let tick = Duration::from_secs(1) / u32::try_from(clock_ticks_per_second()).ok()?;
        let time = |first| Some(tick * (field(first)? + field(first + 1)?));
        Some(ProcessStat { parent: Self(field(4)?), cpu: time(14)?, children_cpu: time(16)? })
    }

    fn read(self, file: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).ok()
    }
}

/// A PostgreSQL server on this machine.
#[derive(Clone, Copy)]
pub(crate) struct PostgresServer(Process);

impl PostgresServer {
    /// Finds the server as the parent of the backend process whose title contains the database
    /// `name`.
    pub(crate) fn of_database(name: &str) -> Option<Self> {
        let serves = |title: String| title.starts_with("postgres:") && title.contains(name);
        let (_, stat) =
            Process::list_all().find(|(process, _)| process.read("cmdline").is_some_and(serves))?;
        Some(Self(stat.parent))
    }

    /// Returns the CPU time of all the server's current and exited processes, for every database.
    fn read_cpu_time(self) -> Duration {
        let own =
            Process::list_all().filter(|(process, stat)| [*process, stat.parent].contains(&self.0));
        own.map(|(_, stat)| stat.cpu + stat.children_cpu).sum()
    }
}
