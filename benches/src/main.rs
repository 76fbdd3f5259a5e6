//! Publish-to-receipt throughput, beside the ceiling: bare signed POSTs to the same receiver.
//!
//! Every run has a process of its own, so that its CPU time and memory are its own. Runs of a
//! scenario alternate with runs of its ceiling, and each is compared with its two neighbours, so
//! that a machine whose speed drifts still gives steady ratios.
//!
//! To add a row to the table, add a line to [`scenarios::list_all`].

mod api;
mod arrivals;
mod backlog;
mod binary;
mod ceiling;
mod history;
mod isolation;
mod latency;
mod network_delay;
mod noisy_tenants;
mod oauth;
mod ordering_keys;
mod portal;
mod pruning;
mod receiver;
mod report;
mod scenarios;
mod sender;
mod steady_load;
mod storage;
mod streams;
mod timing;
mod tls;
mod usage;
mod workload;

use std::env;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::report::{Measurements, Table};
use crate::scenarios::Scenario;

const USAGE: &str = "\
usage: cargo xtask bench [--rounds N] [--scale X] [--hooks PATH] [PREFIX]...
       cargo xtask bench --list
       cargo xtask bench --run SCENARIO | --ceiling SCENARIO

  PREFIX      runs the scenarios whose name starts with it, such as `postgres`, `wide/sqlite`,
              `large` or `noisy`; with none, all but the wide, the large and the noisy ones
  --rounds N  runs of each scenario, of which the table shows medians (default 3)
  --scale X   multiplies each scenario's number of events, or the size of its noisy tenants
              (default 1)
  --hooks     the binary to run in place of the one built; the noisy scenarios take any version
  --run       one run with no ceiling and no child process, as JSON: for a profiler
  --ceiling   likewise, of the scenario's ceiling";

const RUN_TIMEOUT: Duration = Duration::from_mins(30);

fn main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    let scale = args.opt_value_from_str("--scale")?.unwrap_or(1.0);
    ensure!((0.001..=1000.0).contains(&scale), "--scale {scale} is not between 0.001 and 1000");
    let rounds = args.opt_value_from_str("--rounds")?.map_or(3, NonZeroUsize::get);
    if let Some(path) = args.opt_value_from_str::<_, PathBuf>("--hooks")? {
        ensure!(path.is_file(), "--hooks {} is not a file", path.display());
        let path = std::path::absolute(path)?;
        binary::BINARY_OVERRIDE.get_or_init(|| path);
    }
    let mut scenarios = scenarios::list_all(scale);
    let find_scenario = |name: String| {
        let found = scenarios.iter().find(|scenario| scenario.name == name);
        found.with_context(|| format!("there is no scenario {name:?}: see --list"))
    };
    if args.contains(["-h", "--help"]) {
        println!("{USAGE}");
    } else if args.contains("--list") {
        for scenario in &scenarios {
            println!("{}", scenario.name);
        }
    } else if let Some(name) = args.opt_value_from_str("--run")? {
        run_in_process(find_scenario(name)?.run())?;
    } else if let Some(name) = args.opt_value_from_str("--ceiling")? {
        run_in_process(ceiling::measure_pooled(
            find_scenario(name)?.ceiling.context("it has no ceiling")?,
        ))?;
    } else {
        let prefixes = std::iter::from_fn(|| args.opt_free_from_str().transpose());
        select_scenarios(&mut scenarios, &prefixes.collect::<Result<Vec<_>, _>>()?)?;
        run_and_print_table(&scenarios, rounds, scale)?;
    }
    Ok(())
}

fn select_scenarios(scenarios: &mut Vec<Scenario>, prefixes: &[String]) -> Result<()> {
    for prefix in prefixes {
        let matches = scenarios.iter().any(|scenario| scenario.name.starts_with(prefix));
        ensure!(matches, "no scenario's name starts with {prefix:?}\n\n{USAGE}");
    }
    scenarios.retain(|scenario| match prefixes {
        [] => scenario.is_default(),
        _ => prefixes.iter().any(|prefix| scenario.name.starts_with(prefix)),
    });
    Ok(())
}

/// Prints the table. A scenario that fails does not keep the others from running.
fn run_and_print_table(scenarios: &[Scenario], rounds: usize, scale: f64) -> Result<()> {
    let table = Table::start(scenarios.iter().map(|scenario| &*scenario.name));
    let mut failures = 0;
    for scenario in scenarios {
        let child = |mode| run_in_child(mode, &scenario.name, scale);
        let measurements = match scenario.ceiling {
            Some(_) => run_between_ceilings(rounds, child),
            None => child("--run"),
        };
        match measurements {
            Ok(measurements) => {
                table.print_row(&scenario.name, &measurements);
                failures += usize::from(measurements.failure.is_some());
            }
            Err(error) => {
                table.print_failure(&scenario.name, &error);
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of the scenarios failed");
    Ok(())
}

fn run_between_ceilings(
    rounds: usize,
    child: impl Fn(&'static str) -> Result<Measurements>,
) -> Result<Measurements> {
    let ceiling = || child("--ceiling")?.rate.context("the ceiling gave no rate");
    let mut before = ceiling()?;
    let mut runs = Vec::new();
    for _ in 0..rounds {
        let measurements = child("--run")?;
        let after = ceiling()?;
        let ceiling = f64::midpoint(std::mem::replace(&mut before, after), after);
        let share = measurements.rate.map(|rate| rate / ceiling);
        runs.push(Measurements { ceiling: Some(ceiling), share, ..measurements });
    }
    Ok(Measurements::median(&runs))
}

fn run_in_child(mode: &str, name: &str, scale: f64) -> Result<Measurements> {
    let mut child = Command::new(env::current_exe()?);
    child.args([mode, name, "--scale", &scale.to_string()]);
    if let Some(path) = binary::BINARY_OVERRIDE.get() {
        child.arg("--hooks").arg(path);
    }
    let output = child.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{name} ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn run_in_process(run: impl Future<Output = Result<Measurements>>) -> Result<()> {
    usage::raise_file_limit()?;
    let measurements = tokio::runtime::Runtime::new()?
        .block_on(async { tokio::time::timeout(RUN_TIMEOUT, run).await })
        .with_context(|| format!("the run took over {RUN_TIMEOUT:?}"))??;
    println!("{}", serde_json::to_string(&measurements)?);
    Ok(())
}
