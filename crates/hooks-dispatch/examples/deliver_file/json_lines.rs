//! Reading a JSON Lines file in bounded memory.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use hooks_dispatch::Bytes;
use serde::de::IgnoredAny;

/// The dispatcher's default limit on a payload.
const MAX_LINE_BYTES: usize = 4 << 20;
const MAX_CHUNK_LINES: usize = 4096;
const MAX_CHUNK_BYTES: usize = 16 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// One JSON value, exactly as it was written.
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) json: Bytes,
}

pub(crate) struct JsonLines<R> {
    reader: BufReader<R>,
    number: u64,
}

impl<R: Read> JsonLines<R> {
    pub(crate) fn new(file: R) -> Self {
        Self { reader: BufReader::new(file), number: 0 }
    }

    /// Reads to the end, and fails at the first invalid line.
    pub(crate) fn check_lines(mut self) -> Result<()> {
        while self.read_line()?.is_some() {}
        Ok(())
    }

    /// Reads up to [`MAX_CHUNK_LINES`] lines, or fewer if they reach [`MAX_CHUNK_BYTES`].
    pub(crate) fn read_chunk(&mut self) -> Result<Option<Vec<Line>>> {
        let mut lines = Vec::new();
        let mut total_bytes = 0;
        while lines.len() < MAX_CHUNK_LINES
            && total_bytes < MAX_CHUNK_BYTES
            && let Some(line) = self.read_line()?
        {
            total_bytes += line.json.len();
            lines.push(line);
        }
        Ok(if lines.is_empty() { None } else { Some(lines) })
    }

    /// Reads the next line that is not blank.
    fn read_line(&mut self) -> Result<Option<Line>> {
        let max_raw_bytes = BYTE_ORDER_MARK.len() + MAX_LINE_BYTES + "\r\n".len();
        loop {
            let mut raw = Vec::new();
            if self.reader.by_ref().take(max_raw_bytes as u64).read_until(b'\n', &mut raw)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let number = self.number;
            if let Some(json) = parse_line(&raw).with_context(|| format!("line {number}"))? {
                return Ok(Some(Line { number, json: Bytes::copy_from_slice(json) }));
            }
        }
    }
}

/// Validates `raw`, and strips its byte-order mark and line ending. Returns `None` if it is blank.
fn parse_line(raw: &[u8]) -> Result<Option<&[u8]>> {
    let line = raw.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(raw);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    ensure!(line.len() <= MAX_LINE_BYTES, "it is longer than 4 MiB");
    let Ok(text) = str::from_utf8(line) else { bail!("it is not UTF-8: save the file as UTF-8") };
    if text.trim().is_empty() {
        return Ok(None);
    }
    if let Err(error) = serde_json::from_str::<IgnoredAny>(text) {
        bail!(
            "it is not JSON at column {}: write one whole value a line, ending in LF or CRLF",
            error.column()
        );
    }
    Ok(Some(line))
}
