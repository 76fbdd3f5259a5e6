//! Errors of connecting and of store calls.

use std::time::Duration;

use hooks_store::StoreError;
use tokio_postgres::error::{DbError, SqlState};

/// An error from opening a store. No message contains a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The connection string, a certificate or a setting is invalid. Retrying will not help.
    #[error("invalid Postgres settings: {0}")]
    Settings(String),
    /// The server rejected the login or a statement, or failed a check of its identity: the password
    /// is wrong, say, or the database does not exist. Retrying will not help.
    #[error("the settings do not work with this server: {0}")]
    Rejected(String),
    /// The server could not be reached, or is temporarily unable to work. Retrying may help.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A later release has upgraded the database.
    #[error(
        "the `hooks` schema is at version {found}, but this program knows only {known}: \
         upgrade the program"
    )]
    SchemaNewer {
        /// The database's schema version.
        found: usize,
        /// The schema version of this release.
        known: usize,
    },
    /// The database needs migrations, but [`Builder::migrate`](crate::Builder::migrate) is off.
    #[error(
        "the `hooks` schema is at version {found}, but this program needs {known}: \
         connect once with migrations on"
    )]
    SchemaOlder {
        /// The database's schema version, or 0 if it has no `hooks` schema.
        found: usize,
        /// The schema version of this release.
        known: usize,
    },
}

/// The SQLSTATE that a function raises if its worker was evicted or its epoch is stale.
const LEASE_LOST_SQLSTATE: &str = "HK001";

/// Converts the error of a store call.
pub(crate) fn to_store_error(error: tokio_postgres::Error) -> StoreError {
    let Some(db_error) = error.as_db_error() else { return StoreError::unavailable(&error) };
    let code = db_error.code().code();
    let message = describe_db_error(db_error);
    match code.get(..2) {
        _ if code == LEASE_LOST_SQLSTATE => StoreError::LeaseLost,
        // Data exception, constraint violation, program limit exceeded.
        Some("22" | "23" | "54") => StoreError::Rejected(message),
        _ => StoreError::Unavailable(message),
    }
}

/// Converts the error of a statement that runs while a store is being opened.
pub(crate) fn to_connect_error(error: tokio_postgres::Error) -> ConnectError {
    let Some(db_error) = error.as_db_error() else { return to_store_error(error).into() };
    let message = describe_db_error(db_error);
    match *db_error.code() {
        SqlState::INSUFFICIENT_PRIVILEGE => ConnectError::Rejected(format!(
            "{message}; connect as the owner of the schema `hooks`, or as a role that may create it"
        )),
        SqlState::READ_ONLY_SQL_TRANSACTION => {
            let remedy =
                "name the primary, or list every host with target_session_attrs=read-write";
            StoreError::Unavailable(format!("{message}; {remedy}")).into()
        }
        ref code if is_permanent(code) => ConnectError::Rejected(message),
        _ => StoreError::Unavailable(message).into(),
    }
}

/// Keeps only the server's primary message, because the detail can quote data.
pub(crate) fn describe_db_error(error: &DbError) -> String {
    format!("{} (SQLSTATE {})", error.message(), error.code().code())
}

/// Whether an error with `code` recurs until someone changes the settings or the database.
pub(crate) fn is_permanent(code: &SqlState) -> bool {
    // Connection exception, transaction state, rollback, insufficient resources, object state,
    // operator intervention, system error, internal error.
    const TRANSIENT_CLASSES: [&str; 8] = ["08", "25", "40", "53", "55", "57", "58", "XX"];
    !TRANSIENT_CLASSES.iter().any(|class| code.code().starts_with(class))
}

pub(crate) async fn run_with_timeout<T, E: From<StoreError>>(
    timeout: Duration,
    future: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(timeout, future).await.map_err(|_| create_timeout_error(timeout))?
}

pub(crate) fn create_timeout_error(timeout: Duration) -> StoreError {
    StoreError::Unavailable(describe_timeout(timeout))
}

pub(crate) fn describe_timeout(timeout: Duration) -> String {
    format!("no response from Postgres within {timeout:?}")
}
