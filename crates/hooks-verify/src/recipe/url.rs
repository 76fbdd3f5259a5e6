//! The spellings of a URL that a sender may have signed.
//!
//! A sender signs the URL that it was configured with. Its HTTP client, a proxy and the receiver's
//! server can each write that URL differently. Every spelling here addresses the same resource as
//! the request, except that [`UrlFormat::AnyPort`] ignores the port.

#[cfg(feature = "form")]
mod reencode;

use core::iter;

use crate::url::UrlParts;

/// The form in which [`Part::Url`](super::Part::Url) is signed.
///
/// In every form, a verifier also tries the URL with or without a default port, a path of `/`, an
/// empty query, and its credentials and fragment, and with `%27` as `'`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UrlFormat {
    /// As it was sent.
    Exact,
    /// With its port or without: both are tried.
    AnyPort,
    /// Like `AnyPort`, and also percent-encoded as a browser does it, or with its query decoded as
    /// a form and encoded again.
    #[cfg(feature = "form")]
    AnyPortOrEncoding,
    /// With these characters percent-decoded, and no others. A verifier also tries it as it was
    /// sent.
    Unescape(&'static str),
}

impl UrlFormat {
    /// Returns the spelling of `url` that a signer uses.
    pub(super) fn apply(self, url: UrlParts<'_>) -> SignedUrl<'_> {
        SignedUrl { parts: url.to_target(), unescaped: self.get_unescaped_characters() }
    }

    /// Whether `is_signed` accepts any spelling of `url`. The signer's own is tried first, and a
    /// spelling that cannot differ is skipped. `public_query` is the query of the public URL.
    pub(super) fn is_any_spelling_signed(
        self,
        url: UrlParts<'_>,
        public_query: &str,
        mut is_signed: impl FnMut(&SignedUrl<'_>) -> bool,
    ) -> bool {
        let mut try_encoding = |url: UrlParts<'_>, unescaped: &'static str| {
            self.list_equivalents(url).any(|parts| is_signed(&SignedUrl { parts, unescaped }))
        };
        let unescaped = self.get_unescaped_characters();
        if try_encoding(url, unescaped) {
            return true;
        }
        if has_escape(url, unescaped) && try_encoding(url, "") {
            return true;
        }
        // Clients that follow the WHATWG URL Standard escape this one reserved character.
        if has_escape(url, "'") && try_encoding(url, "'") {
            return true;
        }
        if url.query != public_query
            && is_same_query(url.query, public_query)
            && try_encoding(UrlParts { query: public_query, ..url }, unescaped)
        {
            return true;
        }
        #[cfg(feature = "form")]
        if self == Self::AnyPortOrEncoding {
            return reencode::list_encodings(url)
                .iter()
                .any(|encoded| try_encoding(UrlParts::split(encoded), ""));
        }
        false
    }

    fn get_unescaped_characters(self) -> &'static str {
        match self {
            Self::Unescape(characters) => characters,
            _ => "",
        }
    }

    /// Yields the target of `url`, and then each combination of the parts that it can omit.
    fn list_equivalents(self, url: UrlParts<'_>) -> impl Iterator<Item = UrlParts<'_>> {
        let is_port_optional = match self {
            Self::Exact | Self::Unescape(_) => url.port == url.default_port(),
            _ => true,
        };
        let other_port = match url.port {
            "" => url.default_port(),
            _ if is_port_optional => "",
            port => port,
        };
        let other_path = match url.path {
            "" => "/",
            "/" => "",
            path => path,
        };
        let other_query = if url.query == "?" { "" } else { url.query };
        list_distinct(url.to_target(), url)
            .flat_map(move |url| list_distinct(url, UrlParts { query: other_query, ..url }))
            .flat_map(move |url| list_distinct(url, UrlParts { path: other_path, ..url }))
            .flat_map(move |url| list_distinct(url, UrlParts { port: other_port, ..url }))
    }
}

/// Yields `first`, and then `second` if it differs. They are compared only if `second` is needed.
fn list_distinct<T: Copy + PartialEq>(first: T, second: T) -> impl Iterator<Item = T> {
    iter::once(first).chain(iter::once(second).filter(move |second| *second != first))
}

/// One spelling of a URL.
pub(super) struct SignedUrl<'a> {
    pub(super) parts: UrlParts<'a>,
    /// The characters that are percent-decoded.
    unescaped: &'static str,
}

impl SignedUrl<'_> {
    pub(super) fn write_to(&self, sink: &mut impl FnMut(&[u8])) {
        for segment in self.parts.to_segments() {
            if !self.unescaped.is_empty() && segment.contains('%') {
                let is_unescaped = |byte| self.unescaped.as_bytes().contains(&byte);
                unescape(segment, is_unescaped).for_each(|byte| sink(&[byte]));
            } else if !segment.is_empty() {
                sink(segment.as_bytes());
            }
        }
    }
}

/// Whether `url` has one of `characters` percent-encoded.
fn has_escape(url: UrlParts<'_>, characters: &str) -> bool {
    let is_listed = |byte| characters.as_bytes().contains(&byte);
    url.to_segments().into_iter().any(|text| unescape(text, is_listed).count() < text.len())
}

/// Whether two queries differ only in escapes that do not change their parameters.
fn is_same_query(first: &str, second: &str) -> bool {
    let is_literal = |byte| !b"%&+;=".contains(&byte);
    unescape(first, is_literal).eq(unescape(second, is_literal))
}

/// Yields the bytes of `text`, percent-decoding only those that `should_decode` accepts.
fn unescape(text: &str, should_decode: impl Fn(u8) -> bool) -> impl Iterator<Item = u8> {
    let mut remaining = text.as_bytes();
    iter::from_fn(move || {
        let (&first, rest) = remaining.split_first()?;
        remaining = rest;
        if first == b'%'
            && let Some((digits, after_escape)) = rest.split_at_checked(2)
            && let Ok([byte]) = const_hex::decode_to_array(digits)
            && should_decode(byte)
        {
            remaining = after_escape;
            return Some(byte);
        }
        Some(first)
    })
}
