//! Splits JSON objects and arrays into their raw parts.
//!
//! Stripe's scheme is in the default build, which has no JSON dependency, and a delivery key must
//! not depend on which features are enabled. Only verified bodies are read, and nothing is decoded
//! or validated: equal output means equal bytes in the body.

use alloc::vec::Vec;

/// One member of an object. `name` has no quotes; `value` is raw JSON.
pub(super) struct Member<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: &'a [u8],
}

/// The members of a non-empty object, or `None` for any other input.
pub(super) fn split_object(json: &[u8]) -> Option<Vec<Member<'_>>> {
    let content = json.trim_ascii().strip_prefix(b"{")?.strip_suffix(b"}")?;
    split_top_level(content, b',')?.into_iter().map(split_member).collect()
}

/// The elements of a non-empty array, or `None` for any other input.
pub(super) fn split_array(json: &[u8]) -> Option<Vec<&[u8]>> {
    let content = json.trim_ascii().strip_prefix(b"[")?.strip_suffix(b"]")?;
    split_top_level(content, b',')
}

/// The raw value of the member `name` of an object, unless it is absent or repeated.
pub(super) fn find_value<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let members = split_object(json)?;
    let mut matching = members.iter().filter(|member| member.name == name.as_bytes());
    match (matching.next(), matching.next()) {
        (Some(member), None) => Some(member.value),
        _ => None,
    }
}

/// The still escaped content of the member `name` of an object, if it is a non-empty string.
pub(super) fn find_string<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    strip_quotes(find_value(json, name)?).filter(|content| !content.is_empty())
}

fn split_member(member: &[u8]) -> Option<Member<'_>> {
    let [name, value] = split_top_level(member, b':')?[..] else { return None };
    Some(Member { name: strip_quotes(name)?, value })
}

fn strip_quotes(string: &[u8]) -> Option<&[u8]> {
    string.strip_prefix(b"\"")?.strip_suffix(b"\"")
}

/// Splits at each `separator` outside strings and brackets, and trims the parts. Returns `None` if
/// a part is empty, or a string or bracket is not closed.
fn split_top_level(text: &[u8], separator: u8) -> Option<Vec<&[u8]>> {
    let mut parts = Vec::new();
    let mut part_start = 0;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = text.iter().enumerate();
    while let Some((index, &byte)) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => _ = bytes.next(),
            _ if is_in_string => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            _ if byte == separator && depth == 0 => {
                parts.push(text[part_start..index].trim_ascii());
                part_start = index + 1;
            }
            _ => {}
        }
    }
    parts.push(text[part_start..].trim_ascii());
    if is_in_string || depth > 0 || parts.iter().any(|part| part.is_empty()) {
        return None;
    }
    Some(parts)
}
