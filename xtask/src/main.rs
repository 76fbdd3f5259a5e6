//! `cargo xtask`: the project's development tasks. Each installs what it needs.

mod chaos;
mod chromium;
mod ci;
mod fuzz;
mod layers;
mod npm;
mod package;
mod planted;
mod python;
mod smoke;
mod test_suite;
mod workspace;

use std::process::{Command, ExitCode};

use anyhow::{Result, bail};
use xtask::{postgres, postgres_programs, shell};

use crate::postgres::Postgres;
use crate::shell::{Run, cargo};

const USAGE: &str = "\
Usage: cargo xtask <task>

  test [ARGS]                  all tests, with Postgres, Python, Node.js and Chromium;
                               ARGS go to `cargo test`
  bench [ARGS]                 publish-to-receipt throughput; ARGS go to the benchmark
  fuzz [TARGET] [--seconds N]  fuzz one target, or each in turn, for N seconds (default 60)
  sim [SEEDS] [FIRST]          simulate workers under faults (default: 1000 seeds from 0)
  chaos [--release] [ARGS]     run the server under real faults; --help lists them
  soak [--release] [ARGS]      check that 20 minutes of load level off; see --help
  ci                           lints, docs, layering, tests, examples and `chaos --quick`
  ci --full                    the same, and then each of these slow checks:
  ci deny                        the licences, sources and duplicates of dependencies
  ci features                    each feature builds alone
  ci package                     the binary installs from packages and from git, and delivers
  ci postgres                    the tests on the oldest supported PostgreSQL, 14
  ci api                         requests generated from the API's description
  ci planted                     the simulator catches each of some bugs, planted in a copy
  ci chaos                       every real fault, at full length
  ci fuzz                        each fuzz target, briefly

`test` and `ci` start a throwaway cluster of PostgreSQL 18, and log in as a role that is no
superuser. `bench`, `chaos` and `soak` use any installed version. HOOKS_TEST_POSTGRES_VERSION
selects a major version for them all. A missing one is installed with micromamba or apt-get.
To test or benchmark a server of your own, set HOOKS_TEST_POSTGRES to the URL of a role with
CREATEDB, CREATEROLE and pg_signal_backend, and HOOKS_TEST_POSTGRES_CA to the PEM file of the CA
behind its TLS certificate.";

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned()).collect();
    match run(&args.iter().skip(1).map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[&str]) -> Result<()> {
    match args {
        ["test", args @ ..] => test_suite::run_tests(args),
        ["bench", args @ ..] => run_benchmark(args),
        ["fuzz", args @ ..] => fuzz::FuzzPlan::parse(args)?.run(),
        ["sim", args @ ..] => run_simulator(args),
        [task @ ("chaos" | "soak"), args @ ..] => chaos::run(task, args),
        ["ci"] => ci::run(),
        ["ci", "--full"] => ci::run_full(),
        ["ci", check] => ci::run_slow(check),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("`{}` is not a task\n\n{USAGE}", args.join(" ")),
    }
}

/// The scheduler's counters are checked for overflow, as they are in the tests.
fn run_simulator(args: &[&str]) -> Result<()> {
    let checked = "--config profile.release.package.hooks-core.overflow-checks=true";
    cargo(&format!("run --release {checked} -p hooks-sim --")).args(args).run()
}

fn run_benchmark(args: &[&str]) -> Result<()> {
    // Built together, so that they share their dependencies. The benchmark runs the binary too.
    cargo("build --release -p hooks-benches -p hooks-cli").run()?;
    let postgres = Postgres::provide(&["shared_buffers = 1GB", "ssl = off"])?;
    let throughput = workspace::target_directory()?.join("release/throughput");
    Command::new(throughput).args(args).envs(postgres.env()).run()
}
