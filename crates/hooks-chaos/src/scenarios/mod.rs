//! The fault scenarios. To add one, write a function and list it in [`list_all`].

mod clock;
mod exhaustion;
mod noisy_tenants;
mod outages;
mod planner;
mod requests;
mod workers;

use anyhow::Result;
use hooks_noisy_tenants::WORKLOADS;

pub(crate) use self::clock::ensure_libfaketime;
pub(crate) use self::outages::ensure_pgbouncer;
use crate::scenario_run::ScenarioOptions;
use crate::store::DatabaseKind::{Postgres, Sqlite};

/// The noisy scenarios that are short enough in a debug build for `--quick`.
const QUICK_NOISY_SCENARIOS: [&str; 2] =
    ["noisy/sqlite/recursive-schema", "noisy/sqlite/large-listings"];

/// Runs a scenario, and returns a one-line report.
type RunScenario = dyn Fn(&ScenarioOptions) -> Result<String> + Sync;

pub(crate) struct Scenario {
    /// No name contains another.
    pub(crate) name: String,
    pub(crate) requirement: Requirement,
    pub(crate) run: Box<RunScenario>,
}

impl Scenario {
    /// Returns whether `--quick` runs the scenario when none is named.
    pub(crate) fn is_quick(&self) -> bool {
        self.requirement == Requirement::Nothing || QUICK_NOISY_SCENARIOS.contains(&&*self.name)
    }
}

/// A scenario's requirement that not every machine meets.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Requirement {
    Nothing,
    PgBouncer,
    Libfaketime,
    Mounts,
    /// It saturates the CPU, so other scenarios must not run at the same time.
    ExclusiveCpu,
}

fn define_scenario(
    name: &str,
    requirement: Requirement,
    run: impl Fn(&ScenarioOptions) -> Result<String> + Sync + 'static,
) -> Scenario {
    Scenario { name: name.to_owned(), requirement, run: Box::new(run) }
}

pub(crate) fn list_all() -> Vec<Scenario> {
    let mut scenarios = list_faults();
    for (store_name, kind) in [("postgres", Postgres), ("sqlite", Sqlite)] {
        for &workload in WORKLOADS {
            scenarios.push(define_scenario(
                &format!("noisy/{store_name}/{}", workload.name),
                Requirement::ExclusiveCpu,
                move |options| noisy_tenants::run_workload(options, kind, workload),
            ));
        }
    }
    scenarios
}

/// Sorted by decreasing duration, so that the longest do not run alone at the end.
fn list_faults() -> Vec<Scenario> {
    vec![
        define_scenario("postgres-snapshot", Requirement::Nothing, planner::hold_snapshot),
        define_scenario("postgres-kill", Requirement::Nothing, |options| {
            workers::kill_repeatedly(options, Postgres)
        }),
        define_scenario("sqlite-kill", Requirement::Nothing, |options| {
            workers::kill_repeatedly(options, Sqlite)
        }),
        define_scenario(
            "postgres-black-hole",
            Requirement::Nothing,
            outages::black_hole_connections,
        ),
        define_scenario("postgres-freeze", Requirement::Nothing, workers::suspend_servers),
        define_scenario("bad-requests", Requirement::Nothing, requests::send_invalid_requests),
        define_scenario("postgres-crash", Requirement::Nothing, outages::crash_postgres),
        define_scenario("postgres-statistics", Requirement::Nothing, planner::plan_on_empty_tables),
        define_scenario("postgres-cut", Requirement::Nothing, outages::cut_connections),
        define_scenario(
            "postgres-pgbouncer",
            Requirement::PgBouncer,
            outages::connect_through_pgbouncer,
        ),
        define_scenario("postgres-clock-step", Requirement::Libfaketime, |options| {
            clock::crash_with_clock_ahead(options, Postgres)
        }),
        define_scenario("sqlite-clock-step", Requirement::Libfaketime, |options| {
            clock::crash_with_clock_ahead(options, Sqlite)
        }),
        define_scenario("postgres-full-disk", Requirement::Mounts, |options| {
            exhaustion::fill_disk(options, Postgres)
        }),
        define_scenario("sqlite-full-disk", Requirement::Mounts, |options| {
            exhaustion::fill_disk(options, Sqlite)
        }),
        define_scenario("postgres-descriptors", Requirement::Nothing, |options| {
            exhaustion::exhaust_descriptors(options, Postgres)
        }),
        define_scenario("sqlite-descriptors", Requirement::Nothing, |options| {
            exhaustion::exhaust_descriptors(options, Sqlite)
        }),
    ]
}

pub(crate) fn format_list() -> String {
    list_all().iter().fold("Scenarios:".into(), |text, scenario| text + "\n  " + &scenario.name)
}

/// Sleeps for a random time in `millis`, so that faults occur at every point of the work.
fn sleep_randomly(millis: std::ops::Range<u64>) {
    std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(millis)));
}
