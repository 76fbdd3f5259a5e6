//! Where a server on SQLite keeps the admin token and master key that it generates.

use std::path::{Path, PathBuf};

/// A credential that a server generates if it is given none.
#[derive(Clone, Copy)]
pub(crate) enum GeneratedCredential {
    AdminToken,
    MasterKey,
}

impl GeneratedCredential {
    /// Returns the credential's path for the SQLite file `store`: in `secrets_directory` if given,
    /// otherwise next to `store`.
    pub(crate) fn get_path(self, store: &Path, secrets_directory: Option<&Path>) -> PathBuf {
        let beside_store = store.with_added_extension(match self {
            Self::AdminToken => "token",
            Self::MasterKey => "key",
        });
        match (secrets_directory, beside_store.file_name()) {
            (Some(directory), Some(file_name)) => directory.join(file_name),
            _ => beside_store,
        }
    }
}
