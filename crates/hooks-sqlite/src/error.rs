//! Errors from opening and closing, and the conversion of SQLite's errors.

use std::io;
use std::path::PathBuf;

use hooks_store::StoreError;
use rusqlite::ErrorCode;

/// Why a store could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The file could not be created or found.
    #[error("cannot open {path:?}, check that its directory exists and can be written: {cause}")]
    File {
        /// The path as given.
        path: PathBuf,
        /// The I/O error.
        cause: io::Error,
    },
    /// The file is not a SQLite database, is damaged, or stayed locked.
    #[error("cannot use {path:?} as a SQLite database: {cause}")]
    Database {
        /// The file.
        path: PathBuf,
        /// SQLite's error message.
        cause: String,
    },
    /// A later release has changed the file's schema.
    #[error("the file has schema version {found} and this release knows {known}: upgrade it")]
    NewerSchema {
        /// The file's version.
        found: u32,
        /// The latest version that this release supports.
        known: u32,
    },
    /// The program is linked to a SQLite that can lose commits.
    #[error("SQLite {0} can lose commits in WAL mode: link 3.51.3 or later, or the bundled one")]
    UnsafeSqlite(&'static str),
    /// The writer thread could not be started.
    #[error("cannot start a thread for the store: {0}")]
    Thread(io::Error),
}

/// Why closing a store may have left commits in the write-ahead log. They are not lost, but the
/// database file is complete only together with its `-wal` file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CloseError {
    /// Another connection, usually of another process, has a transaction open on the file.
    #[error(
        "cannot truncate the write-ahead log of {path:?} because another connection has a \
         transaction open: keep the -wal file with the database until that connection closes"
    )]
    LogInUse {
        /// The database file.
        path: PathBuf,
    },
    /// The checkpoint or the close failed, for example because the disk is full.
    #[error("cannot checkpoint and close {path:?}, keep the -wal file with the database: {cause}")]
    Database {
        /// The database file.
        path: PathBuf,
        /// SQLite's error message.
        cause: String,
    },
    /// The writer thread panicked before it could checkpoint.
    #[error("the SQLite writer thread panicked: keep the -wal file with the database")]
    WriterPanicked,
}

/// Returns the error of every call on a closed store.
pub(crate) fn create_closed_error() -> StoreError {
    StoreError::Unavailable("the SQLite store is closed; open it again".into())
}

pub(crate) fn to_store_error(error: rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig) => {
            StoreError::Rejected(error.to_string())
        }
        _ => StoreError::Unavailable(error.to_string()),
    }
}
