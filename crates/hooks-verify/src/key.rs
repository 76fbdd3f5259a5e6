//! Prepared keys, and the signature algorithms that use them.

use alloc::vec::Vec;
use core::fmt;

use ctutils::CtEq;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Sha256, Sha512};

use crate::SecretProblem;
use crate::secret::{KeyMaterial, KeyRole};

#[cfg(feature = "ed25519")]
mod ed25519;
#[cfg(feature = "ecdsa")]
mod p256;

/// How a signature is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// HMAC-SHA256.
    HmacSha256,
    /// HMAC-SHA512.
    HmacSha512,
    /// HMAC-SHA1.
    #[cfg(feature = "sha1")]
    HmacSha1,
    /// Ed25519.
    #[cfg(feature = "ed25519")]
    Ed25519,
    /// Ed25519 of the content's SHA-256 hash.
    #[cfg(feature = "ed25519")]
    Ed25519OfSha256,
    /// ECDSA with P-256 and SHA-256. Keys and signatures are DER.
    #[cfg(feature = "ecdsa")]
    EcdsaP256,
}

impl Algorithm {
    pub(crate) fn is_symmetric(self) -> bool {
        match self {
            Self::HmacSha256 | Self::HmacSha512 => true,
            #[cfg(feature = "sha1")]
            Self::HmacSha1 => true,
            #[cfg(feature = "ed25519")]
            Self::Ed25519 | Self::Ed25519OfSha256 => false,
            #[cfg(feature = "ecdsa")]
            Self::EcdsaP256 => false,
        }
    }

    pub(crate) fn accepts_material(self, material: &KeyMaterial) -> bool {
        material.role.is_none_or(|role| (role == KeyRole::Shared) == self.is_symmetric())
    }
}

/// The bytes to be signed, written in chunks so that the body is never copied.
pub(crate) trait SignableContent {
    fn write_to(&self, sink: impl FnMut(&[u8]));
}

impl SignableContent for [u8] {
    fn write_to(&self, mut sink: impl FnMut(&[u8])) {
        sink(self);
    }
}

#[cfg(any(feature = "ed25519", feature = "ecdsa"))]
fn compute_sha256(content: &(impl SignableContent + ?Sized)) -> [u8; 32] {
    use sha2::Digest;
    let mut hash = Sha256::new();
    content.write_to(|bytes| hash.update(bytes));
    hash.finalize().into()
}

/// A signature of any algorithm, on the stack.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    bytes: [u8; Self::CAPACITY],
    len: usize,
}

impl Signature {
    /// The longest is ECDSA in DER.
    pub(crate) const CAPACITY: usize = 72;

    /// Builds a signature from `write`, which fills the buffer and returns the length that it used.
    #[inline]
    pub(crate) fn from_writer(write: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<Self> {
        let mut bytes = [0; Self::CAPACITY];
        write(&mut bytes).map(|len| Self { bytes, len })
    }

    fn from_slice(source: &[u8]) -> Self {
        let mut bytes = [0; Self::CAPACITY];
        bytes[..source.len()].copy_from_slice(source);
        Self { bytes, len: source.len() }
    }
}

impl AsRef<[u8]> for Signature {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Whether keys are prepared for signing or for verifying.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyPurpose {
    Sign,
    Verify,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "few are made, and they are read on the hot path")]
pub(crate) enum PreparedKey {
    HmacSha256(Hmac<Sha256>),
    HmacSha512(Hmac<Sha512>),
    #[cfg(feature = "sha1")]
    HmacSha1(Hmac<sha1::Sha1>),
    #[cfg(feature = "ed25519")]
    Ed25519(ed25519::Ed25519Key),
    #[cfg(feature = "ecdsa")]
    P256(p256::P256Key),
}

impl PreparedKey {
    pub(crate) fn new(
        algorithm: Algorithm,
        material: &KeyMaterial,
        purpose: KeyPurpose,
    ) -> Result<Self, SecretProblem> {
        let key = match algorithm {
            Algorithm::HmacSha256 => Self::HmacSha256(prepare_hmac(material)?),
            Algorithm::HmacSha512 => Self::HmacSha512(prepare_hmac(material)?),
            #[cfg(feature = "sha1")]
            Algorithm::HmacSha1 => Self::HmacSha1(prepare_hmac(material)?),
            #[cfg(feature = "ed25519")]
            Algorithm::Ed25519 | Algorithm::Ed25519OfSha256 => {
                Self::Ed25519(ed25519::Ed25519Key::new(algorithm, material, purpose)?)
            }
            #[cfg(feature = "ecdsa")]
            Algorithm::EcdsaP256 => Self::P256(p256::P256Key::new(material)?),
        };
        if purpose == KeyPurpose::Sign && !key.can_sign() {
            return Err(SecretProblem::PublicKey);
        }
        Ok(key)
    }

    #[inline]
    pub(crate) fn algorithm(&self) -> Algorithm {
        match self {
            Self::HmacSha256(_) => Algorithm::HmacSha256,
            Self::HmacSha512(_) => Algorithm::HmacSha512,
            #[cfg(feature = "sha1")]
            Self::HmacSha1(_) => Algorithm::HmacSha1,
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.algorithm,
            #[cfg(feature = "ecdsa")]
            Self::P256(_) => Algorithm::EcdsaP256,
        }
    }

    fn can_sign(&self) -> bool {
        match self {
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.private.is_some(),
            #[cfg(feature = "ecdsa")]
            Self::P256(key) => key.private.is_some(),
            _ => true,
        }
    }

    /// Signs `content`. Returns `None` for a public key.
    pub(crate) fn sign(&self, content: &(impl SignableContent + ?Sized)) -> Option<Signature> {
        match self {
            Self::HmacSha256(key) => Some(Signature::from_slice(&compute_mac(key, content))),
            Self::HmacSha512(key) => Some(Signature::from_slice(&compute_mac(key, content))),
            #[cfg(feature = "sha1")]
            Self::HmacSha1(key) => Some(Signature::from_slice(&compute_mac(key, content))),
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.sign(content),
            #[cfg(feature = "ecdsa")]
            Self::P256(key) => key.sign(content),
        }
    }

    /// Whether any of `signatures` is valid for `content`. An HMAC is computed once for all of
    /// them.
    #[inline]
    pub(crate) fn verify(
        &self,
        content: &(impl SignableContent + ?Sized),
        signatures: impl Iterator<Item = impl AsRef<[u8]>>,
    ) -> bool {
        match self {
            Self::HmacSha256(key) => matches_any(&compute_mac(key, content), signatures),
            Self::HmacSha512(key) => matches_any(&compute_mac(key, content), signatures),
            #[cfg(feature = "sha1")]
            Self::HmacSha1(key) => matches_any(&compute_mac(key, content), signatures),
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.verify(content, signatures),
            #[cfg(feature = "ecdsa")]
            Self::P256(key) => key.verify(content, signatures),
        }
    }

    /// Returns the public key's bytes, if the algorithm is asymmetric.
    pub(crate) fn export_public_key(&self) -> Option<Vec<u8>> {
        match self {
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => Some(key.export_public_key()),
            #[cfg(feature = "ecdsa")]
            Self::P256(key) => key.export_public_key(),
            _ => None,
        }
    }
}

impl fmt::Debug for PreparedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}(..)", self.algorithm())
    }
}

/// Derives the bytes of a new key for `algorithm` from `random`.
pub(crate) fn generate_key(algorithm: Algorithm, random: &[u8; 32]) -> Vec<u8> {
    match algorithm {
        #[cfg(feature = "ecdsa")]
        Algorithm::EcdsaP256 => p256::generate_key(random),
        _ => random.to_vec(),
    }
}

fn prepare_hmac<M: KeyInit>(material: &KeyMaterial) -> Result<M, SecretProblem> {
    M::new_from_slice(&material.bytes).map_err(|_| SecretProblem::InvalidKey)
}

#[inline]
fn compute_mac<M: Mac + Clone>(
    key: &M,
    content: &(impl SignableContent + ?Sized),
) -> hmac::digest::Output<M> {
    let mut mac = key.clone();
    content.write_to(|bytes| mac.update(bytes));
    mac.finalize().into_bytes()
}

/// Whether any of `signatures` equals `expected`. Each comparison takes constant time.
#[inline(always)]
fn matches_any(expected: &[u8], mut signatures: impl Iterator<Item = impl AsRef<[u8]>>) -> bool {
    signatures.any(|signature| expected.ct_eq(signature.as_ref()).into())
}
