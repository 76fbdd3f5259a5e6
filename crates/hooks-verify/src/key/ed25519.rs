//! Ed25519 keys.

use alloc::vec::Vec;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};

use super::{Algorithm, KeyPurpose, SignableContent, Signature, compute_sha256};
use crate::SecretProblem;
use crate::secret::{KeyMaterial, KeyRole};

/// The DER of a `SubjectPublicKeyInfo` up to the key (RFC 8410, section 4).
const PUBLIC_KEY_DER_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
/// The DER of a PKCS #8 key between its version and the seed (RFC 8410, section 7).
const PRIVATE_KEY_DER_INFIX: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone)]
pub(crate) struct Ed25519Key {
    public: VerifyingKey,
    pub(super) private: Option<SigningKey>,
    pub(super) algorithm: Algorithm,
}

impl Ed25519Key {
    pub(super) fn new(
        algorithm: Algorithm,
        material: &KeyMaterial,
        purpose: KeyPurpose,
    ) -> Result<Self, SecretProblem> {
        // Both keys are 32 bytes long, so without a prefix only `purpose` distinguishes them.
        let is_private =
            material.role.map_or(purpose == KeyPurpose::Sign, |role| role == KeyRole::Private);
        let (public, private) = if is_private {
            let private = parse_private_key(&material.bytes).ok_or(SecretProblem::InvalidKey)?;
            (private.verifying_key(), Some(private))
        } else {
            let bytes = material.bytes.as_slice();
            let bytes = bytes.strip_prefix(PUBLIC_KEY_DER_PREFIX).unwrap_or(bytes);
            let public = VerifyingKey::try_from(bytes).ok();
            (public.filter(|key| !key.is_weak()).ok_or(SecretProblem::InvalidKey)?, None)
        };
        Ok(Self { public, private, algorithm })
    }

    pub(super) fn sign(&self, content: &(impl SignableContent + ?Sized)) -> Option<Signature> {
        let signature = self.private.as_ref()?.sign(&self.build_message(content));
        Some(Signature::from_slice(&signature.to_bytes()))
    }

    pub(super) fn verify(
        &self,
        content: &(impl SignableContent + ?Sized),
        signatures: impl Iterator<Item = impl AsRef<[u8]>>,
    ) -> bool {
        let message = self.build_message(content);
        signatures
            .filter_map(|bytes| ed25519_dalek::Signature::from_slice(bytes.as_ref()).ok())
            .any(|signature| self.public.verify_strict(&message, &signature).is_ok())
    }

    pub(super) fn export_public_key(&self) -> Vec<u8> {
        self.public.as_bytes().to_vec()
    }

    fn build_message(&self, content: &(impl SignableContent + ?Sized)) -> Vec<u8> {
        if self.algorithm == Algorithm::Ed25519OfSha256 {
            return compute_sha256(content).to_vec();
        }
        let mut message = Vec::new();
        content.write_to(|bytes| message.extend_from_slice(bytes));
        message
    }
}

/// Parses a seed: alone, followed by its public key, or in PKCS #8.
fn parse_private_key(bytes: &[u8]) -> Option<SigningKey> {
    // A sequence with a length of one or two bytes, and version 1 or 2. The fields after the seed
    // are optional, and are not needed.
    if let [0x30, _, 2, 1, 0 | 1, fields @ ..] | [0x30, 0x81, _, 2, 1, 0 | 1, fields @ ..] = bytes
        && let Some(seed) = fields.strip_prefix(PRIVATE_KEY_DER_INFIX)
    {
        return seed.first_chunk().map(SigningKey::from_bytes);
    }
    match bytes.try_into() {
        Ok(pair) => SigningKey::from_keypair_bytes(pair).ok(),
        Err(_) => SigningKey::try_from(bytes).ok(),
    }
}
