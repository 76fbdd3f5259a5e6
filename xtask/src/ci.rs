//! Every check that a change must pass, the quick ones first.
//!
//! The steps all use the whole workspace with all features, so that they share what they build.

use anyhow::{Context, Result};

use crate::postgres_programs::OLDEST_VERSION;
use crate::shell::{Run, cargo, root};
use crate::{chaos, fuzz, layers, package, planted, test_suite, workspace};

/// Examples that must exit 0, each as its name and any arguments after `--`.
/// `deliver_file` needs a receiver, so its deliveries are made by the tests of `hooks-dispatch`.
const EXAMPLES: &[&str] = &[
    "quickstart",
    "outbox",
    "replay",
    "payload_filter",
    "slack",
    "ordering_keys",
    "authentication",
    "processor",
    "storage_changes",
    "deliver_file -- --help",
];

type Check = fn() -> Result<()>;

/// The checks that `--full` adds, each with the name that runs it alone.
const SLOW_CHECKS: &[(&str, Check)] = &[
    ("deny", check_dependencies),
    ("features", check_each_feature_alone),
    ("package", package::check_packages),
    // `hooks-postgres` has all the SQL. The other two run it with several nodes and old stores.
    ("postgres", || {
        let packages = ["-p", "hooks-postgres", "-p", "hooks-dispatch", "-p", "hooks-cli"];
        test_suite::run_tests_on(
            OLDEST_VERSION,
            &[],
            &[&packages[..], &["--no-fail-fast"]].concat(),
        )
    }),
    ("api", || {
        test_suite::run_tests_with_env(
            &[("HOOKS_TEST_SCHEMATHESIS_SECONDS", "180")],
            &["generated_requests"],
        )
    }),
    ("planted", planted::run),
    ("chaos", || chaos::run("chaos", &[])),
    ("fuzz", || fuzz::FuzzPlan { target: None, seconds: 20 }.run()),
];

pub(crate) fn run() -> Result<()> {
    lint_workspace("Cargo.toml")?;
    if root().join("fuzz/Cargo.toml").exists() {
        lint_workspace("fuzz/Cargo.toml")?;
    }
    cargo("doc --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    layers::check_dependencies()?;
    test_suite::run_tests(&["--no-fail-fast"])?;
    for line in EXAMPLES {
        cargo(&format!("run --all-features --example {line}")).run()?;
    }
    chaos::run("chaos", &["--quick"])
}

pub(crate) fn run_full() -> Result<()> {
    run()?;
    SLOW_CHECKS.iter().try_for_each(|(_, check)| check())
}

pub(crate) fn run_slow(check_name: &str) -> Result<()> {
    let found = SLOW_CHECKS.iter().find(|(name, _)| *name == check_name);
    let (_, check) =
        found.with_context(|| format!("`{check_name}` is not a check: see `xtask help`"))?;
    check()
}

/// Advisories are left to `cargo deny check advisories`: they change when the code does not.
fn check_dependencies() -> Result<()> {
    if !cargo("deny --version").succeeds() {
        cargo("install --locked cargo-deny").run()?;
    }
    cargo("deny --locked check licenses bans sources").run()
}

fn lint_workspace(manifest: &str) -> Result<()> {
    cargo("fmt --all --check --manifest-path").arg(manifest).run()?;
    cargo("clippy --workspace --all-targets --all-features --manifest-path")
        .args([manifest, "--", "-D", "warnings"])
        .run()
}

/// Checks each feature alone, since a workspace build unifies features and can hide a missing one.
fn check_each_feature_alone() -> Result<()> {
    for package in workspace::list_packages()?.iter().filter(|package| package.published) {
        let check = format!("check --package {} --no-default-features", package.name);
        cargo(&check).run()?;
        for feature in &package.features {
            cargo(&check).args(["--features", feature]).run()?;
        }
    }
    Ok(())
}
