//! Decodes and encodes secrets, in the text format that the scheme defines.

mod pem;
mod syntax;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use base64::Engine;
use base64::alphabet;
use base64::engine::general_purpose::{
    GeneralPurpose, PAD_INDIFFERENT, STANDARD, STANDARD_PAD_INDIFFERENT,
};
use zeroize::Zeroizing;

pub use self::syntax::check_secret_syntax;
use crate::{SecretProblem, SetupError};

pub(crate) const SHARED_PREFIX: &str = "whsec_";
const PRIVATE_PREFIX: &str = "whsk_";
const PUBLIC_PREFIX: &str = "whpk_";
/// The start of every Ed25519 `SubjectPublicKeyInfo` in base64: a PEM key without its boundaries.
const ED25519_PUBLIC_KEY_START: &str = "MCowBQYDK2VwAyEA";

/// Ignores the unused bits of the last character, as Python's decoder does.
const LENIENT_BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD_INDIFFERENT.with_decode_allow_trailing_bits(true));

/// How the text of a secret becomes a key. Every format but `Text` also takes a PEM key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyFormat {
    /// The text's own bytes, any prefix included.
    Text,
    /// Hex.
    Hex,
    /// Base64, padded or not, on one line or several.
    Base64,
    /// Base64 after `whsec_` (shared; the prefix is optional), `whsk_` (private) or `whpk_` (public).
    Standard,
}

/// The kind of a key, if its text format indicates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyRole {
    Shared,
    Private,
    Public,
}

/// A secret's bytes, not yet tied to an algorithm.
pub(crate) struct KeyMaterial {
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    pub(crate) role: Option<KeyRole>,
}

impl KeyMaterial {
    pub(crate) fn from_raw(bytes: &[u8]) -> Result<Self, SecretProblem> {
        Self::new(bytes.to_vec(), Some(KeyRole::Shared))
    }

    fn new(bytes: Vec<u8>, role: Option<KeyRole>) -> Result<Self, SecretProblem> {
        let bytes = Zeroizing::new(bytes);
        if bytes.is_empty() { Err(SecretProblem::Empty) } else { Ok(Self { bytes, role }) }
    }
}

/// The text of a list of secrets. Zeroized when dropped, and never printed.
#[derive(Clone, Default)]
pub(crate) struct SecretTexts(pub(crate) Vec<Zeroizing<String>>);

impl SecretTexts {
    pub(crate) fn new(secrets: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(
            secrets
                .into_iter()
                .map(|text| Zeroizing::new(trim_secret(text.as_ref()).into()))
                .collect(),
        )
    }

    /// Applies [`check_secret_syntax`] to each secret, and rejects a key that `format` would take
    /// for a shared secret: anyone who has a public key could sign with that.
    pub(crate) fn check_syntax(&self, format: KeyFormat) -> Result<(), SetupError> {
        for (index, text) in self.0.iter().enumerate() {
            check_secret_syntax(text).map_err(|problem| SetupError::Secret { index, problem })?;
            if format == KeyFormat::Text && (text.starts_with(PUBLIC_PREFIX) || pem::is_pem(text)) {
                return Err(SetupError::Secret { index, problem: SecretProblem::NotShared });
            }
        }
        Ok(())
    }
}

impl core::fmt::Debug for SecretTexts {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("..")
    }
}

/// Trims the white space and byte-order mark that an editor or a shell leaves around a secret.
fn trim_secret(text: &str) -> &str {
    text.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
}

impl KeyFormat {
    pub(crate) fn decode(self, text: &str) -> Result<KeyMaterial, SecretProblem> {
        if text == SHARED_PREFIX {
            return Err(SecretProblem::Empty);
        }
        let (bytes, role) = match self {
            Self::Text => (text.into(), Some(KeyRole::Shared)),
            _ if pem::is_pem(text) => return pem::decode_key(text),
            Self::Hex => (const_hex::decode(text).map_err(|_| SecretProblem::NotHex)?, None),
            Self::Base64 => (decode_base64(&join_lines(text))?, None),
            Self::Standard => {
                let (role, text) = strip_role(text);
                (decode_base64(text)?, Some(role))
            }
        };
        KeyMaterial::new(bytes, role)
    }

    /// Like [`decode`](Self::decode), but also takes base64 that is not canonical. Some libraries
    /// sign with such a secret. Others reject it, so a signer here must not use one.
    pub(crate) fn decode_leniently(self, text: &str) -> Result<KeyMaterial, SecretProblem> {
        match self.decode(text) {
            Err(SecretProblem::NotBase64) if self == Self::Standard => {
                let (role, text) = strip_role(text);
                let bytes = LENIENT_BASE64.decode(text).map_err(|_| SecretProblem::NotBase64)?;
                KeyMaterial::new(bytes, Some(role))
            }
            result => result,
        }
    }

    pub(crate) fn encode(self, bytes: &[u8], role: KeyRole) -> String {
        let prefix = match (self, role) {
            (Self::Hex, _) => return const_hex::encode(bytes),
            (Self::Base64, _) => "",
            (_, KeyRole::Shared) => SHARED_PREFIX,
            (_, KeyRole::Private) => PRIVATE_PREFIX,
            (_, KeyRole::Public) => PUBLIC_PREFIX,
        };
        format!("{prefix}{}", *Zeroizing::new(STANDARD.encode(bytes)))
    }
}

fn strip_role(text: &str) -> (KeyRole, &str) {
    if text.starts_with(ED25519_PUBLIC_KEY_START) {
        return (KeyRole::Public, text);
    }
    [
        (SHARED_PREFIX, KeyRole::Shared),
        (PRIVATE_PREFIX, KeyRole::Private),
        (PUBLIC_PREFIX, KeyRole::Public),
    ]
    .into_iter()
    .find_map(|(prefix, role)| Some((role, text.strip_prefix(prefix)?)))
    .unwrap_or((KeyRole::Shared, text))
}

/// Removes white space from `text`, and the escaped line breaks of a `.env` or JSON file.
fn join_lines(text: &str) -> Zeroizing<String> {
    let lines = text.split("\\n").flat_map(|line| line.split("\\r"));
    let mut joined = Zeroizing::new(String::with_capacity(text.len()));
    joined.extend(lines.flat_map(str::split_whitespace));
    joined
}

fn decode_base64(text: &str) -> Result<Vec<u8>, SecretProblem> {
    STANDARD_PAD_INDIFFERENT.decode(text).map_err(|_| SecretProblem::NotBase64)
}
