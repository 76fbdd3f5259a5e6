//! Percent-encodes a URL in the two other ways that Twilio's library accepts.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::url::UrlParts;

/// The printable characters that the WHATWG URL Standard escapes in a path.
const PATH_ESCAPES: &[u8] = b"\"<>^`{}";
/// The printable characters that the WHATWG URL Standard escapes in a query.
const QUERY_ESCAPES: &[u8] = b"\"'<>";
/// The punctuation that JavaScript's `encodeURIComponent` does not escape.
const COMPONENT_LITERALS: &[u8] = b"!'()*-._~";

/// Returns `url` as a browser normalizes it, and the same with its query encoded as a form. Omits
/// a result that equals `url` or the other one.
pub(super) fn list_encodings(url: UrlParts<'_>) -> Vec<String> {
    let scheme = url.scheme.to_ascii_lowercase();
    let host = url.host.to_ascii_lowercase();
    let path = escape(url.path, |byte| PATH_ESCAPES.contains(&byte));
    let queries = [escape(url.query, |byte| QUERY_ESCAPES.contains(&byte)), encode_form_query(url)];
    let mut encodings: Vec<_> = queries
        .iter()
        .map(|query| UrlParts { scheme: &scheme, host: &host, path: &path, query, ..url })
        .filter(|encoded| *encoded != url)
        .map(|encoded| encoded.to_segments().concat())
        .collect();
    encodings.dedup();
    encodings
}

/// Encodes the query's parameters in the order of a JavaScript object's keys: integer names
/// ascending, then the others as they first appear, each with all its values.
fn encode_form_query(url: UrlParts<'_>) -> String {
    let mut first_indexes: BTreeMap<Cow<'_, str>, usize> = BTreeMap::new();
    let mut parameters = Vec::new();
    for (index, (name, value)) in url.parse_query().enumerate() {
        let integer = name.parse::<u32>().ok().filter(|integer| format!("{integer}") == name);
        let encoded = format!("{}={}", escape_component(&name), escape_component(&value));
        let first_index = *first_indexes.entry(name).or_insert(index);
        parameters.push(((integer.unwrap_or(u32::MAX), first_index), encoded));
    }
    parameters.sort_by_key(|(order, _)| *order);
    let mut query = String::new();
    for (_, parameter) in parameters {
        query.push(if query.is_empty() { '?' } else { '&' });
        query.push_str(&parameter);
    }
    query
}

fn escape_component(text: &str) -> String {
    escape(text, |byte| !byte.is_ascii_alphanumeric() && !COMPONENT_LITERALS.contains(&byte))
}

/// Percent-encodes the bytes of `text` that are not graphic ASCII, or that `should_escape` accepts.
fn escape(text: &str, should_escape: impl Fn(u8) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for byte in text.bytes() {
        if !byte.is_ascii_graphic() || should_escape(byte) {
            escaped.push_str(&format!("%{byte:02X}"));
        } else {
            escaped.push(byte.into());
        }
    }
    escaped
}
