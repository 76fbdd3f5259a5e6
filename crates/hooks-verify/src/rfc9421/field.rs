//! Reading and writing structured header fields.

use alloc::string::String;
use alloc::vec::Vec;

use sfv::{Dictionary, ListEntry, ListSerializer, Parser};

use crate::{Error, Field, Headers, headers};

/// The size limit for one header, which bounds the work that an unauthenticated request can cause.
const MAX_HEADER_BYTES: usize = 16 << 10;

/// The lines of one header.
pub(super) struct HeaderLines<'a> {
    pub(super) lines: Vec<&'a [u8]>,
    field: Field,
}

impl<'a> HeaderLines<'a> {
    pub(super) fn read(
        headers: &'a (impl Headers + ?Sized),
        name: &str,
        field: Field,
    ) -> Result<Self, Error> {
        match headers::find_values(headers, name).map(|line| line.len() + ", ".len()).sum() {
            0 => Err(Error::Missing(field)),
            1..=MAX_HEADER_BYTES => Ok(Self {
                lines: headers::find_values(headers, name).map(<[u8]>::trim_ascii).collect(),
                field,
            }),
            _ => Err(Error::Malformed(field)),
        }
    }

    pub(super) fn join_text(&self) -> Result<String, Error> {
        String::from_utf8(self.lines.join(&b", "[..])).map_err(|_| Error::Malformed(self.field))
    }

    pub(super) fn parse_dictionary(&self) -> Result<Dictionary, Error> {
        Parser::new(&self.join_text()?).parse().map_err(|_| Error::Malformed(self.field))
    }
}

pub(super) fn serialize(member: &ListEntry) -> String {
    let mut list = ListSerializer::new();
    list.member(member);
    list.finish().unwrap_or_default()
}

pub(super) fn as_byte_sequence(member: &ListEntry) -> Option<&[u8]> {
    match member {
        ListEntry::Item(item) => item.bare_item.as_byte_sequence(),
        ListEntry::InnerList(_) => None,
    }
}
