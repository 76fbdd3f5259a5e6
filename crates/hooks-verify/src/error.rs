//! The errors of set-up, signing and verification.

use alloc::string::String;
use core::fmt;

/// Why a request failed verification. Contains no secret and no text from the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The request lacks something that the scheme needs.
    Missing(Field),
    /// A field is present, but not in the scheme's format.
    Malformed(Field),
    /// The timestamp is further from now than the tolerance.
    Stale {
        /// Now minus the timestamp: negative if the timestamp is in the future.
        age_secs: i64,
    },
    /// No signature matches this request under any of the keys.
    Mismatch,
    /// The request has more than [`Verifier::MAX_SIGNATURES`](crate::Verifier::MAX_SIGNATURES).
    TooManySignatures,
    /// The signature does not cover the body, so anyone could have changed it.
    UnsignedBody,
    /// The signature omits a component or tag that the verifier requires.
    Uncovered,
    /// The body is not the one whose digest was signed.
    DigestMismatch,
    /// The signature's own expiry time has passed.
    Expired,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Missing(field) => write!(f, "the {field} is missing"),
            Self::Malformed(field) => write!(f, "the {field} is malformed"),
            Self::Stale { age_secs } => {
                let direction = if age_secs < 0 { "future" } else { "past" };
                write!(f, "the timestamp is {} s in the {direction}", age_secs.unsigned_abs())
            }
            Self::Mismatch => f.write_str("no signature matches"),
            Self::TooManySignatures => write!(
                f,
                "the request has more than {} signatures: have the sender drop its old secrets",
                crate::limits::MAX_SIGNATURES
            ),
            Self::UnsignedBody => f.write_str("the signature does not cover the body"),
            Self::Uncovered => f.write_str("the signature omits a required component or tag"),
            Self::DigestMismatch => f.write_str("the body does not match its signed digest"),
            Self::Expired => f.write_str("the signature has expired"),
        }
    }
}

impl core::error::Error for Error {}

/// The part of a request that an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// The header that holds the signatures.
    Signature,
    /// The time of signing.
    Timestamp,
    /// The delivery's id.
    Id,
    /// The absolute URL that the sender addressed.
    Url,
    /// RFC 9421's `Signature-Input` header.
    SignatureInput,
    /// RFC 9530's `Content-Digest` header.
    ContentDigest,
    /// A component that an RFC 9421 signature covers.
    Component,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Signature => "signature header",
            Self::Timestamp => "timestamp",
            Self::Id => "delivery id",
            Self::Url => "absolute URL",
            Self::SignatureInput => "Signature-Input header",
            Self::ContentDigest => "Content-Digest header",
            Self::Component => "covered component",
        })
    }
}

/// Why a scheme, signer or verifier could not be built. Contains no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SetupError {
    /// The list of secrets is empty.
    NoSecrets,
    /// A signer was given more secrets than a request may have signatures.
    TooManySecrets,
    /// One of the secrets cannot be used.
    Secret {
        /// The secret's zero-based index in the list.
        index: usize,
        /// What is wrong with the secret.
        problem: SecretProblem,
    },
    /// The public URL is not absolute.
    PublicUrl,
    /// A setting has an invalid value.
    Setting {
        /// The setting's name.
        name: &'static str,
        /// The invalid value.
        value: String,
        /// A description of the valid values.
        expected: &'static str,
    },
}

impl SetupError {
    pub(crate) fn invalid_setting(name: &'static str, value: &str, expected: &'static str) -> Self {
        Self::Setting { name, value: value.into(), expected }
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSecrets => f.write_str("give at least one secret"),
            Self::TooManySecrets => {
                write!(f, "sign with at most {} secrets", crate::limits::MAX_SIGNATURES)
            }
            Self::Secret { index, problem } => write!(f, "secret {} {problem}", index + 1),
            Self::PublicUrl => {
                f.write_str("the public URL must start with `https://` or `http://` and a host")
            }
            Self::Setting { name, value, expected } => {
                write!(f, "invalid {name} {value:?}: expected {expected}")
            }
        }
    }
}

impl core::error::Error for SetupError {}

/// What is wrong with a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretProblem {
    /// The secret is empty, blank, or only a prefix.
    Empty,
    /// The scheme decodes its secrets, and this one is not base64.
    NotBase64,
    /// The scheme decodes its secrets, and this one is not hex.
    NotHex,
    /// The secret decodes, but not to a key of the scheme's algorithm.
    InvalidKey,
    /// The secret is a public key, but signing requires the private key.
    PublicKey,
    /// The scheme, as built, has no algorithm for this kind of key.
    Unsupported,
    /// The secret is enclosed in quotes.
    Quoted,
    /// The secret is an assignment, such as `NAME=value`, `export NAME=value` or `name: value`.
    Assignment,
    /// The secret is a JSON object or array.
    Json,
    /// The text contains a prefixed secret, such as `whsec_…`, with other text before or after it.
    SurroundingText,
    /// The secret is a `whpk_` or PEM key, but the scheme has only shared secrets.
    NotShared,
    /// The secret is a PEM key that is encrypted with a passphrase.
    Encrypted,
    /// The secret is PEM of another kind, such as a certificate, or an RSA or OpenSSH key.
    PemLabel,
    /// The secret is PEM with more than one key.
    SeveralKeys,
}

impl fmt::Display for SecretProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "is empty",
            Self::NotBase64 => "is not base64, as this scheme's secrets are",
            Self::NotHex => "is not hex, as this scheme's secrets are",
            Self::InvalidKey => {
                "is not a key of this scheme's algorithm: check its type, and that all of it was copied"
            }
            Self::PublicKey => "is a public key: sign with the private one",
            Self::Unsupported => {
                "is a kind of key that this scheme does not take \
                 (`whsk_` and `whpk_` keys need the `ed25519` feature)"
            }
            Self::Quoted => "is enclosed in quotes: remove them",
            Self::Assignment => "is an assignment such as `NAME=value`: keep only the value",
            Self::Json => "is JSON: keep only the value, without quotes",
            Self::SurroundingText => {
                "has a label, comment or delimiter beside the value: keep only the value"
            }
            Self::NotShared => {
                "is an asymmetric key, but this scheme takes a shared secret: \
                 select the scheme that the key is for"
            }
            Self::Encrypted => "is encrypted: decrypt it with `openssl pkey -in FILE`",
            Self::PemLabel => {
                "is PEM, but not a `PUBLIC KEY`, `PRIVATE KEY` or `EC PRIVATE KEY`: \
                 export an Ed25519 or P-256 key in one of those forms"
            }
            Self::SeveralKeys => "holds more than one PEM key: give each as a secret of its own",
        })
    }
}

/// Why a message could not be signed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SignError {
    /// The id is empty, is not printable ASCII, or contains a `.` where that is the delimiter.
    Id,
    /// The time is before 1970 or after 9999.
    Timestamp,
    /// The scheme signs the URL, and the message has no absolute one.
    Url,
    /// The body hash in the URL does not match the body.
    BodyHash,
    /// The scheme covers this component, and the request does not have it.
    Component(String),
    /// The header collection rejected this header.
    Header(String),
}

impl fmt::Display for SignError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id => f.write_str(
                "the id must be printable ASCII, with no full stop if the scheme signs it",
            ),
            Self::Timestamp => f.write_str("the time must be Unix seconds between 1970 and 9999"),
            Self::Url => f.write_str("this scheme signs the URL: give an absolute one"),
            Self::BodyHash => f.write_str("the hash in the URL is not the SHA-256 of this body"),
            Self::Component(name) => {
                write!(f, "{name:?} is to be signed, but is absent or not printable ASCII")
            }
            Self::Header(name) => write!(f, "the header {name:?} could not be set"),
        }
    }
}

impl core::error::Error for SignError {}
