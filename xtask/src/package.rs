//! Checks the published packages, and the binary installed from them and from git.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, cargo, root};
use crate::{smoke, workspace};

/// Every package has the workspace's version.
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn check_packages() -> Result<()> {
    let target = workspace::target_directory()?;
    let work_directory = target.join("shipped");
    if work_directory.exists() {
        fs::remove_dir_all(&work_directory)?;
    }

    // Cargo's own verification would build the dependencies again for nearly every package.
    cargo("package --workspace --locked --allow-dirty --no-verify").run()?;
    let sources = work_directory.join("sources");
    unpack_packages(&target.join("package"), &sources)?;
    build_cargo_command("check --workspace --all-features", &target).current_dir(&sources).run()?;
    let cli = sources.join(format!("hooks-cli-{VERSION}"));
    let binary = install_binary(
        ["--path", &cli.to_string_lossy()],
        &target,
        &work_directory.join("packaged"),
    )?;
    // The installed binary must work without its sources.
    fs::remove_dir_all(sources)?;
    smoke::check_delivery(&binary, &work_directory.join("packaged/empty"))?;

    // This takes the last commit, without any later change.
    let url = format!("file://{}", root().display());
    let binary = install_binary(["--git", &url], &target, &work_directory.join("git"))?;
    smoke::check_delivery(&binary, &work_directory.join("git/empty"))
}

/// Makes a workspace of the published packages, in which they find each other, and not the
/// registry's crates of the same names.
fn unpack_packages(packages: &Path, sources: &Path) -> Result<()> {
    fs::create_dir_all(sources)?;
    let mut manifest =
        "[workspace]\nresolver = '3'\nmembers = ['hooks-*']\n[patch.crates-io]\n".to_owned();
    for package in workspace::list_packages()?.iter().filter(|package| package.published) {
        let directory = format!("{}-{VERSION}", package.name);
        // `-m` dates the files now. With the archive's fixed date, cargo would see no change.
        let archive = packages.join(format!("{directory}.crate"));
        Command::new("tar").arg("-xmzf").arg(archive).current_dir(sources).read()?;
        check_contents(&sources.join(&directory))?;
        manifest += &format!("{} = {{ path = '{directory}' }}\n", package.name);
    }
    fs::write(sources.join("Cargo.toml"), manifest)?;
    fs::copy(root().join("Cargo.lock"), sources.join("Cargo.lock"))?;
    Ok(())
}

/// The licences are links in the repository, which a checkout without links turns into their paths.
fn check_contents(package: &Path) -> Result<()> {
    let name = package.display();
    ensure!(package.join("README.md").exists(), "{name} has no README.md");
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
        let text = fs::read(root().join(licence))?;
        ensure!(fs::read(package.join(licence)).ok() == Some(text), "{name} lacks {licence}");
    }
    Ok(())
}

fn install_binary(source: [&str; 2], target: &Path, prefix: &Path) -> Result<PathBuf> {
    build_cargo_command("install hooks-cli --locked --debug --root", target)
        .arg(prefix)
        .args(source)
        .run()?;
    Ok(prefix.join("bin/hooks"))
}

/// Builds a cargo command that reuses the workspace's compiled dependencies in `target`.
fn build_cargo_command(args: &str, target: &Path) -> Command {
    let mut command = cargo(args);
    command.env("CARGO_TARGET_DIR", target).env("CARGO_PROFILE_DEV_DEBUG", "false");
    command.env("CARGO_INCREMENTAL", "0");
    command
}
