//! The stored form of a secret: a tag byte, followed either by the plaintext, or by a random nonce
//! and the XChaCha20-Poly1305 ciphertext.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use hooks_core::{EndpointId, EventId, TenantId, Timestamp};
use hooks_store::Document;
use zeroize::Zeroizing;

use crate::{Random, SystemRandom};

const PLAINTEXT_TAG: u8 = 0;
const SEALED_TAG: u8 = 1;

/// Decrypted bytes, which are zeroed on drop.
pub(crate) type Plaintext = Zeroizing<Vec<u8>>;

/// The identity of a record. It is authenticated with the ciphertext, so a ciphertext that is
/// copied to another record does not open. Its encoding must never change.
pub(crate) struct AssociatedData(Vec<u8>);

impl AssociatedData {
    pub(crate) fn endpoint(tenant: TenantId, id: EndpointId) -> Self {
        Self([&b"endpoint"[..], &tenant.0.to_be_bytes(), &id.0.to_be_bytes()].concat())
    }

    pub(super) fn event(tenant: TenantId, id: EventId) -> Self {
        Self([&b"event"[..], &tenant.0.to_be_bytes(), &id.0.to_be_bytes()].concat())
    }

    pub(crate) fn document(Document { id, expires_at, .. }: &Document) -> Self {
        let tenant = id.tenant.map(|tenant| tenant.to_string()).unwrap_or_default();
        let expiry = expires_at.unwrap_or(Timestamp::MAX).as_micros();
        Self(format!("document {tenant} {expiry} {}", id.key).into())
    }

    pub(super) fn keyring() -> Self {
        Self(b"keyring".into())
    }

    pub(super) fn retirement() -> Self {
        Self(b"retired".into())
    }
}

/// A master key or a data key.
#[derive(Clone)]
pub(super) struct Key(pub(super) Zeroizing<[u8; 32]>);

// Keys and nonces never come from the dispatcher's own `Random`, which may be seeded.
impl Key {
    pub(super) fn generate() -> Self {
        let mut key = Self(Zeroizing::default());
        SystemRandom.fill(&mut *key.0);
        key
    }

    pub(super) fn seal(&self, associated_data: &AssociatedData, plaintext: &[u8]) -> Vec<u8> {
        let mut nonce = [0; 24];
        SystemRandom.fill(&mut nonce);
        let sealed = self
            .create_cipher()
            .encrypt(&nonce.into(), Payload { msg: plaintext, aad: &associated_data.0 });
        [&[SEALED_TAG][..], &nonce, &sealed.expect("a plaintext is shorter than 256 GiB")].concat()
    }

    pub(super) fn open(
        &self,
        associated_data: &AssociatedData,
        stored: &[u8],
    ) -> Option<Plaintext> {
        let (nonce, msg) = stored.strip_prefix(&[SEALED_TAG])?.split_first_chunk::<24>()?;
        let plaintext =
            self.create_cipher().decrypt(nonce.into(), Payload { msg, aad: &associated_data.0 });
        plaintext.ok().map(Zeroizing::new)
    }

    fn create_cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*self.0).into())
    }
}

/// A store's data keys, oldest first. A store that is not sealed has none.
#[derive(Default)]
pub(crate) struct DataKeys(pub(super) Vec<Key>);

impl DataKeys {
    pub(super) fn seal(&self, associated_data: &AssociatedData, plaintext: &[u8]) -> Vec<u8> {
        match self.0.last() {
            Some(newest) => newest.seal(associated_data, plaintext),
            None => [&[PLAINTEXT_TAG], plaintext].concat(),
        }
    }

    pub(crate) fn open(
        &self,
        associated_data: &AssociatedData,
        stored: &[u8],
    ) -> Option<Plaintext> {
        match stored {
            [PLAINTEXT_TAG, plaintext @ ..] => Some(plaintext.to_vec().into()),
            _ => self.0.iter().rev().find_map(|key| key.open(associated_data, stored)),
        }
    }

    /// Returns `stored` sealed under the newest key, or `None` if it already is or cannot be
    /// opened.
    pub(crate) fn reseal(
        &self,
        associated_data: &AssociatedData,
        stored: &[u8],
    ) -> Option<Vec<u8>> {
        if self.0.last()?.open(associated_data, stored).is_some() {
            return None;
        }
        Some(self.seal(associated_data, &self.open(associated_data, stored)?))
    }
}

pub(super) fn is_sealed(stored: &[u8]) -> bool {
    stored.starts_with(&[SEALED_TAG])
}
