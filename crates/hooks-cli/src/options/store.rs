//! Parses the value of `--store`.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};

/// The default value of `--store`.
pub(crate) const DEFAULT_STORE_PATH: &str = "hooks.db";
const SQLITE_EXTENSIONS: [&str; 4] = ["db", "db3", "sqlite", "sqlite3"];

/// Where a store is. Parse it after clap has finished, because clap's errors quote the value,
/// including any password.
pub(crate) enum StoreLocation {
    Memory,
    File(PathBuf),
    Postgres(String),
}

/// No error quotes `text`, which may hold a password.
impl FromStr for StoreLocation {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text == "memory" {
            return Ok(Self::Memory);
        }
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            return Ok(Self::Postgres(text.to_owned()));
        }
        if is_sqlite_path(text) {
            return Ok(Self::File(text.into()));
        }
        // Version 0.1 treated such values as paths. Ignoring that file would abandon its messages.
        ensure!(
            !Path::new(text).is_file(),
            "--store is not a path, but the working directory has a file of that name: \
             to open it as a SQLite store, start the value with `./`; otherwise move it away"
        );
        if text == ":memory:" {
            return Ok(Self::Memory);
        }
        ensure!(
            is_key_value_string(text),
            "--store must be `memory`, a postgres:// URL, a Postgres string such as \
             `host=db dbname=shop`, or the path of a SQLite file with no URL scheme or query; \
             a new file's path must end in .db, .sqlite or .sqlite3, or start with `./` or `/`"
        );
        Ok(Self::Postgres(text.to_owned()))
    }
}

/// Whether `text` can only be meant as a path. Opening a path creates the file, so a mistyped
/// keyword, host name or connection string must not pass.
fn is_sqlite_path(text: &str) -> bool {
    let path = Path::new(text);
    if text.contains("://") || text.to_ascii_lowercase().contains("password=") {
        return false;
    }
    let first_component = path.components().next();
    if path.is_absolute()
        || matches!(first_component, Some(Component::CurDir | Component::ParentDir))
    {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        return path.is_file() || !file_name.contains(['=', '?']);
    }
    // Syntax of URLs and connection strings, or that a shell should have expanded.
    if text.contains([':', '=', '?', '@', '"', '\'', '$']) || text.starts_with('~') {
        return false;
    }
    let extension = path.extension().unwrap_or_default();
    path.is_file() || SQLITE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Whether `text` starts as libpq's `key=value key=value` does. `hooks-postgres` parses the rest.
fn is_key_value_string(text: &str) -> bool {
    let Some((key, rest)) = text.split_once('=') else { return false };
    let key = key.trim_end();
    let value = rest.split_whitespace().next().unwrap_or_default();
    let is_keyword = !key.is_empty() && key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    // In `host=db;password=…`, everything after `host=` would be sent to the resolver.
    is_keyword && (key == "password" || !value.contains(['=', ';']))
}

/// Omits a connection string, which may hold a password.
impl fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::File(path) => write!(f, "the SQLite file {}", path.display()),
            Self::Postgres(_) => f.write_str("Postgres"),
        }
    }
}
