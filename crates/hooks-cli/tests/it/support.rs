//! Running the `hooks` binary.

use std::io::{Seek, Write};
use std::process::Command;

use tempfile::NamedTempFile;

/// Builds a `hooks` command without the caller's `HOOKS_*` variables. `arguments` is split at
/// whitespace.
pub(crate) fn build_hooks_command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hooks"));
    command.args(arguments.split_whitespace());
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("HOOKS_") {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn create_temp_file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file.rewind().unwrap();
    file
}

/// Runs `command` with `body` as its input. Returns the exit status, and standard output followed
/// by standard error.
pub(crate) fn run_command(command: &mut Command, body: impl AsRef<[u8]>) -> (i32, String) {
    let output = command.stdin(create_temp_file(body).into_file()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[track_caller]
pub(crate) fn assert_output((status, text): (i32, String), expected: i32, expected_text: &str) {
    assert!(status == expected && text.contains(expected_text), "exit {status}: {text}");
}
