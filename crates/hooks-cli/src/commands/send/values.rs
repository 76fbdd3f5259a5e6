//! Splits a stream into JSON values, byte for byte, in bounded memory.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hooks_dispatch::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The dispatcher's default limit on a payload.
const MAX_VALUE_BYTES: usize = 4 << 20;
/// How much an error message quotes on each side of a syntax error.
const EXCERPT_BYTES: usize = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct JsonValue {
    /// The line number at which the value starts.
    pub(super) line: u64,
    pub(super) json: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum InputLayout {
    /// Values that each start on a new line.
    Sequence,
    /// The items of an array.
    Items,
}

pub(super) struct JsonValueReader<R> {
    reader: R,
    layout: InputLayout,
    /// Unless the input has ended, holds more than [`MAX_VALUE_BYTES`] after `position`.
    buffer: Vec<u8>,
    position: usize,
    has_ended: bool,
    line: u64,
    /// The line on which the last value ended.
    last_line: Option<u64>,
    is_array_closed: bool,
}

impl<R: Read> JsonValueReader<R> {
    pub(super) fn new(reader: R, layout: InputLayout) -> Self {
        Self {
            reader,
            layout,
            buffer: Vec::new(),
            position: 0,
            has_ended: false,
            line: 1,
            last_line: None,
            is_array_closed: false,
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<JsonValue>> {
        let has_more = match self.layout {
            InputLayout::Sequence => self.find_line()?,
            InputLayout::Items => self.find_item()?,
        };
        if !has_more {
            return Ok(None);
        }
        let line = self.line;
        let json = self.read_value().with_context(|| format!("line {line}"))?;
        self.advance(json.len());
        self.last_line = Some(self.line);
        Ok(Some(JsonValue { line, json }))
    }

    /// Skips white space, and returns the next byte without consuming it.
    pub(super) fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.fill_buffer()?;
            match &self.buffer[self.position..] {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => self.advance(1),
                rest if rest.starts_with(BYTE_ORDER_MARK) => self.advance(BYTE_ORDER_MARK.len()),
                rest => return Ok(rest.first().copied()),
            }
        }
    }

    fn find_line(&mut self) -> Result<bool> {
        let has_more = self.peek()?.is_some();
        ensure!(
            !has_more || self.last_line != Some(self.line),
            "line {}: there is more after its JSON value; write one per line, with no comma",
            self.line
        );
        Ok(has_more)
    }

    fn find_item(&mut self) -> Result<bool> {
        if self.is_array_closed {
            return Ok(false);
        }
        let is_first = self.last_line.is_none();
        match self.peek()? {
            Some(b'[') if is_first => self.advance(1),
            Some(b',') if !is_first => {
                let line = self.line;
                self.advance(1);
                ensure!(self.peek()? != Some(b']'), "line {line}: remove the array's last comma");
                return Ok(true);
            }
            Some(b']') => {}
            _ => bail!("line {}: the array needs a comma or a closing bracket here", self.line),
        }
        self.is_array_closed = self.peek()? == Some(b']');
        if self.is_array_closed {
            self.advance(1);
        }
        Ok(!self.is_array_closed)
    }

    fn read_value(&self) -> Result<Bytes> {
        let rest = &self.buffer[self.position..];
        let window = &rest[..rest.len().min(MAX_VALUE_BYTES + 1)];
        let is_truncated = window.len() > MAX_VALUE_BYTES;
        match <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(window)) {
            Ok(value) if value.get().len() <= MAX_VALUE_BYTES => {
                Ok(Bytes::copy_from_slice(value.get().as_bytes()))
            }
            Err(error) if !(error.is_eof() && is_truncated) => {
                Err(self.describe_error(window, &error))
            }
            _ => bail!("the value that starts here is over 4 MiB"),
        }
    }

    fn describe_error(&self, window: &[u8], error: &serde_json::Error) -> anyhow::Error {
        // The parser counts lines and columns from the start of the value.
        let line_offset = error.line().saturating_sub(1);
        let line = window.split(|&byte| byte == b'\n').nth(line_offset).unwrap_or_default();
        let excerpt = &line[error.column().saturating_sub(EXCERPT_BYTES).min(line.len())..];
        let excerpt = String::from_utf8_lossy(&excerpt[..excerpt.len().min(2 * EXCERPT_BYTES)]);
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        let location = match line_offset as u64 {
            0 => format!("near `{}`", excerpt.trim()),
            offset => format!("near `{}` on line {}", excerpt.trim(), self.line + offset),
        };
        let is_not_text = line.contains(&0) || str::from_utf8(line).is_err();
        if is_not_text || cause == "invalid unicode code point" {
            anyhow!("it is not UTF-8 text: save the file as UTF-8")
        } else if error.is_eof() {
            anyhow!("it is not JSON: the value is never closed")
        } else {
            anyhow!("it is not JSON: {cause}, {location}")
        }
    }

    /// Consumes `length` bytes and counts their lines. LF, CRLF and a lone CR each end a line.
    fn advance(&mut self, length: usize) {
        for index in self.position..self.position + length {
            let is_lone_cr =
                self.buffer[index] == b'\r' && self.buffer.get(index + 1) != Some(&b'\n');
            self.line += u64::from(self.buffer[index] == b'\n' || is_lone_cr);
        }
        self.position += length;
    }

    fn fill_buffer(&mut self) -> Result<()> {
        if self.has_ended || self.buffer.len() - self.position > MAX_VALUE_BYTES {
            return Ok(());
        }
        self.buffer.drain(..std::mem::take(&mut self.position));
        let requested_bytes = MAX_VALUE_BYTES + 1;
        let read_bytes =
            self.reader.by_ref().take(requested_bytes as u64).read_to_end(&mut self.buffer)?;
        self.has_ended = read_bytes < requested_bytes;
        Ok(())
    }
}
