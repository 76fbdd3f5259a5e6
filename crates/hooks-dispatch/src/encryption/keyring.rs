//! The document that holds a store's data keys.

use hooks_core::Timestamp;
use hooks_store::{Document, DocumentId, Revision, Seek, Store};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::cipher::{AssociatedData, DataKeys, Key, is_sealed};
use super::master_key::{KeyError, KeySettings, MasterKey};
use crate::Result;

/// The number of tenants that are checked for sealed endpoints if there is no keyring.
const TENANT_SAMPLE_SIZE: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Keyring {
    #[serde(skip)]
    revision: Revision,
    /// The data keys, sealed under the master key. Opening them verifies that key.
    keys: Vec<u8>,
    /// A key check value for each earlier master key: an empty plaintext sealed under it.
    retired: Vec<Vec<u8>>,
    pub(crate) changed_at: Timestamp,
    /// The progress of resealing under the newest data key, or `None` once that is complete.
    pub(crate) resealing: Option<ResealCursor>,
}

/// The position of resealing, which covers endpoints, then sealed documents, then the archive.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ResealCursor {
    /// The endpoints of `tenant` that follow `after`, and those of all later tenants.
    Endpoints { tenant: i64, after: Option<i64> },
    /// The sealed documents that follow `after`.
    Documents { after: Option<DocumentKey> },
    /// The archived endpoints that follow `after`.
    Archive { after: Option<DocumentKey> },
}

/// A document's tenant and key.
pub(crate) type DocumentKey = (Option<i64>, String);

fn get_document_id() -> DocumentId {
    DocumentId::new("keyring", None, "")
}

impl Keyring {
    /// Checks `settings` against `store`, and rotates to the master key if the store has not used
    /// it.
    pub(super) async fn initialize(
        store: &dyn Store,
        settings: &KeySettings,
        now: Timestamp,
    ) -> Result<()> {
        settings.check()?;
        loop {
            let mut keyring = Self::default();
            let mut keys = DataKeys::default();
            if let Some(found) = Self::load_checked(store).await? {
                let (current, opened) = found.open(settings)?;
                // A retired master key never becomes current again, or a node that restarts with
                // its earlier settings would undo a rotation.
                if settings.master.iter().any(|key| found.has_used(key)) {
                    return Ok(());
                }
                keyring = found;
                keys = opened;
                keyring.retired.push(current.0.seal(&AssociatedData::retirement(), &[]));
            }
            let Some(master) = &settings.master else {
                let is_allowed = settings.in_clear || !store.is_durable();
                return if is_allowed { Ok(()) } else { Err(KeyError::Required.into()) };
            };
            keyring.rotate_keys(master, keys, now);
            if keyring.save(store).await? {
                return Ok(());
            }
        }
    }

    /// Like `load`, but fails if the keyring was lost, so that a new one never replaces it.
    async fn load_checked(store: &dyn Store) -> Result<Option<Self>> {
        match Self::load(store).await? {
            // Another node may have sealed the store since the first read.
            None if has_sealed_endpoints(store).await? => {
                Ok(Some(Self::load(store).await?.ok_or(KeyError::KeyringLost)?))
            }
            found => Ok(found),
        }
    }

    pub(super) async fn load(store: &dyn Store) -> Result<Option<Self>> {
        let Some(document) = store.get_documents(&[get_document_id()]).await?.pop().flatten()
        else {
            return Ok(None);
        };
        let keyring = serde_json::from_slice(&document.body).map_err(|_| KeyError::KeyringLost)?;
        Ok(Some(Self { revision: document.revision, ..keyring }))
    }

    /// Writes the keyring. Returns false if another node has changed it since it was read.
    pub(crate) async fn save(&self, store: &dyn Store) -> Result<bool> {
        let body = serde_json::to_vec(self).expect("a keyring has no map with non-string keys");
        let document =
            Document { revision: self.revision, ..Document::new(get_document_id(), body) };
        Ok(store.put_document(&document).await?.is_some())
    }

    /// Returns the master key in `settings` that opens the keyring, and the data keys.
    pub(super) fn open<'a>(
        &self,
        settings: &'a KeySettings,
    ) -> Result<(&'a MasterKey, DataKeys), KeyError> {
        let master = settings.master.as_ref().ok_or(KeyError::Missing)?;
        let (key, bytes) = std::iter::once(master)
            .chain(&settings.old)
            .find_map(|key| Some((key, key.0.open(&AssociatedData::keyring(), &self.keys)?)))
            .ok_or(KeyError::Wrong)?;
        Ok((key, DataKeys(bytes.as_chunks().0.iter().map(|key| Key((*key).into())).collect())))
    }

    pub(super) fn is_sealed_under(&self, key: &MasterKey) -> bool {
        key.0.open(&AssociatedData::keyring(), &self.keys).is_some()
    }

    /// Returns whether `key` is the current master key or an earlier one.
    pub(super) fn has_used(&self, key: &MasterKey) -> bool {
        let is_check_value =
            |value: &Vec<u8>| key.0.open(&AssociatedData::retirement(), value).is_some();
        self.is_sealed_under(key) || self.retired.iter().any(is_check_value)
    }

    /// Adds a data key to `keys`, seals them under `master`, and restarts resealing.
    fn rotate_keys(&mut self, master: &MasterKey, mut keys: DataKeys, now: Timestamp) {
        keys.0.push(Key::generate());
        let bytes: Vec<&[u8]> = keys.0.iter().map(|key| &key.0[..]).collect();
        self.keys = master.0.seal(&AssociatedData::keyring(), &Zeroizing::new(bytes.concat()));
        self.changed_at = now;
        self.resealing = Some(ResealCursor::Endpoints { tenant: 0, after: None });
    }
}

async fn has_sealed_endpoints(store: &dyn Store) -> Result<bool> {
    for tenant in store.list_tenants(Seek::oldest(TENANT_SAMPLE_SIZE)).await? {
        let first = store.list_endpoints(tenant.id, Seek::oldest(1)).await?;
        if first.iter().any(|endpoint| is_sealed(&endpoint.document)) {
            return Ok(true);
        }
    }
    Ok(false)
}
