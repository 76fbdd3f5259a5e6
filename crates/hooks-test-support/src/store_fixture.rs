//! An empty store of each kind, and a macro that runs a test on all of them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::{SERVER_VARIABLE, TestDatabase};
use hooks_sqlite::SqliteStore;
use hooks_store::{MemoryStore, Store};
use tempfile::TempDir;

const TEST_TIMEOUT: Duration = Duration::from_secs(300);

/// A store implementation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    /// [`MemoryStore`].
    Memory,
    /// [`PostgresStore`], on the server that [`SERVER_VARIABLE`] names.
    Postgres,
    /// [`SqliteStore`].
    Sqlite,
}

impl StoreKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Memory, Self::Postgres, Self::Sqlite];
}

impl fmt::Display for StoreKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Memory => "memory",
            Self::Postgres => "postgres",
            Self::Sqlite => "sqlite",
        })
    }
}

/// The storage of one store, without a schema or a connection. Dropping it deletes the data.
#[derive(Debug)]
pub enum TempStorage {
    /// A store in this process.
    Memory(MemoryStore),
    /// A database on the test server.
    Postgres(TestDatabase),
    /// The directory of the database file.
    Sqlite(TempDir),
}

impl TempStorage {
    /// Creates storage of `kind`. SQLite's is in the system's temporary directory.
    pub async fn create(kind: StoreKind) -> Result<Self> {
        Self::create_in(kind, &std::env::temp_dir()).await
    }

    /// Creates storage of `kind`. SQLite's is in a new directory under `parent_directory`.
    pub async fn create_in(kind: StoreKind, parent_directory: &Path) -> Result<Self> {
        Ok(match kind {
            StoreKind::Memory => Self::Memory(MemoryStore::new()),
            StoreKind::Postgres => {
                let server_url = std::env::var(SERVER_VARIABLE).with_context(|| {
                    format!("{SERVER_VARIABLE} is not set: run this through cargo xtask")
                })?;
                Self::Postgres(TestDatabase::create_on(&server_url).await?)
            }
            StoreKind::Sqlite => {
                Self::Sqlite(TempDir::with_prefix_in("hooks-sqlite-", parent_directory)?)
            }
        })
    }

    /// The value for `hooks serve --store`: `memory`, a URL or a file path.
    pub fn location(&self) -> String {
        match self {
            Self::Memory(_) => "memory".to_owned(),
            Self::Postgres(database) => database.url().to_owned(),
            Self::Sqlite(directory) => directory.path().join("hooks.db").display().to_string(),
        }
    }

    /// Opens a store on this storage with its own connections, as a separate node does.
    pub async fn open_store(&self) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Memory(store) => Arc::new(store.clone()),
            Self::Postgres(database) => Arc::new(PostgresStore::connect(database.url()).await?),
            Self::Sqlite(_) => Arc::new(SqliteStore::open(self.location()).await?),
        })
    }
}

/// An open, empty store with its storage.
pub struct StoreFixture {
    /// The store, which any number of dispatchers can share.
    pub store: Arc<dyn Store>,
    /// The storage, which must outlive every use of `store`.
    pub storage: TempStorage,
}

impl StoreFixture {
    /// Creates and opens a store of `kind`. Panics on failure, so no test passes without running.
    pub async fn create(kind: StoreKind) -> Self {
        let storage = TempStorage::create(kind).await.expect("failed to create the storage");
        let store = storage.open_store().await.expect("failed to open the store");
        Self { store, storage }
    }
}

impl fmt::Debug for StoreFixture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("StoreFixture").field(&self.storage).finish()
    }
}

/// Runs `test` on a new store of `kind`, on a single-threaded runtime and with a timeout.
pub fn run_store_test<F: From<StoreFixture>, T>(
    kind: StoreKind,
    test: impl AsyncFnOnce(F) -> T,
) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("failed to build the test's runtime").block_on(async {
        let fixture = StoreFixture::create(kind).await;
        let result = tokio::time::timeout(TEST_TIMEOUT, Box::pin(test(fixture.into()))).await;
        result.unwrap_or_else(|_| panic!("the test did not finish within {TEST_TIMEOUT:?}"))
    })
}

/// Defines `memory::NAME`, `sqlite::NAME` and `postgres::NAME` as tests for each named async
/// function. The function takes one argument of a type that implements `From<StoreFixture>`.
#[macro_export]
macro_rules! test_every_store {
    ($($test:ident),+ $(,)?) => {
        mod memory {
            $($crate::test_every_store!(@test Memory $test);)+
        }
        mod sqlite {
            $($crate::test_every_store!(@test Sqlite $test);)+
        }
        mod postgres {
            $($crate::test_every_store!(
                @test Postgres $test #[ignore = "needs Postgres: run cargo xtask test"]
            );)+
        }
    };
    (@test $kind:ident $test:ident $(#[$attribute:meta])?) => {
        #[test]
        $(#[$attribute])?
        fn $test() -> impl ::std::process::Termination {
            use $crate::store_fixture::{StoreKind, run_store_test};
            run_store_test(StoreKind::$kind, super::$test)
        }
    };
}
