//! The input file, which is read twice: once to validate it, and once to send it. An invalid file
//! can therefore be corrected and sent again without duplicates.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::values::{InputLayout, JsonValueReader};

/// An input file that has been validated as JSON.
pub(super) struct InputFile {
    file: File,
    layout: InputLayout,
    pub(super) event_count: u64,
}

impl InputFile {
    /// Validates all of `path`, or of standard input if `path` is `None` or `-`. `split` says
    /// whether a single array is sent item by item, if the user chose.
    pub(super) fn open_and_validate(path: Option<&Path>, split: Option<bool>) -> Result<Self> {
        let path = path.filter(|path| *path != "-");
        let file = match path {
            Some(path) => {
                open_seekable(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => spool_standard_input().context("cannot read standard input")?,
        };
        let extension = path.and_then(Path::extension).unwrap_or_default();
        let is_json_lines =
            ["jsonl", "ndjson"].iter().any(|name| extension.eq_ignore_ascii_case(name));
        let mut input = Self { file, layout: InputLayout::Items, event_count: 0 };
        let may_split = split != Some(false) && input.read_values()?.peek()? == Some(b'[');
        if may_split && input.count_events()? {
            ensure!(
                split.is_some() || !is_json_lines,
                "this JSON Lines file is a single array: add --each to send its items, or --whole"
            );
        } else {
            ensure!(split != Some(true), "--each is for input that is a single array");
            input.layout = InputLayout::Sequence;
            input.count_events()?;
        }
        Ok(input)
    }

    /// Whether the events are the items of an array.
    pub(super) fn is_split(&self) -> bool {
        self.layout == InputLayout::Items
    }

    /// Returns a reader that starts at the first event.
    pub(super) fn read_values(&self) -> Result<JsonValueReader<&File>> {
        (&self.file).rewind()?;
        Ok(JsonValueReader::new(&self.file, self.layout))
    }

    /// Sets `event_count`, and returns whether the events span the whole input.
    fn count_events(&mut self) -> Result<bool> {
        let mut values = self.read_values()?;
        let mut event_count = 0;
        while values.next()?.is_some() {
            event_count += 1;
        }
        let is_at_end = values.peek()?.is_none();
        self.event_count = event_count;
        Ok(is_at_end)
    }
}

fn open_seekable(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { spool_to_file(file) }
}

fn spool_standard_input() -> io::Result<File> {
    if io::stdin().is_terminal() {
        eprintln!("reading events from standard input");
    }
    spool_to_file(io::stdin())
}

/// Copies `pipe` to an unnamed temporary file, since a pipe can be read only once.
fn spool_to_file(mut pipe: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut file)?;
    Ok(file)
}
