//! Runs the tests, with the database, interpreters and browser that they need.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::postgres::{Postgres, remove_libpq_variables};
use crate::postgres_programs::{NEWEST_VERSION, VERSION_VARIABLE, read_selected_version};
use crate::shell::{Run, cargo, ensure_program, install_package};
use crate::{chromium, npm, python};

pub(crate) fn run_tests(args: &[&str]) -> Result<()> {
    run_tests_with_env(&[], args)
}

pub(crate) fn run_tests_with_env(variables: &[(&str, &str)], args: &[&str]) -> Result<()> {
    run_tests_on(read_selected_version()?.unwrap_or(NEWEST_VERSION), variables, args)
}

/// Runs the tests on the major version `version` of PostgreSQL.
pub(crate) fn run_tests_on(version: u32, variables: &[(&str, &str)], args: &[&str]) -> Result<()> {
    chromium::ensure_installed()?;
    // The TLS tests generate certificates with `openssl`, and compare their results with curl's.
    ensure_program("curl", "--version")?;
    ensure_program("openssl", "version")?;
    // The DNS tests configure a network namespace with `ip`, which Debian puts in /usr/sbin.
    if cfg!(target_os = "linux")
        && !Path::new("/usr/sbin/ip").exists()
        && !Command::new("ip").arg("-V").succeeds()
    {
        install_package("iproute2")?;
    }
    let python = python::ensure_installed()?;
    let node_modules = npm::ensure_installed()?;
    let postgres = Postgres::provide_for_tests(version)?;
    let mut command = cargo("test");
    if let Postgres::Throwaway { .. } = postgres {
        remove_libpq_variables(&mut command);
    }
    command
        .args(build_test_args(args))
        .envs(postgres.env())
        .env(VERSION_VARIABLE, version.to_string())
        .env("HOOKS_TEST_PYTHON", python)
        .env("HOOKS_TEST_NODE_MODULES", node_modules)
        .envs(variables.iter().copied())
        .run()
}

/// Adds the flags for the whole workspace, all features and ignored tests, unless `args` overrides
/// them.
fn build_test_args<'a>(args: &[&'a str]) -> Vec<&'a str> {
    let mut halves = args.splitn(2, |&arg| arg == "--");
    let mut add_defaults = |defaults: &[(&'a str, &[&str])]| {
        let mut args = halves.next().unwrap_or_default().to_vec();
        for (default, choices) in defaults {
            let chosen = |arg: &&str| arg == default || choices.iter().any(|c| arg.starts_with(c));
            if !args.iter().any(chosen) {
                args.push(default);
            }
        }
        args
    };
    let for_cargo = add_defaults(&[
        ("--workspace", &["-p", "--package"]),
        ("--all-features", &["-F", "--features", "--no-default-features"]),
    ]);
    let for_tests = add_defaults(&[("--include-ignored", &["--ignored"])]);
    [for_cargo, vec!["--"], for_tests].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_run_in_full_unless_the_caller_narrows_them() {
        for (given, expected) in [
            ("", "--workspace --all-features -- --include-ignored"),
            ("-p a name", "-p a name --all-features -- --include-ignored"),
            ("--workspace -F x -- --exact", "--workspace -F x -- --exact --include-ignored"),
            ("-- --ignored", "--workspace --all-features -- --ignored"),
        ] {
            let given: Vec<_> = given.split_whitespace().collect();
            assert_eq!(build_test_args(&given).join(" "), expected);
        }
    }
}
