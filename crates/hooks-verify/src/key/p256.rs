//! ECDSA keys on the P-256 curve.

use alloc::vec::Vec;

use p256::ecdsa::signature::hazmat::{PrehashSigner, PrehashVerifier};
use p256::ecdsa::{self, SigningKey, VerifyingKey};
use p256::pkcs8::{DecodePublicKey, EncodePrivateKey, EncodePublicKey};

use super::{SignableContent, Signature, compute_sha256};
use crate::SecretProblem;
use crate::secret::KeyMaterial;

#[derive(Clone)]
pub(crate) struct P256Key {
    public: VerifyingKey,
    pub(super) private: Option<SigningKey>,
}

impl P256Key {
    /// Parses a PKCS #8 or SEC 1 private key, or a `SubjectPublicKeyInfo`.
    pub(super) fn new(material: &KeyMaterial) -> Result<Self, SecretProblem> {
        if let Ok(private) = p256::SecretKey::from_der(&material.bytes) {
            let private = SigningKey::from(private);
            return Ok(Self { public: *private.verifying_key(), private: Some(private) });
        }
        let public = VerifyingKey::from_public_key_der(&material.bytes);
        Ok(Self { public: public.map_err(|_| SecretProblem::InvalidKey)?, private: None })
    }

    pub(super) fn sign(&self, content: &(impl SignableContent + ?Sized)) -> Option<Signature> {
        let signature: ecdsa::Signature =
            self.private.as_ref()?.sign_prehash(&compute_sha256(content)).ok()?;
        Some(Signature::from_slice(signature.to_der().as_bytes()))
    }

    pub(super) fn verify(
        &self,
        content: &(impl SignableContent + ?Sized),
        signatures: impl Iterator<Item = impl AsRef<[u8]>>,
    ) -> bool {
        let hash = compute_sha256(content);
        signatures
            .filter_map(|bytes| ecdsa::Signature::from_der(bytes.as_ref()).ok())
            .any(|signature| self.public.verify_prehash(&hash, &signature).is_ok())
    }

    pub(super) fn export_public_key(&self) -> Option<Vec<u8>> {
        Some(self.public.to_public_key_der().ok()?.into_vec())
    }
}

pub(super) fn generate_key(random: &[u8; 32]) -> Vec<u8> {
    // Fixing two bits makes any input non-zero and less than the order of the curve.
    let mut scalar = zeroize::Zeroizing::new(*random);
    scalar[0] &= 0x7f;
    scalar[31] |= 1;
    let key = SigningKey::from_slice(&*scalar).expect("the scalar is in range");
    key.to_pkcs8_der().expect("a valid key encodes").as_bytes().to_vec()
}
