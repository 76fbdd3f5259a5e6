//! Throwaway databases for tests and benchmarks.
//!
//! ```no_run
//! # async fn example() -> Result<(), hooks_postgres::ConnectError> {
//! use hooks_postgres::{PostgresStore, testing::TestDatabase};
//!
//! let database = TestDatabase::create().await;
//! let store = PostgresStore::connect(database.url()).await?;
//! # Ok(())
//! # }
//! ```

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::connection::PostgresConnector;
use crate::error::{ConnectError, run_with_timeout};
use crate::migrate::{execute_script, query_row};
use crate::sql::get_column;

/// The environment variable that holds the URL of a server, for a role that may create databases.
pub const SERVER_VARIABLE: &str = "HOOKS_TEST_POSTGRES";

const TIMEOUT: Duration = Duration::from_secs(120);

/// An empty database with a random name. Dropping this drops the database, even if it is in use.
pub struct TestDatabase {
    server: String,
    name: String,
    url: String,
}

impl TestDatabase {
    /// Creates a database on the server named by [`SERVER_VARIABLE`].
    ///
    /// # Panics
    ///
    /// If the variable is not set or the server rejects the statement, so that no test passes without running.
    pub async fn create() -> Self {
        let Ok(server) = std::env::var(SERVER_VARIABLE) else {
            panic!("{SERVER_VARIABLE} is not set: run cargo xtask test");
        };
        Self::create_on(&server).await.expect("a test database")
    }

    /// Creates a database on `server`, a `postgres://` URL.
    pub async fn create_on(server: &str) -> Result<Self, ConnectError> {
        let name = format!("hooks_test_{:016x}", RandomState::new().hash_one(0));
        execute_on(server, &format!("create database {name}")).await?;
        let url = format!("{server}{}dbname={name}", if server.contains('?') { '&' } else { '?' });
        Ok(Self { server: server.to_owned(), name, url })
    }

    /// Returns the database's URL. It ends in a query, so further options can follow an `&`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the database's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Executes the statements in `sql` on a new connection to the database.
    pub async fn execute(&self, sql: &str) -> Result<(), ConnectError> {
        execute_on(&self.url, sql).await
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        let server = self.server.clone();
        let sql = format!("drop database {} (force)", self.name);
        // A new thread, because the test's runtime may be running on this one, or shutting down.
        let thread = std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            runtime.block_on(execute_on(&server, &sql)).ok()
        });
        if !matches!(thread.join(), Ok(Some(()))) {
            eprintln!("could not drop the test database {}", self.name);
        }
    }
}

impl fmt::Debug for TestDatabase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestDatabase").field(&self.name).finish()
    }
}

/// Connects to `url` as a store does, and returns the single `text` value that `sql` selects.
pub async fn query_text(url: &str, sql: &str) -> Result<String, ConnectError> {
    let connection = PostgresConnector::new(url, &[], TIMEOUT)?.connect_at_startup().await?;
    Ok(get_column(&run_with_timeout(TIMEOUT, query_row(&connection, sql)).await?, 0)?)
}

async fn execute_on(url: &str, sql: &str) -> Result<(), ConnectError> {
    let connection = PostgresConnector::new(url, &[], TIMEOUT)?.connect_at_startup().await?;
    run_with_timeout(TIMEOUT, execute_script(&connection, sql)).await
}
