//! Payloads and response bodies as displayable text.

use serde::de::IgnoredAny;

const MAX_PREVIEW_BYTES: usize = 64 << 10;
const MAX_INDENT_DEPTH: usize = 16;

/// The start of a body as text, indented if it is JSON.
pub(crate) struct BodyPreview {
    pub(crate) text: String,
    pub(crate) is_truncated: bool,
}

impl BodyPreview {
    pub(crate) fn new(body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(&body[..body.len().min(MAX_PREVIEW_BYTES)]);
        let is_json = serde_json::from_str::<IgnoredAny>(&text).is_ok();
        let text = if is_json { indent_json(&text) } else { text.into_owned() };
        Self { text, is_truncated: body.len() > MAX_PREVIEW_BYTES }
    }
}

/// Changes only whitespace. Parsing and printing would reorder keys and round long numbers.
fn indent_json(json: &str) -> String {
    let mut output = String::new();
    let mut depth = 0;
    let mut in_string = false;
    let mut is_escaped = false;
    // The last character outside a string.
    let mut previous = ' ';
    for character in json.chars() {
        if in_string {
            in_string = is_escaped || character != '"';
            is_escaped = !is_escaped && character == '\\';
        } else if character.is_whitespace() {
            continue;
        } else {
            let follows_opening = matches!(previous, '{' | '[');
            let is_closing = matches!(character, '}' | ']');
            depth = depth + usize::from(follows_opening) - usize::from(is_closing);
            // An empty object or array stays on one line.
            if follows_opening != is_closing || previous == ',' {
                output.push('\n');
                output.push_str(&"  ".repeat(depth.min(MAX_INDENT_DEPTH)));
            } else if previous == ':' {
                output.push(' ');
            }
            in_string = character == '"';
            previous = character;
        }
        output.push(character);
    }
    output
}
