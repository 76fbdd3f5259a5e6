//! The master key, its settings and its errors.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use zeroize::Zeroizing;

use super::cipher::Key;

const PREFIX: &str = "hmk_";

/// The key that a store's secrets are sealed under, written as `hmk_` and 64 hex digits. Keep it
/// separate from the store and its backups. Without it, the store's endpoints cannot be read.
///
/// ```
/// use hooks_dispatch::MasterKey;
///
/// let text = MasterKey::generate().expose();
/// let key: MasterKey = text.parse()?;
/// # Ok::<_, hooks_dispatch::KeyError>(())
/// ```
#[derive(Clone)]
pub struct MasterKey(pub(super) Key);

impl MasterKey {
    /// Generates a key from the operating system's random source.
    pub fn generate() -> Self {
        Self(Key::generate())
    }

    /// Returns the key as text, for storage in a secret manager or a private file.
    pub fn expose(&self) -> String {
        format!("{PREFIX}{}", HEX.encode_display(&*self.0.0))
    }
}

/// The bytes must be uniformly random. Do not use a password.
impl From<[u8; 32]> for MasterKey {
    fn from(bytes: [u8; 32]) -> Self {
        Self(Key(bytes.into()))
    }
}

/// The prefix is optional. Whitespace and a byte-order mark around the key are ignored.
impl FromStr for MasterKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let bytes = HEX.decode(text.strip_prefix(PREFIX).unwrap_or(text).as_bytes());
        let bytes = Zeroizing::new(bytes.map_err(|_| KeyError::Malformed)?);
        <[u8; 32]>::try_from(&bytes[..]).map(Self::from).map_err(|_| KeyError::Malformed)
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterKey").finish_non_exhaustive()
    }
}

/// The reason why a dispatcher cannot use a store's secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The text is not a master key.
    #[error("a master key is `hmk_` and 64 hex digits: make one with `hooks keygen master`")]
    Malformed,
    /// The store is durable, and there is neither a key nor an opt-out.
    #[error(
        "a durable store needs a master key: make one with `hooks keygen master` and pass it to \
         `Builder::master_key`, or opt out with `dangerous_store_secrets_in_clear`"
    )]
    Required,
    /// The store is sealed, and no key was given.
    #[error("this store's secrets are sealed: start with its master key")]
    Missing,
    /// The store is sealed under none of the keys given.
    #[error(
        "this store is sealed under another master key: start with that key, or, to change keys, \
         give it as an old key beside the new one"
    )]
    Wrong,
    /// The store has sealed records, but the keyring that opens them is missing or corrupt.
    #[error("this store's keyring is missing or damaged: restore the documents table")]
    KeyringLost,
    /// The settings contradict each other.
    #[error("old keys need a master key beside them, and a master key rules out the opt-out")]
    Conflicting,
}

/// The key settings of a [`Builder`](crate::Builder).
#[derive(Clone, Default)]
pub(crate) struct KeySettings {
    pub(crate) master: Option<MasterKey>,
    pub(crate) old: Vec<MasterKey>,
    pub(crate) in_clear: bool,
}

impl KeySettings {
    pub(super) fn check(&self) -> Result<(), KeyError> {
        let has_conflict = if self.master.is_some() { self.in_clear } else { !self.old.is_empty() };
        if has_conflict { Err(KeyError::Conflicting) } else { Ok(()) }
    }
}
