//! Runs the `hooks` binary under load and real faults, and checks that nothing is lost.
//!
//! A [`ScenarioRun`](scenario_run::ScenarioRun) consists of servers, publishers, a receiver and a
//! delivery tracker. A scenario starts one, injects faults, and audits the result. Scenarios block
//! the main thread, and the traffic runs on the runtime's threads. Linux is required, for `/proc`
//! and util-linux.

mod api;
mod load;
mod process;
mod receiver;
mod runner;
mod scenario_run;
mod scenarios;
mod soak;
mod store;
mod tracker;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::scenario_run::ScenarioOptions;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Cli {
    /// The binary to test [default: the one built beside this program; --release optimises both]
    #[arg(long, global = true, value_name = "PATH")]
    hooks: Option<PathBuf>,
    #[command(subcommand)]
    task: ChaosCommand,
}

#[derive(clap::Subcommand)]
enum ChaosCommand {
    /// Run the server under real faults, and check that every accepted event arrives
    #[command(after_help = scenarios::format_list())]
    Chaos(runner::ChaosArgs),
    /// Check that memory, descriptors, the database's size and latency level off under load
    Soak(soak::SoakArgs),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let default_path = std::env::current_exe()?.with_file_name("hooks");
    let hooks = std::path::absolute(cli.hooks.unwrap_or(default_path))?;
    ensure!(hooks.is_file(), "--hooks {} is not a file", hooks.display());
    process::raise_own_file_limit()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let _runtime_guard = runtime.enter();
    match cli.task {
        ChaosCommand::Chaos(args) => args.run(hooks),
        ChaosCommand::Soak(args) => {
            args.run(&ScenarioOptions { hooks, quick: false, rate: 0, scale: 1.0 })
        }
    }
}
