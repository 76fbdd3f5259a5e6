//! `hooks migrate`

use std::process::ExitCode;

use anyhow::{Result, bail};
use hooks_postgres::{ConnectError, PostgresStore};
use hooks_sqlite::SqliteStore;

use crate::options::{DEFAULT_STORE_PATH, StoreLocation};
use crate::terminal::{escape_line, print};

#[derive(clap::Args)]
pub(crate) struct MigrateArgs {
    /// A SQLite file, a postgres:// URL, or `host=… dbname=…`
    #[arg(long, env = "HOOKS_STORE", hide_env_values = true, default_value = DEFAULT_STORE_PATH)]
    store: String,

    /// Postgres: change nothing, and exit 1 if the schema needs migrating
    #[arg(long)]
    check: bool,
}

impl MigrateArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let location = self.store.parse()?;
        match &location {
            StoreLocation::Memory => bail!("the memory store has no schema"),
            StoreLocation::File(_) if self.check => bail!("--check is for Postgres"),
            StoreLocation::File(path) => SqliteStore::open(path).await?.close().await?,
            StoreLocation::Postgres(url) => {
                let store = PostgresStore::builder(url).hints(false).migrate(!self.check);
                match store.connect().await {
                    Err(ConnectError::SchemaOlder { found, known }) => {
                        print(format!("the schema is at version {found}, and needs {known}\n"))?;
                        return Ok(ExitCode::FAILURE);
                    }
                    connected => drop(connected?),
                }
            }
        }
        print(escape_line(&format!("the schema in {location} is up to date")) + "\n")?;
        Ok(ExitCode::SUCCESS)
    }
}
