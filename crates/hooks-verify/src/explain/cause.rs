//! The mistakes that can be detected, and the advice for each.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt;

use zeroize::Zeroizing;

use crate::secret::{KeyFormat, KeyMaterial, SHARED_PREFIX};

/// A likely cause of a failed verification. `Display` prints it as advice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The two clocks differ, or the request is old.
    ClockSkew {
        /// Now minus the timestamp: negative if the timestamp is in the future.
        age_secs: i64,
        /// The verifier's tolerance.
        tolerance_secs: u64,
    },
    /// The timestamp would be right if it were milliseconds.
    Milliseconds,
    /// The timestamp is repeated with another value, or is not in the scheme's format.
    TimestampFormat,
    /// The signature is valid apart from its timestamp.
    OtherwiseValid,
    /// The request has the headers of this scheme instead.
    OtherScheme(&'static str),
    /// The request lacks this header.
    MissingHeader(String),
    /// The request has only an older kind of signature, which the scheme does not check.
    LegacySignature {
        /// The header in the request.
        sent: &'static str,
        /// The header that the scheme checks.
        checked: &'static str,
    },
    /// The scheme signs the URL, and the verifier was given none.
    NoUrl,
    /// The request has no signature of the kind that the keys check.
    OtherVersion {
        /// The prefix of a signature in the request.
        sent: &'static str,
        /// The prefix that the newest key looks for.
        checked: &'static str,
    },
    /// The signature matches if the secret is read in this way.
    Secret(SecretReading),
    /// The signature matches if this change to the body is undone.
    Body(BodyChange),
    /// The signature matches for this URL, shown without its query.
    Url(String),
    /// None of the known mistakes explains the mismatch.
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClockSkew { age_secs, tolerance_secs } => write!(
                f,
                "the sender's clock is {} s {} this one, and the tolerance is {tolerance_secs} s: \
                 check both clocks or raise the tolerance{}",
                age_secs.unsigned_abs(),
                if *age_secs < 0 { "ahead of" } else { "behind" },
                if *age_secs < 0 { "" } else { ", unless this is a saved or replayed request" },
            ),
            Self::Milliseconds => f.write_str("the sender wrote milliseconds instead of seconds"),
            Self::TimestampFormat => f.write_str(
                "the sender must write one timestamp in the scheme's format, \
                 and a number with no sign, fraction or leading zero",
            ),
            Self::LegacySignature { sent, checked } => write!(
                f,
                "`{sent}` is an older signature that is not checked: \
                 have the sender and any proxy pass `{checked}`"
            ),
            Self::OtherwiseValid => f.write_str("apart from the time, the signature is valid"),
            Self::OtherScheme(name) => {
                write!(f, "these are the headers of the `{name}` scheme: verify with that")
            }
            Self::MissingHeader(name) => {
                write!(f, "there is no `{name}` header: does a proxy drop it?")
            }
            Self::NoUrl => f.write_str("this scheme signs the URL: give the one the sender used"),
            Self::OtherVersion { sent, checked } => write!(
                f,
                "the request has `{}` signatures, and this key checks `{}`: \
                 check the kind of key, and whether the sender uses an endpoint id",
                sent.trim_end_matches([',', '=']),
                checked.trim_end_matches([',', '=']),
            ),
            Self::Secret(reading) => {
                write!(f, "the sender's key is {reading}, which is not how this scheme reads it")
            }
            Self::Body(change) => {
                write!(f, "{change} after signing: verify the bytes exactly as they arrived")
            }
            Self::Url(url) => write!(f, "the sender signed {url:?}: make that the public URL"),
            Self::Unknown => f.write_str(
                "either the secret is not this endpoint's, or what was signed has changed \
                 (was the body parsed and written again?)",
            ),
        }
    }
}

/// A way of turning a secret into an HMAC key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretReading {
    /// The bytes of the whole text.
    Text,
    /// The bytes of the text after `whsec_`.
    TextWithoutPrefix,
    /// The bytes of the text and a line feed, as `echo` leaves it.
    TextWithNewline,
    /// The bytes of the text without a stray quote at its start or end.
    TextWithoutQuotes,
    /// Decoded from base64, after any `whsec_`.
    Base64,
    /// Decoded from hex, after any `whsec_`.
    Hex,
}

impl SecretReading {
    pub(super) const ALL: [Self; 6] = [
        Self::Text,
        Self::TextWithoutPrefix,
        Self::TextWithNewline,
        Self::TextWithoutQuotes,
        Self::Base64,
        Self::Hex,
    ];

    pub(super) fn apply(self, secret: &str) -> Option<KeyMaterial> {
        let bare = secret.strip_prefix(SHARED_PREFIX).unwrap_or(secret);
        let material = match self {
            Self::Text => KeyFormat::Text.decode(secret),
            Self::TextWithoutPrefix => KeyFormat::Text.decode(bare),
            Self::TextWithNewline => KeyFormat::Text.decode(&Zeroizing::new(format!("{secret}\n"))),
            Self::TextWithoutQuotes => KeyFormat::Text.decode(secret.trim_matches(['"', '\''])),
            Self::Base64 => KeyFormat::Base64.decode(bare),
            Self::Hex => KeyFormat::Hex.decode(bare),
        };
        material.ok()
    }
}

impl fmt::Display for SecretReading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "the secret's own text",
            Self::TextWithoutPrefix => "the secret's text without `whsec_`",
            Self::TextWithNewline => "the secret's text followed by a newline",
            Self::TextWithoutQuotes => "the secret's text without its quotes",
            Self::Base64 => "the secret decoded from base64",
            Self::Hex => "the secret decoded from hex",
        })
    }
}

/// A change that a shell, an editor or a framework commonly makes to a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BodyChange {
    /// A line ending was added at the end.
    NewlineAdded,
    /// The last line ending was removed.
    NewlineRemoved,
    /// LF became CRLF.
    LfToCrlf,
    /// CRLF became LF.
    CrlfToLf,
    /// A byte-order mark was added.
    BomAdded,
    /// White space was added between the tokens of compact JSON.
    JsonIndented,
}

impl BodyChange {
    pub(super) const ALL: [Self; 6] = [
        Self::NewlineAdded,
        Self::NewlineRemoved,
        Self::LfToCrlf,
        Self::CrlfToLf,
        Self::BomAdded,
        Self::JsonIndented,
    ];

    /// Returns the candidates for what `body` was before this change.
    pub(super) fn undo(self, body: &[u8]) -> Vec<Vec<u8>> {
        let endings = [&b"\n"[..], b"\r\n"].into_iter();
        match self {
            Self::NewlineAdded => {
                endings.filter_map(|end| body.strip_suffix(end)).map(Vec::from).collect()
            }
            Self::NewlineRemoved => endings.map(|end| [body, end].concat()).collect(),
            Self::LfToCrlf => vec![with_line_endings(body, b"\n")],
            Self::CrlfToLf => vec![with_line_endings(body, b"\r\n")],
            Self::BomAdded => Vec::from_iter(body.strip_prefix(b"\xef\xbb\xbf").map(Vec::from)),
            Self::JsonIndented => vec![compact_json(body)],
        }
    }
}

/// Removes the white space outside the strings of `json`.
fn compact_json(json: &[u8]) -> Vec<u8> {
    let mut compact = Vec::with_capacity(json.len());
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(&byte) = bytes.next() {
        if is_in_string || !byte.is_ascii_whitespace() {
            compact.push(byte);
        }
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => compact.extend(bytes.next()),
            _ => {}
        }
    }
    compact
}

fn with_line_endings(body: &[u8], ending: &[u8]) -> Vec<u8> {
    let mut changed = Vec::with_capacity(body.len());
    for line in body.split_inclusive(|byte| *byte == b'\n') {
        match line {
            [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] => {
                changed.extend(text.iter().chain(ending))
            }
            last => changed.extend(last),
        }
    }
    changed
}

impl fmt::Display for BodyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NewlineAdded => "a newline was added to the end of the body",
            Self::NewlineRemoved => "the body lost its last newline",
            Self::LfToCrlf => "the body's line endings changed from LF to CRLF",
            Self::CrlfToLf => "the body's line endings changed from CRLF to LF",
            Self::BomAdded => "a byte-order mark was added to the body",
            Self::JsonIndented => "the body's JSON was indented",
        })
    }
}
