//! Encryption of secrets at rest. To *seal* is to encrypt and authenticate, and to *open* is the
//! reverse. A store receives only opaque bytes.
//!
//! This is envelope encryption. Records are sealed under *data keys*, which the store keeps in the
//! *keyring* document, sealed under the master key. A change of master key is therefore one atomic
//! write, after which the new key opens every record. Each change also adds a data key that the old
//! master key never sealed, and `maintenance::key_rotation` reseals the records under it.

mod cipher;
mod events;
mod key_manager;
mod keyring;
mod master_key;

pub(crate) use self::cipher::{AssociatedData, DataKeys};
pub(crate) use self::key_manager::KeyManager;
pub use self::key_manager::KeyStatus;
pub(crate) use self::keyring::{DocumentKey, ResealCursor};
pub(crate) use self::master_key::KeySettings;
pub use self::master_key::{KeyError, MasterKey};
