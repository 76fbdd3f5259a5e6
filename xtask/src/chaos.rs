//! Builds the server and `hooks-chaos`, and runs the one against the other.

use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, cargo};
use crate::workspace;

/// Runs `hooks-chaos` with `task` and `args`. `--release` in `args` selects the build profile
/// instead.
pub(crate) fn run(task: &str, args: &[&str]) -> Result<()> {
    let release = args.contains(&"--release");
    let mut build = cargo(if release {
        "build --release --package hooks-chaos"
    } else {
        // With an example among the targets, features are as for the tests, whose build is reused.
        "build --workspace --all-features --bin hooks-chaos --example quickstart"
    });
    if !args.iter().any(|arg| arg.starts_with("--hooks")) {
        build.args(if release { ["--package", "hooks-cli"] } else { ["--bin", "hooks"] });
    }
    build.run()?;
    let built = workspace::target_directory()?.join(if release { "release" } else { "debug" });
    let args = args.iter().filter(|arg| **arg != "--release");
    Command::new(built.join("hooks-chaos")).arg(task).args(args).run()
}
