//! `--retention`, which is a setting of the store.
#![cfg(unix)]

use tempfile::tempdir;

use crate::server::{TestServer, build_serve_command};
use crate::support::{assert_output, run_command};

#[test]
fn the_retention_changes_only_when_given_and_is_printed() {
    let directory = tempdir().unwrap();
    for (arguments, expected) in [
        ("", "30d"),
        ("--retention forever", "forever"),
        ("", "forever"),
        ("--retention 90d", "90d"),
        ("--retention 90m", "1h 30m"),
        ("", "1h 30m"),
    ] {
        let output =
            TestServer::start(&mut build_serve_command(directory.path(), arguments)).stop();
        let printed = output.lines().find_map(|line| line.trim().strip_prefix("retention "));
        assert_eq!(printed.map(str::trim), Some(expected), "{output}");
    }
}

#[test]
fn zero_is_rejected_and_the_error_names_forever() {
    let directory = tempdir().unwrap();
    for retention in ["0", "0s", "0d", "never"] {
        let mut command =
            build_serve_command(directory.path(), &format!("--retention {retention}"));
        assert_output(run_command(&mut command, ""), 2, "`forever`");
    }
}
