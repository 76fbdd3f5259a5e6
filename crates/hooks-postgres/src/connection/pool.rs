//! A connection pool whose calls have a timeout and are safe to cancel.

use std::sync::Arc;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use hooks_store::{Result, StoreError};
use tokio::runtime::Handle;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Row};

use super::connector::{PostgresConnection, PostgresConnector};
use crate::error::{ConnectError, to_store_error};
use crate::sql::{SqlCall, SqlValue, get_column};

#[derive(Clone)]
pub(crate) struct PostgresPool(managed::Pool<PoolManager>);

struct PoolManager(Arc<PostgresConnector>);

impl managed::Manager for PoolManager {
    type Type = PostgresConnection;
    type Error = StoreError;

    async fn create(&self) -> Result<PostgresConnection> {
        // Boxed, so that the handshake's state does not enlarge the future of every call.
        Box::pin(self.0.connect(None)).await
    }

    async fn recycle(&self, connection: &mut Self::Type, _: &Metrics) -> RecycleResult<StoreError> {
        if self.0.is_reusable(connection) { Ok(()) } else { Err(RecycleError::message("stale")) }
    }
}

impl PostgresPool {
    pub(crate) fn new(
        connector: Arc<PostgresConnector>,
        size: usize,
    ) -> Result<Self, ConnectError> {
        // The most recently used connection has warm plans and caches.
        let builder = managed::Pool::builder(PoolManager(connector)).queue_mode(QueueMode::Lifo);
        let pool = builder.max_size(size).build();
        pool.map(Self).map_err(|error| ConnectError::Settings(error.to_string()))
    }

    pub(crate) fn connector(&self) -> &Arc<PostgresConnector> {
        &self.0.manager().0
    }

    /// Runs `call` in its own transaction, and returns its rows after the commit.
    pub(crate) async fn query_rows(&self, call: &SqlCall<'_>) -> Result<Vec<Row>> {
        self.connector().run_call(self.execute_call(call)).await
    }

    /// Runs `call`, and converts each row with `decode_row`.
    pub(crate) async fn query_list<T>(
        &self,
        call: &SqlCall<'_>,
        decode_row: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.query_rows(call).await?.iter().map(decode_row).collect()
    }

    /// Runs a `call` that returns one row.
    pub(crate) async fn query_row(&self, call: &SqlCall<'_>) -> Result<Row> {
        let row = self.query_rows(call).await?.pop();
        row.ok_or_else(|| StoreError::Unavailable("Postgres returned 0 rows, expected 1".into()))
    }

    /// Runs a `call` that returns one value.
    pub(crate) async fn query_value<T>(&self, call: &SqlCall<'_>) -> Result<T>
    where
        T: SqlValue<Sql: FromSqlOwned>,
    {
        get_column(&self.query_row(call).await?, 0)
    }

    async fn execute_call(&self, call: &SqlCall<'_>) -> Result<Vec<Row>> {
        let connection = self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => StoreError::unavailable(&other),
        })?;
        let mut guard = StatementGuard { connection: None, connector: self.connector() };
        let client: &Client = guard.connection.insert(connection);
        let result = call.execute(client).await;
        if result.as_ref().err().is_none_or(leaves_connection_usable) {
            // Returns the connection to the pool.
            guard.connection = None;
        }
        result.map_err(to_store_error)
    }
}

fn leaves_connection_usable(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| {
        // After a failover, only a new connection reaches the new primary.
        let is_read_only = *error.code() == SqlState::READ_ONLY_SQL_TRANSACTION;
        error.parsed_severity() == Some(Severity::Error) && !is_read_only
    })
}

/// Owns a connection during a statement. If the guard is dropped before the response, it closes the
/// connection and cancels the statement, so that the next call does not queue behind it.
struct StatementGuard<'a> {
    connection: Option<Object<PoolManager>>,
    connector: &'a Arc<PostgresConnector>,
}

impl Drop for StatementGuard<'_> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take().map(Object::take) else { return };
        if let Ok(runtime) = Handle::try_current() {
            let connector = self.connector.clone();
            let handle = connection.create_cancel_handle();
            runtime.spawn(async move { connector.cancel_statement(handle).await });
        }
    }
}
