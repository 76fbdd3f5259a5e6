//! Custom headers of events and endpoints.

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::InvalidInput;

/// Common servers reject a request whose headers exceed 8 to 16 KiB.
const MAX_HEADERS_BYTES: usize = 8 * 1024;

/// Headers that frame a request or that one of the signature schemes writes.
const RESERVED_NAMES: &[&str] = &[
    "connection",
    "content-digest",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "signature",
    "signature-input",
    "svix-id",
    "svix-signature",
    "svix-timestamp",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "webhook-batch",
    "webhook-delivery",
    "webhook-event",
    "webhook-id",
    "webhook-signature",
    "webhook-timestamp",
];

/// Validated custom request headers, with one value for each name. `Debug` shows only the names.
///
/// ```
/// let mut headers = hooks_core::Headers::default();
/// headers.set("X-Team", "billing")?;
/// assert_eq!(headers.iter().collect::<Vec<_>>(), [("x-team", "billing")]);
/// assert!(headers.set("Content-Length", "0").is_err());
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredHeaders", into = "StoredHeaders")]
pub struct Headers {
    /// Sorted by name, so that equality does not depend on the order of insertion.
    pairs: Vec<(HeaderName, HeaderValue)>,
    /// Replaces `pairs` between the dispatcher and the store; see [`crate::sealed_headers`].
    pub(super) ciphertext: Option<Box<str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredHeaders {
    Pairs(Vec<(String, String)>),
    Sealed(Box<str>),
}

impl Headers {
    /// Sets the header `name` to `value`, replacing any earlier value.
    ///
    /// Fails if `name` is invalid or is one that the dispatcher sets, if `value` is not printable
    /// ASCII, or if the headers would exceed 8 KiB in total.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), InvalidInput> {
        let reject = |problem| create_header_error(name, problem);
        let name = HeaderName::try_from(name)
            .map_err(|_| reject("a name holds only letters, digits and punctuation such as `-`"))?;
        if RESERVED_NAMES.contains(&name.as_str()) {
            return Err(reject(SET_BY_DISPATCHER));
        }
        let mut value = HeaderValue::try_from(value)
            .ok()
            .filter(|value| value.to_str().is_ok())
            .ok_or_else(|| reject("a value holds only printable ASCII, on one line"))?;
        value.set_sensitive(true);

        let others = self.pairs.iter().filter(|(other, _)| *other != name);
        let size_bytes: usize = others.map(|(name, value)| get_encoded_size(name, value)).sum();
        if size_bytes + get_encoded_size(&name, &value) > MAX_HEADERS_BYTES {
            return Err(reject("custom headers may take 8 KiB in all"));
        }
        match self.pairs.binary_search_by(|(other, _)| other.as_str().cmp(name.as_str())) {
            Ok(index) => self.pairs[index].1 = value,
            Err(index) => self.pairs.insert(index, (name, value)),
        }
        Ok(())
    }

    /// Removes the header `name`, if it is set. Case is ignored.
    pub fn remove(&mut self, name: &str) {
        self.pairs.retain(|(other, _)| other != name);
    }

    /// Returns the lower-case names and their values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()))
    }

    /// Returns whether no header is set.
    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Returns the size of the headers in an HTTP/1.1 request.
    pub fn size_bytes(&self) -> usize {
        self.pairs.iter().map(|(name, value)| get_encoded_size(name, value)).sum()
    }

    pub(super) fn from_ciphertext(ciphertext: Box<str>) -> Self {
        Self { pairs: Vec::new(), ciphertext: Some(ciphertext) }
    }

    /// Rejects sealed headers, and any name in `reserved`, which the dispatcher is configured to
    /// set.
    pub(crate) fn check_reserved_names(
        &self,
        reserved: &[&HeaderName],
    ) -> Result<(), InvalidInput> {
        if let Some(ciphertext) = &self.ciphertext {
            let rule = "be names and values, not sealed text";
            return Err(InvalidInput::from_size("headers", rule, ciphertext.len()));
        }
        match self.pairs.iter().find(|(name, _)| reserved.contains(&name)) {
            Some((name, _)) => Err(create_header_error(name.as_str(), SET_BY_DISPATCHER)),
            None => Ok(()),
        }
    }

    pub(crate) fn copy_to(&self, map: &mut HeaderMap) {
        for (name, value) in &self.pairs {
            map.insert(name, value.clone());
        }
    }
}

const SET_BY_DISPATCHER: &str = "the dispatcher sets this header itself; choose another name";

fn create_header_error(name: &str, problem: &'static str) -> InvalidInput {
    InvalidInput::Header { name: name.chars().take(64).collect(), problem }
}

fn get_encoded_size(name: &HeaderName, value: &HeaderValue) -> usize {
    name.as_str().len() + value.len() + ": \r\n".len()
}

impl TryFrom<Vec<(String, String)>> for Headers {
    type Error = InvalidInput;

    fn try_from(pairs: Vec<(String, String)>) -> Result<Self, InvalidInput> {
        let mut headers = Self::default();
        for (name, value) in &pairs {
            headers.set(name, value)?;
        }
        Ok(headers)
    }
}

impl From<Headers> for Vec<(String, String)> {
    fn from(headers: Headers) -> Self {
        headers.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

impl TryFrom<StoredHeaders> for Headers {
    type Error = InvalidInput;

    fn try_from(stored: StoredHeaders) -> Result<Self, InvalidInput> {
        match stored {
            StoredHeaders::Pairs(pairs) => pairs.try_into(),
            StoredHeaders::Sealed(text) => Ok(Self::from_ciphertext(text)),
        }
    }
}

impl From<Headers> for StoredHeaders {
    fn from(headers: Headers) -> Self {
        match headers.ciphertext {
            Some(ciphertext) => Self::Sealed(ciphertext),
            None => Self::Pairs(headers.into()),
        }
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.pairs.iter().map(|(name, _)| name)).finish()
    }
}
