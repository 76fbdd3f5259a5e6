//! Reads and writes headers, independently of any HTTP framework.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use crate::{Error, Field, SetupError, SignError};

/// A request's headers.
///
/// Implemented for slices, arrays, vectors and maps of name-value pairs, and for
/// `http::HeaderMap`. Any other framework's headers can be collected into a `Vec` of pairs.
pub trait Headers {
    /// Yields the name and value of every header line, in order of arrival for each name.
    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])>;
}

/// Headers that a [`Signer`](crate::Signer) can add to.
pub trait HeadersMut: Headers {
    /// Sets the header `name` to `value`, replacing any existing lines.
    fn set(&mut self, name: &Name, value: String) -> Result<(), SignError>;
}

/// A valid, lower-case header name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    text: Cow<'static, str>,
    /// Parsed once, to keep parsing out of signing.
    #[cfg(feature = "http")]
    prepared: http::HeaderName,
}

impl Name {
    /// `name` must be valid and in lower case.
    #[cfg(feature = "rfc9421")]
    pub(crate) const fn from_static(name: &'static str) -> Self {
        Self {
            text: Cow::Borrowed(name),
            #[cfg(feature = "http")]
            prepared: http::HeaderName::from_static(name),
        }
    }

    pub(crate) fn parse(name: &str) -> Result<Self, SetupError> {
        let invalid =
            || SetupError::invalid_setting("header name", name, "letters, digits and hyphens");
        let is_token =
            |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        if !(1..=256).contains(&name.len()) || !name.bytes().all(is_token) {
            return Err(invalid());
        }
        Ok(Self {
            text: name.to_ascii_lowercase().into(),
            #[cfg(feature = "http")]
            prepared: name.parse().map_err(|_| invalid())?,
        })
    }

    #[inline]
    pub(crate) fn matches(&self, other: &[u8]) -> bool {
        self.text.len() == other.len() && is_same_name(self.text.as_bytes(), other)
    }

    /// The name as text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Tries an exact comparison first: it is faster, and most frameworks lower-case names.
fn is_same_name(expected: &[u8], actual: &[u8]) -> bool {
    expected == actual || expected.eq_ignore_ascii_case(actual)
}

/// A header that may be repeated only with an identical value.
#[derive(Default)]
pub(crate) struct SingleValueHeader<'a> {
    value: Option<&'a [u8]>,
    is_ambiguous: bool,
}

impl<'a> SingleValueHeader<'a> {
    #[inline]
    pub(crate) fn add(&mut self, value: &'a [u8]) {
        let value = value.trim_ascii();
        self.is_ambiguous |= self.value.replace(value).is_some_and(|earlier| earlier != value);
    }

    #[inline]
    pub(crate) fn is_absent(&self) -> bool {
        self.value.is_none()
    }

    /// Returns `other` if this header is absent.
    #[inline]
    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_absent() { other } else { self }
    }

    #[inline]
    pub(crate) fn get(&self, field: Field) -> Result<&'a [u8], Error> {
        match self.value {
            _ if self.is_ambiguous => Err(Error::Malformed(field)),
            None | Some([]) => Err(Error::Missing(field)),
            Some(value) => Ok(value),
        }
    }
}

/// Yields the value of each line called `name`, ignoring case.
pub(crate) fn find_values<'a>(
    headers: &'a (impl Headers + ?Sized),
    name: &str,
) -> impl Iterator<Item = &'a [u8]> {
    let has_name = |key: &[u8]| key.eq_ignore_ascii_case(name.as_bytes());
    headers.lines().filter(move |(key, _)| has_name(key)).map(|(_, value)| value)
}

/// Returns the value of the header `name`, unless it is absent, empty or ambiguous.
pub(crate) fn find_single_value<'a>(
    headers: &'a (impl Headers + ?Sized),
    name: &str,
) -> Option<&'a [u8]> {
    let mut header = SingleValueHeader::default();
    for value in find_values(headers, name) {
        header.add(value);
    }
    header.get(Field::Id).ok()
}

pub(crate) fn contains(headers: &(impl Headers + ?Sized), name: &str) -> bool {
    find_values(headers, name).next().is_some()
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Headers for [(K, V)] {
    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().map(|(key, value)| (key.as_ref(), value.as_ref()))
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>, const N: usize> Headers for [(K, V); N] {
    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().map(|(key, value)| (key.as_ref(), value.as_ref()))
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Headers for Vec<(K, V)> {
    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().map(|(key, value)| (key.as_ref(), value.as_ref()))
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Headers for BTreeMap<K, V> {
    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().map(|(key, value)| (key.as_ref(), value.as_ref()))
    }
}

#[cfg(feature = "std")]
impl<K: AsRef<[u8]>, V: AsRef<[u8]>, S> Headers for std::collections::HashMap<K, V, S> {
    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().map(|(key, value)| (key.as_ref(), value.as_ref()))
    }
}

impl HeadersMut for Vec<(String, String)> {
    fn set(&mut self, name: &Name, value: String) -> Result<(), SignError> {
        self.retain(|(key, _)| !key.eq_ignore_ascii_case(name.as_str()));
        self.push((name.as_str().into(), value));
        Ok(())
    }
}

#[cfg(feature = "http")]
impl Headers for http::HeaderMap {
    #[inline]
    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().map(|(name, value)| (name.as_ref(), value.as_bytes()))
    }
}

#[cfg(feature = "http")]
impl HeadersMut for http::HeaderMap {
    fn set(&mut self, name: &Name, value: String) -> Result<(), SignError> {
        let to_error = || SignError::Header(name.as_str().into());
        let value = http::HeaderValue::try_from(value).map_err(|_| to_error())?;
        self.try_insert(&name.prepared, value).map(drop).map_err(|_| to_error())
    }
}
