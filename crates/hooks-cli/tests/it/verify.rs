//! `hooks verify`.

use std::process::Command;

use crate::support::{build_hooks_command, create_temp_file, run_command};

const HEADER: &str = "Webhook-Signature: t=1700000000,v1=7fd3f63e358a5b466ad16eb9b92640b6639a1d1111041bfc08779d1bacd106f2";

fn build_verify_command(arguments: &str) -> Command {
    let mut command = build_hooks_command(&format!("verify {arguments}"));
    command.args(["--header", HEADER]);
    command
}

#[test]
fn a_valid_request_exits_0_and_a_rejected_one_1_with_the_cause() {
    let check = |arguments, body| {
        run_command(&mut build_verify_command(&format!("--secret whsec_example {arguments}")), body)
    };
    assert_eq!(check("--now 1700000000", "{}"), (0, "valid\n".into()));
    assert_eq!(check("--now 1700003600 --tolerance 1h", "{}").0, 0);
    for (arguments, body, cause) in [
        ("--now 1700000000", "{}\n", "a newline was added"),
        ("--now 1700000006 --tolerance 5s", "{}", "6 s behind"),
        ("--scheme github", "{}", "`native`"),
    ] {
        let (status, text) = check(arguments, body);
        assert_eq!((status, text.contains(cause)), (1, true), "{text}");
    }
}

#[test]
fn invalid_usage_exits_2_and_prints_no_secret() {
    for (arguments, advice) in [
        ("", "HOOKS_SECRET"),
        ("--secret whsec_", "is empty"),
        ("--scheme standard --secret hunter2!", "not base64"),
        ("--scheme strip --secret hunter2", "stripe"),
        ("--secret hunter2 --header hunter2", "header 1 is not"),
        ("--secret hunter2 --tolerance soon", "--tolerance"),
        ("--secret hunter2 --key-id k", "rfc9421"),
        ("--secret-file absent", "cannot read absent"),
        ("--scheme square --secret hunter2 -H x-square-hmacsha256-signature:AAAA", "--url"),
    ] {
        let (status, text) = run_command(&mut build_verify_command(arguments), "{}");
        assert_eq!(
            (status, text.contains(advice), text.contains("hunter2")),
            (2, true, false),
            "{text}"
        );
    }
}

#[test]
fn the_secret_comes_from_the_environment_unless_one_is_given() {
    let status = |arguments| {
        run_command(build_verify_command(arguments).env("HOOKS_SECRET", "whsec_example"), "{}").0
    };
    assert_eq!(status("--now 1700000000"), 0);
    assert_eq!(status("--now 1700000000 --secret other"), 1);
}

#[test]
fn a_secret_file_works_however_it_was_saved_or_says_why_not() {
    let check = |content: &[u8]| {
        let file = create_temp_file(content);
        run_command(
            build_verify_command("--now 1700000000").arg("--secret-file").arg(file.path()),
            "{}",
        )
    };
    for content in ["whsec_example", "\u{feff}\r\nwhsec_example \r\n\r\n", "whsec_example\r"] {
        assert_eq!(check(content.as_bytes()).0, 0, "{content:?}");
    }
    for (content, advice) in [
        (&b"\xff\xfew\0h\0"[..], "UTF-8"),
        (b"w\0h\0", "UTF-8"),
        (b"\n\n", "no secret"),
        (b"# live\nwhsec_example", "2 lines"),
    ] {
        let (status, text) = check(content);
        assert_eq!((status, text.contains(advice)), (2, true), "{text}");
    }
}
