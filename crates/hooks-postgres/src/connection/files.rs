//! Reading of the files that libpq's parameters name, and their default paths.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Far above the largest bundle of root certificates. It stops a path such as `/dev/zero`.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Returns libpq's default path of a user's file: `unix_path` in the home directory, or on Windows
/// `windows_name` in `%APPDATA%\postgresql`.
pub(super) fn get_default_path(unix_path: &str, windows_name: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        return Some(Path::new(&env::var_os("APPDATA")?).join("postgresql").join(windows_name));
    }
    Some(env::home_dir()?.join(unix_path))
}

/// Reads a file, without its byte-order mark.
pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE_BYTES} bytes")));
    }
    if bytes.starts_with(b"\xef\xbb\xbf") {
        bytes.drain(..3);
    }
    Ok(bytes)
}

/// Reads a file that contains a secret. As in libpq, other users must have no access to it. A file
/// that root owns may be readable by its group, which is how Kubernetes and Debian share keys.
pub(super) fn read_private_file(path: &Path) -> io::Result<Vec<u8>> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;

        let metadata = path.metadata()?;
        let forbidden_bits = if metadata.uid() == 0 { 0o037 } else { 0o077 };
        if metadata.is_file() && metadata.mode() & forbidden_bits != 0 {
            let mode = metadata.mode() & 0o777;
            let message =
                format!("its mode {mode:o} gives other users access; run `chmod 600` on it");
            return Err(io::Error::other(message));
        }
    }
    read_file(path)
}
