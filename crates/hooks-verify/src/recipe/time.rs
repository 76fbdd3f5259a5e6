//! Timestamps as text.

use alloc::string::String;
use core::fmt::Write;

use super::Recipe;
use crate::{Error, Field};

/// The text format of a timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeFormat {
    /// Unix seconds.
    Seconds,
    /// Unix milliseconds.
    Milliseconds,
    /// An RFC 3339 date and time.
    #[cfg(feature = "rfc3339")]
    Rfc3339,
}

impl TimeFormat {
    /// Parses `text` into Unix seconds.
    #[inline]
    pub(super) fn parse(self, text: &[u8]) -> Result<i64, Error> {
        let seconds = match self {
            Self::Seconds => parse_decimal(text),
            Self::Milliseconds => parse_decimal(text).map(|millis| millis / 1000),
            #[cfg(feature = "rfc3339")]
            Self::Rfc3339 => {
                let parser = jiff::fmt::temporal::DateTimeParser::new();
                parser.parse_timestamp(text).ok().map(jiff::Timestamp::as_second)
            }
        };
        seconds.ok_or(Error::Malformed(Field::Timestamp))
    }

    pub(super) fn append(self, seconds: i64, output: &mut String) -> Option<()> {
        output.reserve_exact("1700000000".len());
        match self {
            Self::Seconds => write!(output, "{seconds}"),
            Self::Milliseconds => write!(output, "{}", seconds.checked_mul(1000)?),
            #[cfg(feature = "rfc3339")]
            Self::Rfc3339 => write!(output, "{}", jiff::Timestamp::from_second(seconds).ok()?),
        }
        .ok()
    }
}

/// Reads the timestamp from `body`, if that is where `recipe` locates it.
#[inline]
#[cfg_attr(not(feature = "json"), expect(unused_variables))]
pub(super) fn read_from_body(recipe: &Recipe, body: &[u8]) -> Result<Option<i64>, Error> {
    #[cfg(feature = "json")]
    if let Some((super::Timestamp::JsonField(name), format)) = recipe.timestamp {
        type Object<'a> = alloc::collections::BTreeMap<String, &'a serde_json::value::RawValue>;
        let object: Object<'_> = serde_json::from_slice(body).unwrap_or_default();
        let value = object.get(name).ok_or(Error::Missing(Field::Timestamp))?;
        return format.parse(value.get().trim_matches('"').as_bytes()).map(Some);
    }
    Ok(None)
}

/// Parses digits with no sign or leading zero. If a recipe signs the body and the timestamp with no
/// separator, either would let an attacker move a byte from one to the other.
#[inline]
fn parse_decimal(text: &[u8]) -> Option<i64> {
    // Eighteen digits cannot overflow.
    if matches!(text, [] | [b'0', _, ..]) || text.len() > 18 {
        return None;
    }
    text.iter().try_fold(0, |number, byte| {
        byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0'))
    })
}
