//! Creating, upgrading and checking the schema.

use std::time::Duration;

use hooks_postgres_schema::{DROP_FUNCTIONS, FUNCTIONS, MIGRATIONS};
use tokio_postgres::{Client, Row};

use crate::connection::PostgresConnector;
use crate::error::{ConnectError, run_with_timeout, to_connect_error};
use crate::sql::get_column;

/// A migration may scan large tables, or wait for another node's migration.
const MIGRATION_TIMEOUT: Duration = Duration::from_mins(10);

const LATEST_VERSION: usize = MIGRATIONS.len();

/// Takes the migration lock. The idle timeout releases it if this node freezes.
const BEGIN_MIGRATION: &str = "
    begin isolation level read committed;
    set local idle_in_transaction_session_timeout = '30s';
    select pg_advisory_xact_lock(1752133483, 1)";

/// Makes the owner of the existing tables own the new objects, whichever role upgrades.
const SET_OWNER_ROLE: &str = "
    select set_config('role', tableowner, true) from pg_catalog.pg_tables
    where schemaname = 'hooks' and tablename = 'migrations'";

/// Rejects an unusable isolation level before the first write would, and revokes the privilege to
/// publish that a restore may have granted to `public`.
const CHECK_DATABASE: &str = "select hooks.begin_write(), hooks.restrict_publishing()";

/// Ensures that the schema is at the latest version. If it already is, that takes no lock and no
/// privilege to alter it.
pub(crate) async fn prepare_schema(
    connector: &PostgresConnector,
    migrate: bool,
) -> Result<(), ConnectError> {
    // Every return closes the connection, which rolls back an unfinished migration.
    let connection = connector.connect_at_startup().await?;
    let found = run_with_timeout(connector.timeout, read_version(&connection)).await?;
    if found < LATEST_VERSION {
        if !migrate {
            return Err(ConnectError::SchemaOlder { found, known: LATEST_VERSION });
        }
        run_with_timeout(MIGRATION_TIMEOUT, upgrade_schema(&connection)).await?;
    }
    run_with_timeout(connector.timeout, execute_script(&connection, CHECK_DATABASE)).await
}

async fn upgrade_schema(client: &Client) -> Result<(), ConnectError> {
    execute_script(client, BEGIN_MIGRATION).await?;
    // Another node may have upgraded while this one waited for the lock.
    let found = read_version(client).await?;
    if found < LATEST_VERSION {
        execute_script(client, SET_OWNER_ROLE).await?;
        execute_script(client, DROP_FUNCTIONS).await?;
        for (version, script) in (1..).zip(MIGRATIONS).skip(found) {
            tracing::info!(version, "migrating the `hooks` schema");
            execute_script(client, script).await?;
            let insert = format!("insert into hooks.migrations (version) values ({version})");
            execute_script(client, &insert).await?;
        }
        execute_script(client, &FUNCTIONS.concat()).await?;
    }
    execute_script(client, "commit").await
}

/// Returns the schema's version, or an error if it is above [`LATEST_VERSION`].
async fn read_version(client: &Client) -> Result<usize, ConnectError> {
    // Unlike `to_regclass`, this sees a table that was created during the wait for the lock.
    const TABLE_EXISTS: &str = "select exists (select from pg_catalog.pg_tables
        where schemaname = 'hooks' and tablename = 'migrations')";
    const MAX_VERSION: &str = "select coalesce(max(version), 0)::bigint from hooks.migrations";
    if !get_column::<bool>(&query_row(client, TABLE_EXISTS).await?, 0)? {
        return Ok(0);
    }
    let found = get_column(&query_row(client, MAX_VERSION).await?, 0)?;
    if found > LATEST_VERSION {
        return Err(ConnectError::SchemaNewer { found, known: LATEST_VERSION });
    }
    Ok(found)
}

pub(crate) async fn query_row(client: &Client, sql: &str) -> Result<Row, ConnectError> {
    client.query_typed_one(sql, &[]).await.map_err(to_connect_error)
}

pub(crate) async fn execute_script(client: &Client, sql: &str) -> Result<(), ConnectError> {
    client.batch_execute(sql).await.map_err(to_connect_error)
}
