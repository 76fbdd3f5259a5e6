//! Validation and parsing of caller-supplied text.
//!
//! `hooks.event_problem` in `sql/postgres` repeats the rules and messages that apply to events.

use std::str::FromStr;

use crate::model::invalid::describe_text;
use crate::{InvalidInput, Timestamp};

const KEY_RULE: &str = "be 1 to 512 bytes with no control characters";
const MAX_KEY_BYTES: usize = 512;

/// Returns the approximate memory that `texts` take, each in a `String`.
pub(crate) fn count_text_bytes<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| size_of::<String>() + text.len()).sum()
}

fn is_plain_text(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len()) && !text.contains(char::is_control)
}

/// Checks a caller-chosen id, which every store must be able to index.
pub(crate) fn check_key(field: &'static str, key: &str) -> Result<(), InvalidInput> {
    if !is_plain_text(key, MAX_KEY_BYTES) {
        return Err(InvalidInput::from_text(field, KEY_RULE, key));
    }
    Ok(())
}

/// Like [`check_key`], but the error does not quote `key`, which could be a secret.
pub(crate) fn check_idempotency_key(key: &str) -> Result<(), InvalidInput> {
    if !is_plain_text(key, MAX_KEY_BYTES) {
        return Err(InvalidInput::from_size("idempotency key", KEY_RULE, key.len()));
    }
    Ok(())
}

/// A path segment of the HTTP API takes an id or a uid, so `uid` must not parse as an `Id`.
pub(crate) fn check_uid<Id: FromStr>(uid: Option<&str>) -> Result<(), InvalidInput> {
    let Some(uid) = uid else { return Ok(()) };
    check_key("uid", uid)?;
    if uid.parse::<Id>().is_ok() {
        return Err(InvalidInput::from_text("uid", "not have the form of a generated id", uid));
    }
    Ok(())
}

/// An event type is sent in a header, and `*` is reserved for filters.
pub(crate) fn check_event_type(event_type: &str) -> Result<(), InvalidInput> {
    let is_valid = (1..=256).contains(&event_type.len())
        && event_type.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'*');
    if !is_valid {
        let rule = "be 1 to 256 ASCII characters with no space or `*`";
        return Err(InvalidInput::from_text("event type", rule, event_type));
    }
    Ok(())
}

pub(crate) fn check_content_type(content_type: &str) -> Result<(), InvalidInput> {
    let is_printable = content_type.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if !is_printable || content_type.len() > 256 || !content_type.contains('/') {
        let rule = "be a media type such as text/plain";
        return Err(InvalidInput::from_text("content type", rule, content_type));
    }
    Ok(())
}

pub(crate) fn check_topic(topic: &str) -> Result<(), InvalidInput> {
    if !is_plain_text(topic, 2048) {
        let rule = "be 1 to 2048 bytes with no control characters";
        return Err(InvalidInput::from_text("topic", rule, topic));
    }
    Ok(())
}

/// Parses an RFC 3339 timestamp.
impl FromStr for Timestamp {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        match text.parse::<jiff::Timestamp>() {
            Ok(time) => Ok(Self::from_micros(time.as_microsecond())),
            Err(_) => Err(InvalidInput::Time { actual: describe_text(text) }),
        }
    }
}
