//! A database with a store in it, and a connection for inspecting its tables.

use std::time::Duration;

use hooks_core::Event;
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_store::RoutedEvent;
use tokio_postgres::{Client, NoTls};

use crate::store_calls::Topology;

pub(crate) type TestResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Tenant 1 with endpoint 1.
pub(crate) const SINGLE_ENDPOINT: Topology = Topology { tenant_count: 1, endpoints_per_tenant: 1 };

/// Counts the stores' connections to this database. More conditions may be appended.
pub(crate) const COUNT_CONNECTIONS: &str = "select count(*) from pg_stat_activity
    where datname = current_database() and application_name = 'hooks'";

pub(crate) async fn open_store(topology: Topology) -> TestResult<(TestDatabase, PostgresStore)> {
    let database = TestDatabase::create().await;
    let store = PostgresStore::connect(database.url()).await?;
    topology.create_catalog(&database, &store).await?;
    Ok((database, store))
}

/// Creates a role without privileges that the test's role may assume, unless it exists. Roles
/// outlive a database, so all tests and runs share a few fixed names.
pub(crate) async fn ensure_role(database: &TestDatabase, name: &str) -> TestResult {
    let sql = format!(
        "do $$ begin create role {name}; grant {name} to current_user;
        exception when duplicate_object or unique_violation then end $$"
    );
    Ok(database.execute(&sql).await?)
}

pub(crate) fn create_events(topology: Topology, count: usize) -> Vec<RoutedEvent> {
    (0..count).map(|_| topology.route_event(Event::new("order.paid", "{}"))).collect()
}

/// A connection for raw SQL, outside the store's pools.
pub(crate) struct RawSqlClient(Client);

impl RawSqlClient {
    pub(crate) async fn new(database: &TestDatabase) -> TestResult<Self> {
        let (client, connection) = tokio_postgres::connect(database.url(), NoTls).await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    pub(crate) async fn execute(&self, sql: &str) -> TestResult {
        Ok(self.0.batch_execute(sql).await?)
    }

    pub(crate) async fn query_count(&self, sql: &str) -> TestResult<i64> {
        Ok(self.0.query_one_scalar(sql, &[]).await?)
    }

    pub(crate) async fn query_text(&self, sql: &str) -> TestResult<String> {
        Ok(self.0.query_one_scalar(sql, &[]).await?)
    }

    /// Waits until `sql` returns `expected`.
    pub(crate) async fn wait_until_count(&self, sql: &str, expected: i64) -> TestResult {
        for _ in 0..3000 {
            if self.query_count(sql).await? == expected {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err(format!("the query did not return {expected} within 30 s: {sql}").into())
    }

    /// Waits until `call_count` of the store's calls wait for a lock.
    pub(crate) async fn wait_until_blocked(&self, call_count: i64) -> TestResult {
        self.wait_until_count(
            &format!("{COUNT_CONNECTIONS} and wait_event_type = 'Lock'"),
            call_count,
        )
        .await
    }
}
