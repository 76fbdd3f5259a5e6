//! The bytes that a recipe signs.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use super::Part;
use super::url::SignedUrl;
use crate::key::SignableContent;
use crate::url::UrlParts;

/// The form in which [`Part::Body`] is signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BodyFormat {
    /// The bytes themselves.
    Raw,
    /// Each distinct field of a form, sorted, as its decoded name and then its value.
    #[cfg(feature = "form")]
    SortedForm {
        /// A URL with this query parameter holds the body's SHA-256 there instead, in hex.
        hash_parameter: &'static str,
    },
}

impl BodyFormat {
    /// Returns the bytes to sign for `body`, or `None` if `url` has a hash that does not match it.
    #[inline]
    #[cfg_attr(not(feature = "form"), expect(unused_variables))]
    pub(super) fn apply<'a>(self, body: &'a [u8], url: &UrlParts<'_>) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Raw => Some(Cow::Borrowed(body)),
            #[cfg(feature = "form")]
            Self::SortedForm { hash_parameter } => {
                use sha2::{Digest, Sha256};

                let Some((_, hash)) = url.parse_query().find(|(name, _)| name == hash_parameter)
                else {
                    return Some(join_fields(parse_form(body)).into());
                };
                let hash: [u8; 32] = const_hex::decode_to_array(&*hash).ok()?;
                if Sha256::digest(body) == hash { Some(Cow::default()) } else { None }
            }
        }
    }

    /// Returns other bytes than `applied`, the result of [`Self::apply`], that the sender may have
    /// signed for `body`.
    #[cfg_attr(not(feature = "form"), expect(unused_variables))]
    pub(super) fn apply_alternative(self, body: &[u8], applied: &[u8]) -> Option<Vec<u8>> {
        // Java and JavaScript sort by UTF-16 code unit. The two orders can differ only for a
        // character above U+FFFF, whose first byte is at least 0xF0.
        #[cfg(feature = "form")]
        if self != Self::Raw && applied.iter().any(|byte| *byte >= 0xf0) {
            let compare = |a: &str, b: &str| a.encode_utf16().cmp(b.encode_utf16());
            let mut fields = Vec::from_iter(parse_form(body));
            fields.sort_by(|a, b| compare(&a.0, &b.0).then_with(|| compare(&a.1, &b.1)));
            let alternative = join_fields(fields);
            return if alternative == applied { None } else { Some(alternative) };
        }
        None
    }
}

/// A form field's decoded name and value.
#[cfg(feature = "form")]
type FormField<'a> = (Cow<'a, str>, Cow<'a, str>);

/// Returns the distinct fields of `body`, sorted by code point.
#[cfg(feature = "form")]
fn parse_form(body: &[u8]) -> alloc::collections::BTreeSet<FormField<'_>> {
    // `collect` would first buffer every repeated field.
    let mut fields = alloc::collections::BTreeSet::new();
    fields.extend(form_urlencoded::parse(body));
    fields
}

#[cfg(feature = "form")]
fn join_fields<'a>(fields: impl IntoIterator<Item = FormField<'a>>) -> Vec<u8> {
    let parts = fields.into_iter().flat_map(|(name, value)| [name, value]);
    parts.collect::<alloc::string::String>().into_bytes()
}

/// The value of each [`Part`] except the body, for one request.
#[derive(Clone, Copy)]
pub(super) struct SignedValues<'a> {
    pub(super) id: &'a [u8],
    pub(super) timestamp: &'a [u8],
    pub(super) endpoint_id: &'a str,
    pub(super) method: &'a str,
    /// `None` unless the recipe signs the URL.
    pub(super) url: Option<&'a SignedUrl<'a>>,
}

pub(super) struct SignedContent<'a> {
    pub(super) parts: &'a [Part],
    pub(super) values: &'a SignedValues<'a>,
    pub(super) body: &'a [u8],
}

impl SignableContent for SignedContent<'_> {
    #[inline]
    fn write_to(&self, mut sink: impl FnMut(&[u8])) {
        let SignedValues { id, timestamp, endpoint_id, method, url } = self.values;
        for part in self.parts {
            match part {
                Part::Text(text) => sink(text.as_bytes()),
                Part::Body => sink(self.body),
                Part::Timestamp => sink(timestamp),
                Part::Id => sink(id),
                Part::EndpointId => sink(endpoint_id.as_bytes()),
                Part::Method => sink(method.as_bytes()),
                Part::Url => {
                    if let Some(url) = url {
                        url.write_to(&mut sink);
                    }
                }
            }
        }
    }
}
