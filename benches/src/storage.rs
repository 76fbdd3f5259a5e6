//! The store of a run: its storage, dispatchers on it, and its size.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use hooks_dispatch::{Builder, Dispatcher, HttpTransport, MasterKey, Store};
use hooks_postgres::PostgresStore;

use hooks_sqlite::SqliteStore;
use hooks_test_support::store_fixture::{StoreKind, TempStorage};
use tokio_postgres::{Client, NoTls};

use crate::tls;
use crate::usage::PostgresServer;

pub(crate) const LOOPBACK: &str = "127.0.0.1/32";

/// The storage of one run, with its master key. Dropping it deletes the data.
pub(crate) struct Storage {
    data: TempStorage,
    pub(crate) key: MasterKey,
}

impl Storage {
    pub(crate) async fn create(kind: StoreKind) -> Result<Self> {
        let data = match kind {
            StoreKind::Sqlite => TempStorage::create_in(kind, &find_directory_on_disk()?).await?,
            StoreKind::Memory | StoreKind::Postgres => TempStorage::create(kind).await?,
        };
        Ok(Self { data, key: MasterKey::generate() })
    }

    /// The value for `hooks serve --store`.
    pub(crate) fn location(&self) -> String {
        self.data.location()
    }

    /// Opens the store with its own connections, as a separate node does.
    pub(crate) async fn open_store(&self) -> Result<Arc<dyn Store>> {
        self.data.open_store().await
    }

    pub(crate) async fn create_builder(&self) -> Result<Builder> {
        self.configure(match &self.data {
            TempStorage::Memory(store) => Dispatcher::builder(store.clone()),
            TempStorage::Postgres(_) => {
                Dispatcher::builder(PostgresStore::connect(&self.location()).await?)
            }
            TempStorage::Sqlite(_) => {
                Dispatcher::builder(SqliteStore::open(self.location()).await?)
            }
        })
    }

    /// Adds the store's master key, and a transport that may connect to the receiver.
    pub(crate) fn configure(&self, builder: Builder) -> Result<Builder> {
        let transport = HttpTransport::builder().allow_network(LOOPBACK.parse()?);
        let transport = transport.add_root_pem(tls::root_pem()).build()?;
        Ok(builder.master_key(self.key.clone()).transport(transport).filter_engine(hooks_cel::Cel))
    }

    pub(crate) async fn build_dispatcher(&self) -> Result<Dispatcher> {
        Ok(self.create_builder().await?.build().await?)
    }

    pub(crate) async fn connect_to_postgres(&self) -> Result<Client> {
        let TempStorage::Postgres(database) = &self.data else {
            bail!("the store is not Postgres")
        };
        let (client, connection) = tokio_postgres::connect(database.url(), NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    pub(crate) fn find_postgres_server(&self) -> Option<PostgresServer> {
        let TempStorage::Postgres(database) = &self.data else { return None };
        PostgresServer::of_database(database.name())
    }

    pub(crate) async fn measure_footprint(&self) -> Result<Option<Footprint>> {
        // Each statement that publishes or settles is one transaction, and marks its rows with it.
        const SIZES: &str = "
            select pg_database_size(current_database())::float8,
                (pg_current_wal_lsn() - '0/0')::float8,
                (select count(distinct xmin::text) from hooks.events)::float8
                    + (select count(distinct xmin::text) from hooks.history)";
        Ok(match &self.data {
            TempStorage::Memory(_) => None,
            TempStorage::Postgres(_) => {
                let row = self.connect_to_postgres().await?.query_one(SIZES, &[]).await?;
                Some(Footprint { stored_bytes: row.get(0), wal: Some((row.get(1), row.get(2))) })
            }
            TempStorage::Sqlite(_) => {
                let stored_bytes = std::fs::metadata(self.location())?.len() as f64;
                Some(Footprint { stored_bytes, wal: None })
            }
        })
    }
}

/// The cumulative storage use of a database.
pub(crate) struct Footprint {
    stored_bytes: f64,
    /// The bytes in Postgres's write-ahead log, and the commits of events and attempts.
    wal: Option<(f64, f64)>,
}

impl Footprint {
    pub(crate) fn since(&self, before: &Self, deliveries: usize) -> String {
        let deliveries = deliveries as f64;
        let wal = self.wal.zip(before.wal).map(|(now, before)| {
            let bytes = now.0 - before.0;
            let commits = now.1 - before.1;
            format!(", {:.0} B logged, {:.4} commits", bytes / deliveries, commits / deliveries)
        });
        let stored_bytes = (self.stored_bytes - before.stored_bytes) / deliveries;
        format!("each {stored_bytes:.0} B stored{}", wal.unwrap_or_default())
    }
}

/// Returns `TMPDIR` or `/var/tmp`. `/tmp` is often in memory, where a durable commit costs nothing.
fn find_directory_on_disk() -> Result<PathBuf> {
    let parent = env::var_os("TMPDIR").map_or_else(|| "/var/tmp".into(), PathBuf::from);
    #[cfg(target_os = "linux")]
    {
        const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
        let on_disk = rustix::fs::statfs(&parent)?.f_type != TMPFS_MAGIC;
        anyhow::ensure!(on_disk, "{} is in memory: set TMPDIR to a disk", parent.display());
    }
    Ok(parent)
}
