//! Signature schemes as data.
//!
//! Most senders differ only in which header they use, which bytes they sign and how they encode the
//! result. A [`Recipe`] declares those, and one engine signs and verifies every recipe.
//!
//! ```
//! use hooks_verify::recipe::{Part, Recipe, TimeFormat, Timestamp, Version};
//! use hooks_verify::{Scheme, Verifier};
//!
//! // X-Acme-Signature: sha256=<hex HMAC of "<X-Acme-Time>:<body>">
//! const ACME: Recipe = Recipe {
//!     timestamp: Some((Timestamp::Header("X-Acme-Time"), TimeFormat::Seconds)),
//!     versions: &[Version::hmac("sha256=", &[Part::Timestamp, Part::Text(":"), Part::Body])],
//!     ..Recipe::new("acme", "X-Acme-Signature")
//! };
//! let verifier = Verifier::new(Scheme::custom(ACME)?, ["the secret"])?;
//! # Ok::<(), hooks_verify::SetupError>(())
//! ```

mod content;
mod encoding;
mod engine;
mod event_id;
mod header;
mod names;
pub(crate) mod open;
mod time;
mod url;

use core::time::Duration;

pub use content::BodyFormat;
pub use encoding::Encoding;
pub(crate) use engine::RecipeEngine;
pub use event_id::EventId;
pub use header::SignatureHeader;
pub use time::TimeFormat;
pub use url::UrlFormat;

pub use crate::key::Algorithm;
pub use crate::secret::KeyFormat;

/// A description of one sender's signatures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe {
    /// The scheme's name.
    pub name: &'static str,
    /// The header that holds the signatures.
    pub signature_header: &'static str,
    /// The byte that separates the items of that header, if it can have several.
    pub separator: Option<u8>,
    /// The signature versions. A key signs with the first that suits it. A verifier also checks a
    /// shared secret against the first version of each other HMAC algorithm.
    pub versions: &'static [Version],
    /// The encoding of signatures.
    pub encoding: Encoding,
    /// The encoding of secrets.
    pub key_format: KeyFormat,
    /// The form in which the URL is signed, if it is.
    pub url: UrlFormat,
    /// The form in which the body is signed.
    pub body: BodyFormat,
    /// The location and format of the timestamp.
    pub timestamp: Option<(Timestamp, TimeFormat)>,
    /// The default for how old a timestamp may be. If retries keep the first attempt's timestamp,
    /// it must cover the last retry.
    pub max_age: Duration,
    /// The header that identifies a delivery across attempts.
    pub id_header: Option<&'static str>,
    /// The location of the sender's own event id, which takes precedence in a delivery key.
    pub event_id: Option<EventId>,
    /// Whether no two events have the same body, so that the body can replace an id header.
    pub unique_bodies: bool,
    /// The tower layer's default size limit for a body.
    pub max_body_bytes: usize,
}

impl Recipe {
    /// Creates the most common recipe, as a base: a hex HMAC-SHA256 of the body, alone in its
    /// header.
    pub const fn new(name: &'static str, signature_header: &'static str) -> Self {
        Self {
            name,
            signature_header,
            separator: None,
            versions: const { &[Version::hmac("", &[Part::Body])] },
            encoding: Encoding::Hex,
            key_format: KeyFormat::Text,
            url: UrlFormat::Exact,
            body: BodyFormat::Raw,
            timestamp: None,
            max_age: crate::limits::DEFAULT_TOLERANCE,
            id_header: None,
            event_id: None,
            unique_bodies: false,
            max_body_bytes: crate::limits::MAX_BODY_BYTES,
        }
    }

    fn signs(&self, part: Part) -> bool {
        self.versions.iter().any(|version| version.signs(part))
    }

    /// Rejects a recipe that declares a field without signing it. The error says what is expected.
    fn validate(&self) -> Result<(), &'static str> {
        let is_always_signed = |part| self.versions.iter().all(|version| version.signs(part));
        let location = self.timestamp.map(|(location, _)| location);
        let in_item = matches!(location, Some(Timestamp::Item(_)));
        let in_headers = in_item || matches!(location, Some(Timestamp::Header(_)));
        if self.versions.is_empty() || !is_always_signed(Part::Body) {
            Err("at least one version, each of which signs the body")
        } else if is_always_signed(Part::Timestamp) != in_headers
            || self.signs(Part::Timestamp) != in_headers
        {
            Err("a timestamp in the headers that every version signs, or none")
        } else if self.signs(Part::Id) && !(is_always_signed(Part::Id) && self.id_header.is_some())
        {
            Err("an id header that every version signs, or that none does")
        } else if self.body != BodyFormat::Raw && !is_always_signed(Part::Url) {
            Err("every version to sign the URL, since it can hold the body's hash")
        } else if self.separator.map_or(in_item, |byte| !b" ,;|&".contains(&byte)) {
            Err("a space or one of `,;|&` as the separator between items")
        } else {
            Ok(())
        }
    }
}

/// One version of a scheme's signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// The text before the signature, such as `v1=`.
    pub prefix: &'static str,
    /// The signature algorithm.
    pub algorithm: Algorithm,
    /// The parts that are signed, concatenated with no separator.
    pub signed: &'static [Part],
}

impl Version {
    /// An HMAC-SHA256.
    pub const fn hmac(prefix: &'static str, signed: &'static [Part]) -> Self {
        Self { prefix, algorithm: Algorithm::HmacSha256, signed }
    }

    fn signs(&self, part: Part) -> bool {
        self.signed.contains(&part)
    }
}

/// A part of the signed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Fixed text.
    Text(&'static str),
    /// The body.
    Body,
    /// The timestamp, as the sender wrote it.
    Timestamp,
    /// The value of the id header.
    Id,
    /// The [endpoint id](crate::Scheme::endpoint_id), which both sides know and no request carries.
    EndpointId,
    /// The HTTP method.
    Method,
    /// The absolute URL.
    Url,
}

/// The location of a request's timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timestamp {
    /// In the signature header, after this prefix, such as `t=`.
    Item(&'static str),
    /// In a header of its own.
    Header(&'static str),
    /// In this top-level field of the JSON body, which is parsed only after the signature is
    /// verified.
    #[cfg(feature = "json")]
    JsonField(&'static str),
}
