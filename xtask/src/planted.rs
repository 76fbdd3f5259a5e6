//! Shows that the simulator bites: plants one bug at a time in a copy of the workspace, and expects
//! a seed to fail.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cargo, root};

const SEEDS: &str = "3000";

/// A replacement of text that stands once in a file under `crates/`.
struct Bug {
    name: &'static str,
    file: &'static str,
    good: &'static str,
    bad: &'static str,
}

const BUGS: &[Bug] = &[
    Bug {
        name: "no fence on the outcomes of requests",
        file: "hooks-store/src/memory/queue.rs",
        good: "let leased = leases.get_leased(session)?;",
        bad: "let tried = settlements.iter().filter(|one| one.attempt.is_some());
              let mut leased = leases.get_leased(session).cloned().unwrap_or_default();
              leased.extend(tried.map(|one| one.endpoint));",
    },
    Bug {
        name: "one request more than the window",
        file: "hooks-core/src/scheduler/endpoint_state.rs",
        good: "self.in_flight >= window",
        bad: "self.in_flight > window",
    },
    Bug {
        name: "a lost wake-up: a release overwrites unheard marks",
        file: "hooks-store/src/memory/leases.rs",
        good: "state.watermarks = state.watermarks.merge(release.watermarks);",
        bad: "state.watermarks = release.watermarks;",
    },
    Bug {
        name: "the updates in a lost reply are not requested again",
        file: "hooks-core/src/scheduler/store_calls/mod.rs",
        good: "StoreCall::Lease(_) => self.raise_epoch(),",
        bad: "StoreCall::Lease(_) => {}",
    },
    Bug {
        name: "at most once, with no send intent",
        file: "hooks-core/src/scheduler/results.rs",
        good: "send_intent: true",
        bad: "send_intent: false",
    },
    Bug {
        name: "an ordering key does not wait for its failed head",
        file: "hooks-core/src/scheduler/key_states.rs",
        good: "cursor.key < key)",
        bad: "cursor.key < key && cursor.is_awake)",
    },
    Bug {
        name: "the rate is forgotten with the lease",
        file: "hooks-core/src/scheduler/endpoint_state.rs",
        good: " health: update.health.clone(),",
        bad: " health: Health { paused_until: Timestamp::MIN, ..update.health.clone() },",
    },
    Bug {
        name: "a delivery is taken 100 ms early",
        file: "hooks-core/src/scheduler/prefetch.rs",
        good: "QueueKind::Scheduled => now.as_micros(),",
        bad: "QueueKind::Scheduled => now.as_micros() + 100_000,",
    },
    Bug {
        name: "a 410 dead-letters the queue without holding it",
        file: "hooks-core/src/model/health.rs",
        good: "self.since + hold_period",
        bad: "self.since + hold_period / 100",
    },
    Bug {
        name: "pruning overlooks unfinished deliveries",
        file: "hooks-store/src/memory/retention.rs",
        good: "delivery.state.ended_at()?",
        bad: "delivery.state.ended_at().unwrap_or(end_time)",
    },
    Bug {
        name: "a lease from a clock that was ahead lasts until its stored expiry",
        file: "hooks-core/src/scheduler/peers.rs",
        good: ".max(earliest).min(now)",
        bad: ".max(earliest)",
    },
    Bug {
        name: "a live worker is evicted because its clock is behind",
        file: "hooks-core/src/scheduler/peers.rs",
        good: "self.observed_at.replace(now).unwrap_or(Timestamp::MIN)",
        bad: "self.observed_at.replace(now).map_or(Timestamp::MIN, |_| Timestamp::MIN)",
    },
    Bug {
        name: "a pause is not restarted after a backward step",
        file: "hooks-core/src/policy/clock_step.rs",
        good: "health.paused_until = step.convert_time(health.paused_until);",
        bad: "",
    },
    Bug {
        name: "a retry does not record when its delay started",
        file: "hooks-core/src/scheduler/transition.rs",
        good: "state.waiting_since = Some(self.ended_at);",
        bad: "",
    },
    Bug {
        name: "a free endpoint keeps its due time from a clock that was ahead",
        file: "hooks-store/src/memory/leases.rs",
        good: "key.0 > clock_bound",
        bad: "key.0 > clock_bound.max(Timestamp::MAX)",
    },
    Bug {
        name: "a tenant leaves no reserve for the others",
        file: "hooks-core/src/fair_share.rs",
        good: "free > self.capacity / RESERVE_DIVISOR",
        bad: "true",
    },
    Bug {
        name: "a payload is buffered whether or not it fits in the budget",
        file: "hooks-core/src/scheduler/payloads.rs",
        good: "if new_bytes == 0 {",
        bad: "if true {",
    },
];

pub(crate) fn run() -> Result<()> {
    let copy = root().join("target/planted");
    let files = Command::new("git")
        .current_dir(root())
        .args(["ls-files", "-co", "--exclude-standard"])
        .read()?;
    for file in files.lines().filter(|file| root().join(file).is_file()) {
        write(&copy.join(file), &fs::read(root().join(file))?)?;
    }
    for bug in BUGS {
        let path = copy.join("crates").join(bug.file);
        let source = fs::read_to_string(&path)?;
        ensure!(
            source.matches(bug.good).count() == 1,
            "`{}` is not once in {}",
            bug.good,
            bug.file
        );
        write(&path, source.replace(bug.good, bug.bad).as_bytes())?;
        let caught = simulate(&copy).with_context(|| format!("with this bug: {}", bug.name));
        write(&path, source.as_bytes())?;
        println!("{}: caught by {}", bug.name, caught?);
    }
    Ok(())
}

/// Leaves alone a file that is the same, so that a second run builds little.
fn write(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(fs::write(path, content)?)
}

/// The first seed that fails, and the name of its check.
fn simulate(copy: &Path) -> Result<String> {
    let cargo = |task| {
        let mut command = cargo(task);
        command.current_dir(copy).env("CARGO_TARGET_DIR", copy.join("target"));
        command.args(["--quiet", "--package", "hooks-sim"]);
        command
    };
    cargo("build").read()?;
    let report = String::from_utf8(cargo("run").arg(SEEDS).output()?.stdout)?;
    let failure = report.lines().find(|line| line.starts_with("seed "));
    let failure = failure.with_context(|| format!("it was not caught: {report}"))?;
    Ok(failure.split(':').take(2).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bug_applies_to_the_code() -> Result<()> {
        for bug in BUGS {
            let source = fs::read_to_string(root().join("crates").join(bug.file))?;
            assert_eq!(source.matches(bug.good).count(), 1, "{}", bug.name);
        }
        Ok(())
    }
}
