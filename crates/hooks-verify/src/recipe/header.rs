//! The parser of signature headers.

use core::fmt;

use super::{Recipe, Timestamp};
use crate::limits::MAX_SIGNATURES;
use crate::{Error, Field};

/// A signature header, split into its items. No signature in it has been verified.
///
/// ```
/// use hooks_verify::Scheme;
/// use hooks_verify::recipe::SignatureHeader;
///
/// let scheme = Scheme::native();
/// let recipe = scheme.recipe().unwrap();
/// let header = SignatureHeader::parse(recipe, [&b"v1=ab, v0=cd, t=12"[..]])?;
/// assert_eq!(header.to_string(), "t=12,v1=ab");
/// # Ok::<(), hooks_verify::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignatureHeader<'a> {
    recipe: &'a Recipe,
    pub(super) is_present: bool,
    timestamp: Option<&'a [u8]>,
    /// The signature items, each including its prefix.
    signatures: [&'a [u8]; MAX_SIGNATURES],
    count: usize,
}

impl<'a> SignatureHeader<'a> {
    /// Parses all `lines` of the header, skipping items that `recipe` does not define.
    pub fn parse(
        recipe: &'a Recipe,
        lines: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self, Error> {
        let mut header = Self::new_absent(recipe);
        for line in lines {
            header.add_line(line)?;
        }
        header.require_signature()?;
        Ok(header)
    }

    #[inline]
    pub(super) fn new_absent(recipe: &'a Recipe) -> Self {
        Self {
            recipe,
            is_present: false,
            timestamp: None,
            signatures: Default::default(),
            count: 0,
        }
    }

    /// Fails unless a signature has been parsed.
    #[inline]
    pub(super) fn require_signature(&self) -> Result<(), Error> {
        match self.count {
            0 if self.is_present => Err(Error::Malformed(Field::Signature)),
            0 => Err(Error::Missing(Field::Signature)),
            _ => Ok(()),
        }
    }

    /// The timestamp item, as it was written.
    #[inline]
    pub fn timestamp(&self) -> Option<&'a [u8]> {
        self.timestamp
    }

    /// The signatures that follow `prefix`, still encoded.
    #[inline]
    pub fn signatures(&self, prefix: &str) -> impl Iterator<Item = &'a [u8]> {
        self.signatures[..self.count].iter().filter_map(|item| strip_prefix_inline(item, prefix))
    }

    #[inline(always)]
    pub(super) fn add_line(&mut self, mut line: &'a [u8]) -> Result<(), Error> {
        self.is_present = true;
        while let Some(end) = self.recipe.separator.and_then(|byte| memchr::memchr(byte, line)) {
            self.add_item(trim_item(&line[..end]))?;
            line = &line[end + 1..];
        }
        self.add_item(trim_item(line))
    }

    #[inline(always)]
    fn add_item(&mut self, item: &'a [u8]) -> Result<(), Error> {
        if let Some(timestamp) =
            self.timestamp_prefix().and_then(|prefix| strip_prefix_inline(item, prefix))
        {
            // A repeated timestamp must be identical; two different ones are ambiguous.
            if self.timestamp.replace(timestamp).is_some_and(|earlier| earlier != timestamp) {
                return Err(Error::Malformed(Field::Timestamp));
            }
        } else if self.is_signature(item) {
            *self.signatures.get_mut(self.count).ok_or(Error::TooManySignatures)? = item;
            self.count += 1;
        }
        Ok(())
    }

    #[inline]
    fn is_signature(&self, item: &[u8]) -> bool {
        let mut versions = self.recipe.versions.iter();
        versions.any(|version| {
            strip_prefix_inline(item, version.prefix).is_some_and(|rest| !rest.is_empty())
        })
    }

    #[inline]
    fn timestamp_prefix(&self) -> Option<&'static str> {
        match self.recipe.timestamp {
            Some((Timestamp::Item(prefix), _)) => Some(prefix),
            _ => None,
        }
    }
}

/// One line for each signature if the recipe has no separator; anything unprintable is escaped.
impl fmt::Display for SignatureHeader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = char::from(self.recipe.separator.unwrap_or(b'\n'));
        if let Some((prefix, timestamp)) = self.timestamp_prefix().zip(self.timestamp) {
            write!(f, "{prefix}{}{separator}", timestamp.escape_ascii())?;
        }
        for (index, item) in self.signatures[..self.count].iter().enumerate() {
            if index > 0 {
                write!(f, "{separator}")?;
            }
            write!(f, "{}", item.escape_ascii())?;
        }
        Ok(())
    }
}

/// Like `strip_prefix`, but avoids a call to `memcmp`, which costs more than comparing a few bytes.
#[inline]
fn strip_prefix_inline<'a>(item: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = item.split_at_checked(prefix.len())?;
    if start.iter().zip(prefix.bytes()).all(|(a, b)| *a == b) { Some(rest) } else { None }
}

/// Trims white space, and the comma that a proxy inserts when it joins repeated lines.
#[inline]
fn trim_item(item: &[u8]) -> &[u8] {
    let mut item = item.trim_ascii();
    while let [rest @ .., b','] = item {
        item = rest.trim_ascii_end();
    }
    item
}
