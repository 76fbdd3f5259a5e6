//! `Content-Digest` (RFC 9530). Alone it detects corruption; under a signature, tampering.
//!
//! ```
//! use hooks_verify::rfc9421::digest;
//!
//! let headers = [("Content-Digest", digest::header(b"{}"))];
//! assert!(digest::verify(&headers, b"{}").is_ok());
//! assert!(digest::verify(&headers, b"[]").is_err());
//! ```

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256, Sha512};

use super::CONTENT_DIGEST;
use super::field::{self, HeaderLines};
use crate::{Error, Field, Headers};

type HashFunction = fn(&[u8]) -> Vec<u8>;

/// The algorithms that are not deprecated.
const HASHES: [(&str, HashFunction); 2] = [
    ("sha-256", |body| Sha256::digest(body).to_vec()),
    ("sha-512", |body| Sha512::digest(body).to_vec()),
];

/// Returns the SHA-256 `Content-Digest` value for `body`.
pub fn header(body: &[u8]) -> String {
    format!("sha-256=:{}:", STANDARD.encode(Sha256::digest(body)))
}

/// Checks `body` against the SHA-256 in `Content-Digest`, or against the SHA-512 if that is absent.
pub fn verify(headers: &(impl Headers + ?Sized), body: &[u8]) -> Result<(), Error> {
    ExpectedDigest::read(headers, |_| true)?.check(body)
}

/// Whether `is_trusted` accepts any supported algorithm.
pub(super) fn has_trusted_algorithm(is_trusted: impl Fn(&str) -> bool) -> bool {
    HASHES.iter().any(|(name, _)| is_trusted(name))
}

/// The digest that a body must have.
pub(crate) struct ExpectedDigest {
    hash: HashFunction,
    digest: Vec<u8>,
}

impl ExpectedDigest {
    /// Reads `Content-Digest`, considering only the algorithms that `is_trusted` accepts.
    pub(super) fn read(
        headers: &(impl Headers + ?Sized),
        is_trusted: impl Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        let header = HeaderLines::read(headers, CONTENT_DIGEST.as_str(), Field::ContentDigest)?;
        let digests = header.parse_dictionary()?;
        let mut hashes = HASHES.into_iter().filter(|(name, _)| is_trusted(name));
        let expected = hashes.find_map(|(name, hash)| {
            Some(Self { hash, digest: field::as_byte_sequence(digests.get(name)?)?.to_vec() })
        });
        expected.ok_or(Error::Malformed(Field::ContentDigest))
    }

    pub(super) fn check(&self, body: &[u8]) -> Result<(), Error> {
        if (self.hash)(body) == self.digest { Ok(()) } else { Err(Error::DigestMismatch) }
    }
}
