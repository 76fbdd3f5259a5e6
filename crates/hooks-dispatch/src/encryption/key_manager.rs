//! A node's cache of the data keys in the store's keyring.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hooks_core::Timestamp;
use hooks_store::{Document, Result, Store, StoreError};
use parking_lot::RwLock;

use super::cipher::{AssociatedData, DataKeys, Plaintext};
use super::keyring::Keyring;
use super::master_key::{KeyError, KeySettings};
use crate::config::Config;
use crate::{Clock, Error};

/// How long after reading the keyring a node may seal with the keys that it read.
const MAX_CACHE_AGE: Duration = Duration::from_secs(1);

/// The state of a store's encryption, relative to one dispatcher's master key and old keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyStatus {
    /// The store has no master key, so secrets are stored unencrypted.
    InClear,
    /// The store is sealed under one of this dispatcher's old keys, which is still required. The
    /// key given as the master key was retired earlier, and never becomes current again.
    UnderOldKey,
    /// The store is sealed under the master key, and has never used one of the old keys, as in the
    /// first step of a rotation. That key is required as soon as another node rotates to it.
    AwaitingRotation,
    /// The store is sealed under the master key, and workers are resealing endpoints and documents.
    Resealing,
    /// The store is sealed under the master key, and resealing has finished. Old keys can be
    /// removed.
    Current,
}

pub(crate) struct KeyManager {
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
    settings: KeySettings,
    /// The data keys, and the time at which they were read.
    cache: RwLock<(Arc<DataKeys>, Timestamp)>,
    /// Serializes reloads, so that an older read never replaces a newer one.
    loading: tokio::sync::Mutex<()>,
    locked_out: AtomicBool,
}

impl KeyManager {
    /// Opens the store's keyring with `settings`. Fails without a change if the keys do not match.
    pub(crate) async fn unlock(config: &Config, settings: KeySettings) -> crate::Result<Self> {
        let now = config.clocks.wall.now();
        Keyring::initialize(&*config.store, &settings, now).await?;
        let manager = Self {
            store: config.store.clone(),
            clock: config.clocks.wall.clone(),
            settings,
            cache: RwLock::default(),
            loading: Default::default(),
            locked_out: AtomicBool::new(false),
        };
        *manager.cache.write() = (Arc::new(manager.read_keyring().await?.1), now);
        Ok(manager)
    }

    pub(crate) async fn seal(
        &self,
        associated_data: &AssociatedData,
        plaintext: &[u8],
    ) -> Result<Bytes> {
        Ok(self.get_current_keys().await?.seal(associated_data, plaintext).into())
    }

    /// Returns the plaintext of `stored`, or `None` if it is corrupt. It returns `None` only after
    /// trying the store's current keys: a node that cannot load them gets a store error.
    pub(crate) async fn open(
        &self,
        associated_data: &AssociatedData,
        stored: &[u8],
    ) -> Result<Option<Plaintext>> {
        if let Some(plaintext) = self.get_last_read_keys().open(associated_data, stored) {
            return Ok(Some(plaintext));
        }
        Ok(self.read_current_keys().await?.open(associated_data, stored))
    }

    /// Returns the data keys that were last read. They may lack one that another node has added.
    pub(crate) fn get_last_read_keys(&self) -> Arc<DataKeys> {
        self.cache.read().0.clone()
    }

    /// Reads the data keys from the store.
    pub(crate) async fn read_current_keys(&self) -> Result<Arc<DataKeys>> {
        let _loading = self.loading.lock().await;
        self.reload_keys().await
    }

    /// Sets the body of `document` to `plaintext`, sealed with the document's id and expiry.
    pub(crate) async fn seal_document(
        &self,
        document: &mut Document,
        plaintext: &[u8],
    ) -> Result<()> {
        document.body = self.seal(&AssociatedData::document(document), plaintext).await?;
        Ok(())
    }

    pub(crate) async fn open_document(&self, document: &Document) -> Result<Option<Plaintext>> {
        self.open(&AssociatedData::document(document), &document.body).await
    }

    pub(crate) async fn read_status(&self) -> crate::Result<KeyStatus> {
        let (keyring, _) = self.read_keyring().await?;
        let (Some(keyring), Some(master)) = (keyring, &self.settings.master) else {
            return Ok(KeyStatus::InClear);
        };
        Ok(if !keyring.is_sealed_under(master) {
            KeyStatus::UnderOldKey
        } else if !self.settings.old.iter().all(|key| keyring.has_used(key)) {
            KeyStatus::AwaitingRotation
        } else if keyring.resealing.is_some() {
            KeyStatus::Resealing
        } else {
            KeyStatus::Current
        })
    }

    /// Returns whether the last keyring read was sealed under a master key that this node lacks.
    pub(crate) fn is_locked_out(&self) -> bool {
        self.locked_out.load(Ordering::Relaxed)
    }

    /// Returns the data keys, which it reloads if they are older than [`MAX_CACHE_AGE`].
    pub(super) async fn get_current_keys(&self) -> Result<Arc<DataKeys>> {
        if let Some(keys) = self.get_cached_keys() {
            return Ok(keys);
        }
        let _loading = self.loading.lock().await;
        match self.get_cached_keys() {
            Some(keys) => Ok(keys),
            None => self.reload_keys().await,
        }
    }

    fn get_cached_keys(&self) -> Option<Arc<DataKeys>> {
        let (keys, read_at) = self.cache.read().clone();
        let is_fresh = (read_at..read_at + MAX_CACHE_AGE).contains(&self.clock.now());
        if is_fresh && !self.is_locked_out() { Some(keys) } else { None }
    }

    async fn reload_keys(&self) -> Result<Arc<DataKeys>> {
        let now = self.clock.now();
        let (_, keys) = self.read_keyring().await.map_err(|error| match error {
            Error::Store(error) => error,
            other => StoreError::unavailable(&other),
        })?;
        let keys = Arc::new(keys);
        *self.cache.write() = (keys.clone(), now);
        Ok(keys)
    }

    /// Reads the store's keyring, if it has one, and opens its data keys.
    pub(crate) async fn read_keyring(&self) -> crate::Result<(Option<Keyring>, DataKeys)> {
        let keyring = Keyring::load(&*self.store).await?;
        let keys = match &keyring {
            Some(keyring) => keyring.open(&self.settings).map(|(_, keys)| keys),
            None if self.settings.master.is_some() => Err(KeyError::KeyringLost),
            None => Ok(DataKeys::default()),
        };
        let locked_out = matches!(keys, Err(KeyError::Wrong | KeyError::Missing));
        self.locked_out.store(locked_out, Ordering::Relaxed);
        Ok((keyring, keys?))
    }
}
