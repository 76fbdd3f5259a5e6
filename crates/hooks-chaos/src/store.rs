//! The database of one scenario: a SQLite file, or a whole Postgres cluster that can be crashed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use xtask::postgres::{Cluster, get_scratch_directory};
use xtask::shell::Run;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum DatabaseKind {
    Sqlite,
    Postgres,
}

pub(crate) enum ScenarioStore {
    Sqlite(TempDir),
    Postgres(Cluster),
}

/// Starts a cluster. `settings` are lines of `postgresql.conf`.
pub(crate) fn create_cluster(settings: &[&str]) -> Result<Cluster> {
    Cluster::create(&get_scratch_directory(), settings)
}

impl ScenarioStore {
    /// Creates a store of `kind` in a new directory under `parent`.
    pub(crate) fn create(kind: DatabaseKind, parent: &Path, settings: &[&str]) -> Result<Self> {
        Ok(match kind {
            DatabaseKind::Sqlite => Self::Sqlite(TempDir::with_prefix_in("hooks-sqlite-", parent)?),
            DatabaseKind::Postgres => Self::Postgres(Cluster::create(parent, settings)?),
        })
    }

    /// The value for `hooks serve --store`.
    pub(crate) fn location(&self) -> String {
        match self {
            Self::Sqlite(directory) => directory.path().join("hooks.db").display().to_string(),
            Self::Postgres(cluster) => cluster.url(cluster.port),
        }
    }

    /// Measures the size in MiB, without Postgres's write-ahead log, which `max_wal_size` bounds.
    pub(crate) fn measure_size_mib(&self) -> Result<f64> {
        let bytes = match self {
            Self::Sqlite(directory) => {
                let sizes = fs::read_dir(directory)?.map(|file| Ok(file?.metadata()?.len()));
                sizes.sum::<Result<_>>()?
            }
            Self::Postgres(cluster) => {
                query_number(cluster, "select pg_database_size('postgres')")?
            }
        };
        Ok(bytes as f64 / f64::from(1 << 20))
    }
}

pub(crate) fn run_sql(cluster: &Cluster, statement: &str) -> Result<String> {
    cluster.psql().args(["--command", statement]).read()
}

pub(crate) fn query_number(cluster: &Cluster, query: &str) -> Result<u64> {
    run_sql(cluster, query)?.parse().with_context(|| format!("`{query}` did not return a number"))
}
