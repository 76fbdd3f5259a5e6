//! Reads files and standard input with a size limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_FILE_BYTES: usize = 1 << 20;

/// Reads all of `input`, and fails if it exceeds `max_bytes`.
pub(super) fn read_bounded(input: impl Read, max_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "it exceeds {} MiB", max_bytes >> 20);
    Ok(bytes)
}

/// Reads the file at `path`, and fails if it exceeds [`MAX_FILE_BYTES`].
pub(super) fn read_file(path: &Path) -> Result<Vec<u8>> {
    let read = || read_bounded(File::open(path)?, MAX_FILE_BYTES);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the non-blank lines of the text file at `path`, trimmed.
pub(super) fn read_lines(path: &Path) -> Result<Vec<String>> {
    // UTF-16 without a byte-order mark is valid UTF-8, with a NUL after each letter.
    let text = String::from_utf8(read_file(path)?).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| {
        format!("cannot read {}: it is not UTF-8 text: save it as UTF-8", path.display())
    })?;
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).map(String::from).collect())
}
