//! Terminal output that is safe for untrusted text.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;

/// Escapes `bytes` so that they cannot move the cursor, change colours or reorder a line. Line
/// feeds and tabs are kept.
pub(crate) fn escape_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' | '\t' | '"' | '\'' | '\\' => text.push(character),
                _ => text.extend(character.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Like [`escape_bytes`], but also escapes line feeds and tabs.
pub(crate) fn escape_line(text: &str) -> String {
    escape_bytes(text.as_bytes()).replace('\n', "\\n").replace('\t', "\\t")
}

/// Writes `text` to standard output. A closed pipe, as after `| head`, is not an error.
pub(crate) fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints `rows` in aligned columns.
pub(crate) fn print_table<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(table, "{}", row.map(|cell| escape_line(&cell)).join("\t"))?;
    }
    Ok(print(table.into_inner()?)?)
}

/// Prints `value` as ASCII-only JSON, since a JSON string may contain terminal control characters.
pub(crate) fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    let mut json = Vec::new();
    for unit in serde_json::to_string_pretty(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => json.push(byte),
            _ => write!(json, "\\u{unit:04x}")?,
        }
    }
    json.push(b'\n');
    Ok(print(json)?)
}

/// Creates a progress bar on standard error, which is drawn only if that is a terminal.
pub(crate) fn create_progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {elapsed} {msg}");
    let bar = ProgressBar::new(length).with_style(style.expect("the template is well formed"));
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}
