//! Signatures as text.

use alloc::string::String;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::key::Signature;

/// The text encoding of a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// Hex: written in lower case, read in either.
    Hex,
    /// Standard base64, with padding.
    Base64,
}

impl Encoding {
    #[inline(always)]
    pub(super) fn decode(self, text: &[u8]) -> Option<Signature> {
        Signature::from_writer(|buffer| match self {
            Self::Hex => {
                let len = text.len() / 2;
                const_hex::decode_to_slice(text, buffer.get_mut(..len)?).ok().map(|()| len)
            }
            Self::Base64 => STANDARD.decode_slice(text, buffer).ok(),
        })
    }

    pub(super) fn append(self, signature: &Signature, output: &mut String) {
        let bytes = signature.as_ref();
        match self {
            Self::Hex => {
                let buffer = &mut [0; 2 * Signature::CAPACITY][..2 * bytes.len()];
                output.extend(const_hex::encode_to_str(bytes, buffer).map(|text| &*text));
            }
            Self::Base64 => STANDARD.encode_string(bytes, output),
        }
    }
}
