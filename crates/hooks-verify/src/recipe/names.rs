//! Finds a recipe's headers in a request.

use super::{Recipe, SignatureHeader, Timestamp};
use crate::headers::{Name, SingleValueHeader};
use crate::{Error, Headers, SetupError};

/// The headers that a recipe uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HeaderNames {
    pub(crate) signature: Name,
    pub(crate) timestamp: Option<Name>,
    pub(crate) id: Option<Name>,
}

impl HeaderNames {
    pub(super) fn from_recipe(recipe: &Recipe) -> Result<Self, SetupError> {
        let timestamp = match recipe.timestamp {
            Some((Timestamp::Header(name), _)) => Some(Name::parse(name)?),
            _ => None,
        };
        let id = recipe.id_header.map(Name::parse).transpose()?;
        Ok(Self { signature: Name::parse(recipe.signature_header)?, timestamp, id })
    }

    /// Scans `headers` once: adds to `signatures`, and returns the timestamp and id headers.
    #[inline(always)]
    pub(super) fn scan<'a>(
        &self,
        headers: &'a (impl Headers + ?Sized),
        signatures: &mut SignatureHeader<'a>,
    ) -> Result<(SingleValueHeader<'a>, SingleValueHeader<'a>), Error> {
        let mut timestamp = SingleValueHeader::default();
        let mut id = SingleValueHeader::default();
        for (name, value) in headers.lines() {
            if self.signature.matches(name) {
                signatures.add_line(value)?;
            } else if self.timestamp.as_ref().is_some_and(|expected| expected.matches(name)) {
                timestamp.add(value);
            } else if self.id.as_ref().is_some_and(|expected| expected.matches(name)) {
                id.add(value);
            }
        }
        Ok((timestamp, id))
    }
}
