//! The npm packages that the tests run against our API and our verifier.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, root};

/// The lowest supported major version, as in `engines` of `xtask/npm/package.json`.
const MIN_NODE_VERSION: u32 = 26;

/// Returns the `node_modules` directory, and installs the packages unless it matches the lock file.
pub(crate) fn ensure_installed() -> Result<PathBuf> {
    check_node_version(Command::new("node").arg("--version").read().ok().as_deref())?;
    let source = root().join("xtask/npm");
    let target = root().join("target/npm");
    let modules = target.join("node_modules");
    let lock = source.join("package-lock.json");
    let installed = modules.join(".installed-lock.json");
    if fs::read(&installed).ok() == Some(fs::read(&lock)?) {
        return Ok(modules);
    }
    ensure!(
        Command::new("npm").arg("--version").succeeds(),
        "`npm` is not on PATH: install the one that comes with Node.js {MIN_NODE_VERSION}"
    );
    fs::create_dir_all(&target)?;
    for name in ["package.json", "package-lock.json"] {
        fs::copy(source.join(name), target.join(name))?;
    }
    Command::new("npm")
        .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"])
        .current_dir(target)
        .run()?;
    fs::copy(lock, installed)?;
    Ok(modules)
}

/// Checks the output of `node --version`, which is `None` if the command failed. Node.js is not
/// installed with `apt-get`, since Debian's package is too old.
fn check_node_version(version: Option<&str>) -> Result<()> {
    let advice = format!(
        "the tests need Node.js {MIN_NODE_VERSION} or later: \
         install it from https://nodejs.org and put it on PATH"
    );
    let version = version.with_context(|| format!("`node --version` failed; {advice}"))?;
    let major_version = version.trim_start_matches('v').split('.').next();
    ensure!(
        major_version.and_then(|major| major.parse().ok()) >= Some(MIN_NODE_VERSION),
        "`node` is {version}, but {advice}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_node_version;

    #[test]
    fn a_missing_or_old_node_is_an_error() {
        for version in [None, Some("v18.19.0"), Some("v9.0.0"), Some("unknown")] {
            let error = check_node_version(version).unwrap_err();
            assert!(error.to_string().contains("Node.js 26 or later"), "{error}");
        }
        for version in ["v26.0.0", "v100.1.0"] {
            check_node_version(Some(version)).unwrap();
        }
    }
}
