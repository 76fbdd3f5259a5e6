//! Runs scenarios concurrently, each in its own process.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use xtask::shell::is_root;

use crate::process::build_child_command;
use crate::scenario_run::ScenarioOptions;
use crate::scenarios::{self, Requirement, Scenario};

#[derive(clap::Args)]
pub(crate) struct ChaosArgs {
    /// Run the scenarios whose names contain any of these [default: all]
    names: Vec<String>,
    /// Fewer and shorter faults, all at once: under two minutes. Unless they are named, it leaves
    /// out most noisy scenarios, and those that need PgBouncer, libfaketime or the right to mount
    #[arg(long)]
    quick: bool,
    /// Events a second in each scenario, or of its quiet tenant [default: 25, or 10 if quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Multiplies the numbers of endpoints, clients and large payloads in the noisy scenarios
    /// [default: 1, or 0.3 if quick]
    #[arg(long)]
    scale: Option<f64>,
    /// Scenarios at a time; the noisy ones always run alone [default: 4, or all if quick]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Run the first scenario in this process
    #[arg(long, hide = true)]
    here: bool,
}

impl ChaosArgs {
    pub(crate) fn run(self, hooks: PathBuf) -> Result<()> {
        let scale = self.scale();
        ensure!((0.001..=1000.0).contains(&scale), "--scale {scale} is not between 0.001 and 1000");
        let selected = self.select_scenarios()?;
        if self.here {
            let options = ScenarioOptions { hooks, quick: self.quick, rate: self.rate(), scale };
            println!("{}", (selected[0].run)(&options)?);
            return Ok(());
        }
        // Install dependencies first, or the scenarios would all try to install them concurrently.
        xtask::postgres_programs::ensure_programs()?;
        let is_required =
            |requirement| selected.iter().any(|scenario| scenario.requirement == requirement);
        if is_required(Requirement::PgBouncer) {
            scenarios::ensure_pgbouncer()?;
        }
        if is_required(Requirement::Libfaketime) {
            scenarios::ensure_libfaketime()?;
        }
        let (exclusive, concurrent): (Vec<_>, Vec<_>) =
            selected.iter().partition(|scenario| scenario.requirement == Requirement::ExclusiveCpu);
        let jobs =
            self.jobs.map_or(if self.quick { concurrent.len() } else { 4 }, NonZeroUsize::get);
        let mut failed = self.run_scenarios(concurrent, jobs, &hooks);
        failed.extend(self.run_scenarios(exclusive, 1, &hooks));
        ensure!(failed.is_empty(), "failed scenarios: {}", failed.join(" "));
        Ok(())
    }

    /// Runs `jobs` scenarios at a time, prints a line for each, and returns the names that failed.
    fn run_scenarios(&self, scenarios: Vec<&Scenario>, jobs: usize, hooks: &Path) -> Vec<String> {
        let pending = Mutex::new(scenarios.into_iter());
        let failed = Mutex::new(Vec::new());
        let run_pending = || {
            for scenario in std::iter::from_fn(|| pending.lock().next()) {
                let started_at = Instant::now();
                let outcome = self.run_in_child(scenario, hooks);
                let name = &scenario.name;
                let seconds = started_at.elapsed().as_secs();
                match outcome {
                    Ok(report) => println!("ok      {name} ({seconds} s): {report}"),
                    Err(error) => {
                        println!("FAILED  {name} ({seconds} s): {error:#}");
                        failed.lock().push(name.clone());
                    }
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..jobs {
                scope.spawn(run_pending);
            }
        });
        failed.into_inner()
    }

    fn rate(&self) -> u32 {
        self.rate.unwrap_or(if self.quick { 10 } else { 25 })
    }

    fn scale(&self) -> f64 {
        self.scale.unwrap_or(if self.quick { 0.3 } else { 1.0 })
    }

    fn select_scenarios(&self) -> Result<Vec<Scenario>> {
        let mut all = scenarios::list_all();
        for name in &self.names {
            let known = all.iter().any(|scenario| scenario.name.contains(name));
            ensure!(known, "no scenario's name contains {name:?}\n\n{}", scenarios::format_list());
        }
        all.retain(|scenario| match &self.names[..] {
            [] => !self.quick || scenario.is_quick(),
            names => names.iter().any(|name| scenario.name.contains(name)),
        });
        Ok(all)
    }

    fn run_in_child(&self, scenario: &Scenario, hooks: &Path) -> Result<String> {
        let mut command = build_child_command();
        if scenario.requirement == Requirement::Mounts {
            // A private mount namespace hides the mounts and removes them when the process exits.
            command.args(["unshare", "--mount"]);
            if !is_root()? {
                command.args(["--map-current-user", "--keep-caps"]);
            }
        }
        command.arg(std::env::current_exe()?).args(["chaos", "--here", &scenario.name]);
        command.args(["--rate", &self.rate().to_string(), "--scale", &self.scale().to_string()]);
        if self.quick {
            command.arg("--quick");
        }
        let output = command.arg("--hooks").arg(hooks).stdin(Stdio::null()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
