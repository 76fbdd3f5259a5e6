//! Finds or installs the PostgreSQL server programs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result};

use crate::shell::{Run, install_package, is_root};

/// The major version that the tests use, unless [`VERSION_VARIABLE`] names another.
pub const NEWEST_VERSION: u32 = 18;
/// The oldest major version that the store supports.
pub const OLDEST_VERSION: u32 = 14;
/// The environment variable that selects the major version of every throwaway cluster.
pub const VERSION_VARIABLE: &str = "HOOKS_TEST_POSTGRES_VERSION";

/// Marks a complete installation in the cache, since an interrupted one also has programs.
const COMPLETION_FILE: &str = "installed";

/// Returns the major version in [`VERSION_VARIABLE`], if it is set.
pub fn read_selected_version() -> Result<Option<u32>> {
    let Some(text) = env::var(VERSION_VARIABLE).ok().filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let version = text.parse().with_context(|| {
        format!("{VERSION_VARIABLE} is {text:?}, but must be a major version such as 18")
    })?;
    Ok(Some(version))
}

/// Returns the directory of the programs of the selected version, or else of any installed version.
pub fn ensure_programs() -> Result<PathBuf> {
    match (read_selected_version()?, list_installations().next()) {
        (None, Some(directory)) => Ok(directory),
        (version, _) => ensure_version(version.unwrap_or(NEWEST_VERSION)),
    }
}

/// Returns the directory of the programs of a major version. It prefers the system's installation,
/// then conda-forge's build in the user's cache, and last installs Debian's package.
pub fn ensure_version(version: u32) -> Result<PathBuf> {
    let find_installed = || list_installations().find(|path| read_version(path) == Some(version));
    if let Some(directory) = find_installed() {
        return Ok(directory);
    }
    let prefix = get_cache_directory()?.join(format!("postgresql-{version}"));
    if prefix.join(COMPLETION_FILE).exists() {
        return Ok(prefix.join("bin"));
    }
    let installed = if Command::new("micromamba").arg("--version").succeeds() {
        install_from_conda_forge(version, &prefix).map(|()| prefix.join("bin"))
    } else {
        install_package(&format!("postgresql-{version}"))
            .and_then(|()| find_installed().context("the package has no `initdb`"))
    };
    installed.with_context(|| {
        format!(
            "PostgreSQL {version} is missing. Install it (`postgresql-{version}` on Debian, \
             `postgresql@{version}` in Homebrew) and put its `initdb` on PATH, or install \
             `micromamba`, or set {VERSION_VARIABLE} to a version that you have"
        )
    })
}

/// Lists the directories on PATH that have the programs, then Debian's, newest first.
fn list_installations() -> impl Iterator<Item = PathBuf> {
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    debian.sort();
    let newest_first = iter::from_fn(move || debian.pop());
    // `initdb` on PATH may be a link, in a directory that lacks the other programs.
    let resolve_directory = |directory: PathBuf| {
        Some(directory.join("initdb").canonicalize().ok()?.parent()?.to_owned())
    };
    path.into_iter().chain(newest_first).filter_map(resolve_directory)
}

fn read_version(directory: &Path) -> Option<u32> {
    parse_major_version(&Command::new(directory.join("initdb")).arg("--version").read().ok()?)
}

fn parse_major_version(output: &str) -> Option<u32> {
    let (_, version) = output.split_once("(PostgreSQL) ")?;
    version.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

/// Returns a directory that all checkouts share. Root runs the server as `nobody`, who cannot read
/// root's home.
fn get_cache_directory() -> Result<PathBuf> {
    if is_root()? {
        return Ok("/var/cache/hooks".into());
    }
    let configured = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let cache = configured.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("set HOME or XDG_CACHE_HOME")?.join("hooks"))
}

fn install_from_conda_forge(version: u32, prefix: &Path) -> Result<()> {
    let cache = prefix.parent().expect("the prefix is inside the cache directory");
    fs::create_dir_all(cache).with_context(|| format!("could not create {}", cache.display()))?;
    let lock = File::create(prefix.with_extension("lock"))?;
    lock.lock()?;
    // Another process may have installed it during the wait for the lock.
    if prefix.join(COMPLETION_FILE).exists() {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(format!("postgresql={version}"))
        .run()?;
    Ok(fs::write(prefix.join(COMPLETION_FILE), "")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_version_is_read_from_each_vendor_format() {
        for (output, expected) in [
            ("initdb (PostgreSQL) 18.6", Some(18)),
            ("initdb (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)", Some(15)),
            ("initdb (PostgreSQL) 19beta1", Some(19)),
            ("initdb: not found", None),
        ] {
            assert_eq!(parse_major_version(output), expected);
        }
    }
}
