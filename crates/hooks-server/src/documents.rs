//! The encoding and the keys of the records that the server stores as sealed documents.

use hooks_dispatch::SealedDocument;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::error::Result;

pub(crate) fn encode_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every serialized map has string keys")
}

pub(crate) fn decode_document<T: DeserializeOwned>(document: &SealedDocument) -> Result<T> {
    serde_json::from_slice(&document.body)
        .map_err(|_| hooks_dispatch::Error::Unreadable(document.key.clone()).into())
}

/// Hashes secret or long `parts` into a document key, since keys are stored unencrypted.
pub(crate) fn hash_parts(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    data_encoding::HEXLOWER.encode(&hash.finalize())
}

/// Returns 200 random bits as letters and digits.
pub(crate) fn generate_random_id() -> String {
    let mut bytes = [0; 25];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    data_encoding::BASE32_DNSSEC.encode(&bytes)
}
