//! The settings of a store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::connection::{NotificationListener, PostgresConnector, PostgresPool};
use crate::error::ConnectError;
use crate::migrate::prepare_schema;
use crate::store::PostgresStore;

/// One connection for each of the store's three pools.
const MIN_POOL_SIZE: usize = 3;

/// The settings of a [`PostgresStore`].
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use hooks_postgres::PostgresStore;
///
/// let store = PostgresStore::builder("postgres://app@db.internal/shop?sslmode=verify-full")
///     .root_certificate(std::fs::read("ca.pem")?)
///     .migrate(false)
///     .connect()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    url: String,
    extra_roots: Vec<Vec<u8>>,
    pool_size: usize,
    statement_timeout: Duration,
    migrate: bool,
    hints: bool,
}

impl PostgresStore {
    /// Connects with the default settings, and creates or upgrades the schema.
    ///
    /// `url` is a `postgres://` URL or a `key=value` string, as for `psql`. What it omits comes
    /// from the service file, the `PG*` variables and the password file, in that order.
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        Self::builder(url).connect().await
    }

    /// Returns the default settings for `url`, to change before connecting.
    pub fn builder(url: &str) -> Builder {
        Builder {
            url: url.to_owned(),
            extra_roots: Vec::new(),
            pool_size: 12,
            statement_timeout: Duration::from_secs(10),
            migrate: true,
            hints: true,
        }
    }
}

impl Builder {
    /// Sets the maximum number of connections, besides one for `LISTEN`: 12 by default, and at
    /// least 3. Publishing, workers and all other calls each get a third.
    pub fn pool_size(mut self, connections: usize) -> Self {
        self.pool_size = connections;
        self
    }

    /// Adds the certificates in `pem` to the trusted roots. As with `sslrootcert`, the server's
    /// certificate is then verified whenever TLS is used.
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.extra_roots.push(pem.into());
        self
    }

    /// Sets the timeout of each call, including the wait for a connection: 10 seconds by default.
    pub fn statement_timeout(mut self, timeout: Duration) -> Self {
        self.statement_timeout = timeout;
        self
    }

    /// Sets whether to create or upgrade the schema (the default), or only to check its version.
    pub fn migrate(mut self, migrate: bool) -> Self {
        self.migrate = migrate;
        self
    }

    /// Sets whether nodes wake each other with `NOTIFY` (the default). Turn it off behind a
    /// pooler in transaction mode, where `LISTEN` does not work; workers then rely on polling.
    pub fn hints(mut self, hints: bool) -> Self {
        self.hints = hints;
        self
    }

    /// Connects, and migrates the schema or checks its version.
    pub async fn connect(self) -> Result<PostgresStore, ConnectError> {
        if self.pool_size < MIN_POOL_SIZE {
            return Err(ConnectError::Settings(format!(
                "pool_size is {}, but must be at least {MIN_POOL_SIZE}",
                self.pool_size
            )));
        }
        let connector =
            PostgresConnector::new(&self.url, &self.extra_roots, self.statement_timeout)?;
        let connector = Arc::new(connector);
        prepare_schema(&connector, self.migrate).await?;
        let third = self.pool_size / 3;
        Ok(PostgresStore {
            publish_pool: PostgresPool::new(connector.clone(), third)?,
            worker_pool: PostgresPool::new(connector.clone(), self.pool_size - 2 * third)?,
            general_pool: PostgresPool::new(connector.clone(), third)?,
            staging_budget: Arc::default(),
            listener: self.hints.then(|| Arc::new(NotificationListener::new(connector))),
        })
    }
}

/// Omits the URL, which may contain a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("pool_size", &self.pool_size)
            .field("statement_timeout", &self.statement_timeout)
            .field("migrate", &self.migrate)
            .field("hints", &self.hints)
            .finish_non_exhaustive()
    }
}
