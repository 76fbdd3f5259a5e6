//! HTTP Message Signatures (RFC 9421), with the body bound by `Content-Digest` (RFC 9530).
//!
//! A `whsec_` secret means `hmac-sha256`, and a `whsk_` or `whpk_` key means `ed25519`. A request
//! passes if any one of its signatures is by a known key, has a fresh `created`, has not expired,
//! and covers a `Content-Digest` that matches the body.
//!
//! ```
//! use hooks_verify::rfc9421::Rfc9421;
//! use hooks_verify::{Message, Request, Scheme, Signer, Verifier};
//!
//! let scheme = Scheme::from(Rfc9421::default().label("acme")?.key_ids(["2030-01"])?);
//! let signer = Signer::new(scheme.clone(), scheme.new_private_key(&[1; 32]))?;
//! let url = "https://example.com/hooks";
//! let now = 1_700_000_000;
//! let mut headers = vec![("content-type".into(), "application/json".into())];
//! signer.sign(&Message::new("dlv_1", now, b"{}").url(url), &mut headers)?;
//!
//! let verifier = Verifier::new(scheme, signer.public_keys())?;
//! verifier.verify(Request { method: "POST", url, headers: &headers }, b"{}", now)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod base;
mod component;
pub mod digest;
mod field;
mod sign;
mod verify;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use sha2::{Digest, Sha256};

use self::component::Component;
use crate::key::{Algorithm, PreparedKey};
use crate::{Name, SetupError};

static SIGNATURE: Name = Name::from_static("signature");
pub(crate) static SIGNATURE_INPUT: Name = Name::from_static("signature-input");
static CONTENT_DIGEST: Name = Name::from_static("content-digest");

/// Each algorithm, under its registered name.
pub(crate) const ALGORITHMS: [(&str, Algorithm); 2] =
    [("hmac-sha256", Algorithm::HmacSha256), ("ed25519", Algorithm::Ed25519)];

/// The maximum number of components that one signature may cover.
const MAX_COMPONENTS: usize = 32;

/// Settings for RFC 9421, which convert into a [`Scheme`](crate::Scheme).
///
/// The id is in `Webhook-Id`, unless [`Scheme::id_header`](crate::Scheme::id_header) renames it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rfc9421 {
    label: String,
    /// Empty for the default.
    components: Vec<Component>,
    tag: Option<sfv::String>,
    untagged: bool,
    pub(crate) id_header: Name,
    pub(crate) key_ids: Vec<sfv::String>,
}

impl Default for Rfc9421 {
    fn default() -> Self {
        let id_header = Name::from_static("webhook-id");
        Self {
            label: "sig".into(),
            components: Vec::new(),
            tag: None,
            untagged: false,
            id_header,
            key_ids: Vec::new(),
        }
    }
}

impl Rfc9421 {
    /// Sets the `label` of a signer's signature: `sig` by default. During a rotation the others are
    /// `<label>-2` and so on. A verifier accepts any label, since labels are not signed.
    pub fn label(mut self, label: &str) -> Result<Self, SetupError> {
        if <&sfv::KeyRef>::try_from(label).is_err() {
            let expected = "a lower-case letter, then lower-case letters, digits or `_-.*`";
            return Err(SetupError::invalid_setting("label", label, expected));
        }
        self.label = label.into();
        Ok(self)
    }

    /// Sets the `components` that a signer covers and a verifier requires: header names and derived
    /// components such as `@path`, each with any parameters (`@query-param;name="id"`).
    ///
    /// By default a signer covers `@method`, `@target-uri`, `content-type` if there is one,
    /// `content-digest` and the id header, and a verifier requires only the digest.
    pub fn components(
        mut self,
        components: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, SetupError> {
        self.components.clear();
        for text in components {
            let text = text.as_ref();
            let component = Component::parse(text).filter(|new| !self.components.contains(new));
            let expected = "a header name or derived component, listed once";
            let invalid = || SetupError::invalid_setting("component", text, expected);
            self.components.push(component.ok_or_else(invalid)?);
        }
        let covers_body =
            self.components.iter().any(|component| component.is_header(&CONTENT_DIGEST));
        if !covers_body || self.components.len() > MAX_COMPONENTS {
            let names: Vec<_> = self.components.iter().map(Component::name).collect();
            let expected = "at most 32, with `content-digest` among them";
            return Err(SetupError::invalid_setting("components", &names.join(" "), expected));
        }
        Ok(self)
    }

    /// Sets the `keyid` of each secret, in the same order. A verifier then tries a signature only
    /// with the key that it names.
    ///
    /// By default a signer uses a [fingerprint](crate::Signer::key_ids) of each key, and a verifier
    /// tries every key.
    pub fn key_ids(
        mut self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, SetupError> {
        let ids = ids.into_iter().map(|id| parse_sfv_string("key id", id.as_ref()));
        self.key_ids = ids.collect::<Result<_, _>>()?;
        Ok(self)
    }

    /// Sets the `tag` that a signer writes and a verifier requires.
    ///
    /// By default a signer writes `webhook`, since some libraries choose among several signatures
    /// only by their tag, and a verifier accepts any.
    pub fn tag(mut self, tag: &str) -> Result<Self, SetupError> {
        self.tag = Some(parse_sfv_string("tag", tag)?);
        Ok(self)
    }

    /// Makes a signer omit the default tag.
    #[must_use]
    pub fn untagged(self) -> Self {
        Self { untagged: true, ..self }
    }

    pub(crate) fn check_key_ids(&self, key_count: usize) -> Result<(), SetupError> {
        let id_count = self.key_ids.len();
        if id_count != 0 && id_count != key_count {
            let expected = "one for each secret";
            return Err(SetupError::invalid_setting(
                "number of key ids",
                &format!("{id_count}"),
                expected,
            ));
        }
        Ok(())
    }

    pub(crate) fn with_default_key_ids(mut self, keys: &[PreparedKey]) -> Self {
        if self.key_ids.is_empty() {
            self.key_ids = keys.iter().filter_map(compute_fingerprint).collect();
        }
        self
    }

    pub(crate) fn header_names(&self) -> [&Name; 4] {
        [&SIGNATURE, &SIGNATURE_INPUT, &CONTENT_DIGEST, &self.id_header]
    }
}

fn parse_sfv_string(setting: &'static str, text: &str) -> Result<sfv::String, SetupError> {
    String::from(text)
        .try_into()
        .map_err(|_| SetupError::invalid_setting(setting, text, "printable ASCII"))
}

/// Computes a key id that is stable across rotations, and reveals no more than a signature does.
fn compute_fingerprint(key: &PreparedKey) -> Option<sfv::String> {
    let hash = match key.export_public_key() {
        Some(public) => Sha256::digest(public),
        None => Sha256::digest(key.sign(&b"keyid"[..])?),
    };
    const_hex::encode(&hash[..8]).try_into().ok()
}

fn get_algorithm_name(key: &PreparedKey) -> Option<&'static str> {
    ALGORITHMS
        .into_iter()
        .find(|(_, algorithm)| *algorithm == key.algorithm())
        .map(|(name, _)| name)
}
