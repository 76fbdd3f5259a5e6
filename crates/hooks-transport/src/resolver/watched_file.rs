//! A value that is parsed from a file, and parsed again when the file changes.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Above the size of the block lists that are distributed as hosts files.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub(super) struct WatchedFile<T> {
    path: PathBuf,
    parse: fn(&str) -> T,
    snapshot: Mutex<FileSnapshot<T>>,
}

struct FileSnapshot<T> {
    value: Arc<T>,
    /// The content is compared, because a modification time can be coarse or fixed.
    content_hash: u64,
    read_at: Instant,
    is_unreadable: bool,
}

impl<T> WatchedFile<T> {
    /// A file that is missing, or has never been readable, is parsed as an empty one.
    pub(super) fn new(path: PathBuf, parse: fn(&str) -> T) -> Self {
        let content = read_file(&path).inspect_err(|error| log_read_error(&path, error));
        let text = content.as_deref().unwrap_or_default();
        let snapshot = FileSnapshot {
            value: Arc::new(parse(text)),
            content_hash: hash_text(text),
            read_at: Instant::now(),
            is_unreadable: content.is_err(),
        };
        Self { path, parse, snapshot: Mutex::new(snapshot) }
    }

    /// Returns the current value, or the last one if the file cannot be read, as when the process
    /// is out of file descriptors.
    pub(super) fn get_current(&self) -> Arc<T> {
        let mut snapshot = self.snapshot.lock().unwrap_or_else(PoisonError::into_inner);
        if snapshot.read_at.elapsed() >= REFRESH_INTERVAL {
            let content = read_file(&self.path);
            match &content {
                Ok(text) if hash_text(text) != snapshot.content_hash => {
                    snapshot.value = Arc::new((self.parse)(text));
                    snapshot.content_hash = hash_text(text);
                }
                Err(error) if !snapshot.is_unreadable => log_read_error(&self.path, error),
                _ => {}
            }
            snapshot.is_unreadable = content.is_err();
            snapshot.read_at = Instant::now();
        }
        snapshot.value.clone()
    }
}

/// Drops a byte-order mark, and replaces bytes that are not UTF-8.
fn read_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Ok(file) => file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        Err(error) => return Err(error),
    };
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

fn hash_text(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

fn log_read_error(path: &Path, error: &io::Error) {
    tracing::warn!(path = %path.display(), %error, "cannot read a file of the resolver");
}
