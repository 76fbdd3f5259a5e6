//! Opening and closing the store.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use hooks_dispatch::{Builder, Dispatcher, Freshness, MemoryStore};
use hooks_postgres::{ConnectError, PostgresStore};
use hooks_sqlite::{CloseError, SqliteStore};

use crate::options::{DEFAULT_STORE_PATH, StoreLocation};

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(super) struct StoreOptions {
    /// `memory`, the path of a SQLite file, a postgres:// URL, or `host=… dbname=…` [default: hooks.db]
    #[arg(long, env = "HOOKS_STORE", hide_env_values = true)]
    store: Option<String>,

    /// Poll for other nodes' work at this interval instead of listening for notifications, as a
    /// pooler in transaction mode requires
    #[arg(long, env = "HOOKS_POLL", value_name = "DURATION", value_parser = humantime::parse_duration)]
    poll: Option<Duration>,

    /// Postgres: the maximum number of connections, besides one for notifications [default: 12]
    #[arg(long, env = "HOOKS_POOL_SIZE", value_name = "N")]
    pool_size: Option<usize>,

    /// Postgres: fail to start on an old schema, and leave upgrades to `hooks migrate`
    #[arg(long, env = "HOOKS_NO_MIGRATE", value_parser = BoolishValueParser::new())]
    no_migrate: bool,
}

/// The store to close before the process exits. Only a SQLite store needs closing.
pub(super) struct StoreHandle(Option<SqliteStore>);

impl StoreHandle {
    /// After `Ok`, a SQLite file is complete without its write-ahead log.
    pub(super) async fn close(self) -> Result<(), CloseError> {
        match self.0 {
            Some(store) => store.close().await,
            None => Ok(()),
        }
    }
}

impl StoreOptions {
    pub(super) fn parse_location(&self, is_demo: bool) -> Result<StoreLocation> {
        let location = match &self.store {
            Some(_) if is_demo => bail!("--demo has its own store: drop --store or HOOKS_STORE"),
            None if is_demo => StoreLocation::Memory,
            store => store.as_deref().unwrap_or(DEFAULT_STORE_PATH).parse()?,
        };
        ensure!(
            matches!(location, StoreLocation::Postgres(_))
                || (self.pool_size.is_none() && !self.no_migrate),
            "--pool-size and --no-migrate are for Postgres"
        );
        Ok(location)
    }

    pub(super) async fn open(&self, location: &StoreLocation) -> Result<(Builder, StoreHandle)> {
        let mut sqlite_store = None;
        let builder = match location {
            StoreLocation::Memory => Dispatcher::builder(MemoryStore::new()),
            StoreLocation::File(path) => {
                let store = SqliteStore::open(path).await?;
                sqlite_store = Some(store.clone());
                Dispatcher::builder(store)
            }
            StoreLocation::Postgres(url) => Dispatcher::builder(self.connect(url).await?),
        };
        let freshness = self.poll.map_or(Freshness::Subscribe, Freshness::Poll);
        Ok((builder.freshness(freshness), StoreHandle(sqlite_store)))
    }

    async fn connect(&self, url: &str) -> Result<PostgresStore> {
        let mut store =
            PostgresStore::builder(url).migrate(!self.no_migrate).hints(self.poll.is_none());
        if let Some(connections) = self.pool_size {
            store = store.pool_size(connections);
        }
        match store.connect().await {
            Err(ConnectError::SchemaOlder { found, known }) => {
                bail!("the schema is at version {found}, and needs {known}: run `hooks migrate`")
            }
            connected => connected.context("cannot use Postgres"),
        }
    }
}
