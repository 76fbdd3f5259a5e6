//! `hooks send`.

use std::fs;
use std::net::UdpSocket;
use std::process::Command;

use hooks_test_support::receiver::Receiver;
use hooks_verify::Scheme;
use tempfile::tempdir;
use tokio::net::TcpSocket;

use crate::receiver::{SECRET, get_verified_bodies, start_scripted_receiver};
use crate::support::{assert_output, build_hooks_command, run_command};

fn build_send_command(url: &str, arguments: &str) -> Command {
    let mut command = build_hooks_command(&format!("send {url} {arguments}"));
    command.env("HOOKS_SECRET", SECRET);
    command
}

#[test]
fn each_layout_gives_its_values_byte_for_byte() {
    let unusual_json = r#"{"b":1, "a":1.0,"n":18446744073709551616,"z":"\u0000é"}"#;
    for (input, arguments, expected) in [
        (format!("{unusual_json}\n2\n"), "", vec![unusual_json, "2"]),
        (format!("\u{feff}{unusual_json}\r\n\r\n  \r\n\"x\""), "-", vec![unusual_json, "\"x\""]),
        ("{}\r[]\r".into(), "", vec!["{}", "[]"]),
        ("{\n  \"a\": 1\n}\n{\n}\n".into(), "", vec!["{\n  \"a\": 1\n}", "{\n}"]),
        (format!("[\n  {unusual_json},\n  [1, 2] , 3\n]\n"), "", vec![unusual_json, "[1, 2]", "3"]),
        ("[1, 2]\n".into(), "--whole", vec!["[1, 2]"]),
        ("[1]\n[2]\n".into(), "", vec!["[1]", "[2]"]),
        ("[ ]".into(), "", vec![]),
        (String::new(), "", vec![]),
    ] {
        let receiver = Receiver::start();
        let result = run_command(
            &mut build_send_command(&receiver.url("/in"), &format!("--ordered {arguments}")),
            input,
        );
        assert_output(result, 0, &format!("delivered {0} of {0} event", expected.len()));
        assert_eq!(get_verified_bodies(&receiver, Scheme::native()), expected);
    }
}

#[test]
fn a_json_lines_file_that_is_one_array_needs_a_choice() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    fs::write(directory.path().join("a.jsonl"), "[1, 2]\n").unwrap();
    let check = |arguments| {
        run_command(build_send_command(&receiver.url("/in"), arguments).current_dir(&directory), "")
    };
    assert_output(check("a.jsonl"), 2, "add --each");
    assert_output(check("a.jsonl --each --dry-run"), 0, "would send 2 events");
    let mut command = build_send_command(
        &receiver.url("/in"),
        "a.jsonl --whole --scheme standard --type a.b -H x-shop:7",
    );
    assert_output(run_command(command.current_dir(&directory), ""), 0, "delivered 1 of 1 event\n");
    assert_eq!(get_verified_bodies(&receiver, Scheme::standard()), ["[1, 2]"]);
    assert_eq!(receiver.get_requests()[0].headers["x-shop"], "7");
}

#[test]
fn an_invalid_line_is_reported_and_nothing_is_sent() {
    let receiver = Receiver::start();
    let long = format!("1\n\"{}\"", "x".repeat(4 << 20));
    for (input, expected_text) in [
        (&b"{}\r\n\r\n{\"a\":oops}\r\n{}"[..], "line 3: it is not JSON"),
        (b"{}\n{\"a\":1\n{}\n", "line 2: it is not JSON: expected `,` or `}`, near `{}` on line 3"),
        (b"{}\n{\"a\":", "line 2: it is not JSON: the value is never closed"),
        (b"{},\n{}", "line 1: there is more after"),
        (b"[1,\n2,\n]", "line 2: remove the array's last comma"),
        (b"{\"a\": NaN}", "line 1: it is not JSON: expected value, near `{\"a\": NaN}`"),
        (b"[1\n2]", "line 2: the array needs a comma"),
        (b"{}\n\"caf\xe9\"", "line 2: it is not UTF-8"),
        (b"\xff\xfe{\0}\0", "line 1: it is not UTF-8"),
        (long.as_bytes(), "line 2: the value that starts here is over 4 MiB"),
    ] {
        assert_output(
            run_command(&mut build_send_command(&receiver.url("/in"), ""), input),
            2,
            expected_text,
        );
    }
    assert_output(
        run_command(&mut build_send_command(&receiver.url("/in"), "--dry-run"), "1\n2"),
        0,
        "would send 2 events",
    );
    assert!(receiver.get_requests().is_empty());
}

#[test]
fn input_larger_than_the_buffer_and_a_chunk_arrives_whole() {
    let receiver = Receiver::start();
    let mut values: Vec<_> = (0..40).map(|n| format!("\"{n}{}\"", "é".repeat(30_000))).collect();
    values.insert(20, format!("\"{}\"", "x".repeat((4 << 20) - 2)));
    let result = run_command(
        &mut build_send_command(&receiver.url("/in"), "--ordered --timeout 1m"),
        values.join("\n"),
    );
    assert_output(result, 0, "delivered 41 of 41");
    assert!(receiver.get_requests().iter().map(|request| &request.body).eq(&values));
}

#[test]
fn failures_are_retried_named_and_saved() {
    let directory = tempdir().unwrap();
    let receiver = start_scripted_receiver(|body, request_index| match body {
        b"2" => 400,
        b"3" => 503,
        _ if request_index == 0 => 500,
        _ => 200,
    });
    let mut command = build_send_command(
        &receiver.url("/in"),
        "--ordered --retry-schedule 1ms,1ms --failed rest",
    );
    let (status, text) = run_command(command.current_dir(&directory), "1\n2\n\n3\n4\n");
    let expected = "delivered 2 of 4 events, 2 failed\n\
                    line 2: 400 Bad Request, at attempt 1\n\
                    line 4: 503 Service Unavailable, at attempt 3\n";
    assert_eq!((status, &*text), (1, expected));
    assert_eq!(
        get_verified_bodies(&receiver, Scheme::native()),
        ["1", "1", "2", "3", "3", "3", "4"]
    );

    assert_output(run_command(&mut command, "5"), 2, "cannot create rest");
    assert_eq!(fs::read_to_string(directory.path().join("rest")).unwrap(), "2\n3\n");
}

#[test]
fn send_aborts_on_an_unreachable_url() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://me:hunter2@{}/", closed.local_addr().unwrap());
    let (status, text) =
        run_command(&mut build_send_command(&url, "--retry-schedule none"), "{}\n".repeat(100));
    assert!(text.contains("line 33: nothing was sent from here on") && !text.contains("hunter2"));
    assert_output((status, text), 1, "delivered 0 of 100 events, 32 failed, 68 not sent");
}

#[test]
#[cfg(unix)]
fn an_interrupted_run_saves_what_it_has_not_delivered() {
    use hooks_test_support::server_process::ChildGuard;

    use crate::support::create_temp_file;

    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    receiver.set_paused(true);
    let input = "{}\n".repeat(40);
    let mut command = build_send_command(&receiver.url("/in"), "--failed rest --timeout 1h");
    command.current_dir(&directory).stdin(create_temp_file(&input).into_file());
    let piped = std::process::Stdio::piped;
    let mut child = ChildGuard(command.stdout(piped()).stderr(piped()).spawn().unwrap());
    receiver.wait_for_requests(1);
    child.send_signal("INT").unwrap();
    let stdout = std::io::read_to_string(child.0.stdout.take().unwrap()).unwrap();
    let result = (child.0.wait().unwrap().code().unwrap(), stdout);
    assert_output(result, 1, "0 of 40 events, 32 interrupted, 8 not sent");
    assert_eq!(fs::read_to_string(directory.path().join("rest")).unwrap(), input);
}

#[test]
fn two_secrets_both_sign_and_a_private_key_signs_for_its_public_key() {
    let receiver = Receiver::start();
    let send_and_get_headers = |arguments: &str| {
        assert_output(
            run_command(&mut build_send_command(&receiver.url("/in"), arguments), "{}"),
            0,
            "delivered 1",
        );
        receiver.get_requests().pop().unwrap().headers
    };
    let check = |scheme: &str, key: &str, headers: &http::HeaderMap| {
        let mut verify = build_hooks_command(&format!("verify --scheme {scheme} --secret {key}"));
        for (name, value) in headers {
            verify.arg("-H").arg(format!("{name}: {}", value.to_str().unwrap()));
        }
        assert_output(run_command(verify.args(["--url", &receiver.url("/in")]), "{}"), 0, "valid");
    };
    let headers = send_and_get_headers(&format!(
        "--secret whsec_a-newer-secret-of-some-length --secret {SECRET}"
    ));
    check("native", "whsec_a-newer-secret-of-some-length", &headers);
    check("native", SECRET, &headers);
    check("rfc9421", SECRET, &send_and_get_headers("--scheme rfc9421"));

    for scheme in ["standard", "rfc9421"] {
        let (_, keys) = run_command(
            &mut build_hooks_command(&format!("keygen --scheme {scheme} --asymmetric")),
            "",
        );
        let (private, public) = keys.trim().split_once('\n').unwrap();
        check(
            scheme,
            public,
            &send_and_get_headers(&format!("--scheme {scheme} --asymmetric --secret {private}")),
        );
    }
}

#[test]
fn a_resolver_outage_is_named_and_ends_the_command() {
    let unresponsive_server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let name_server = unresponsive_server.local_addr().unwrap();
    let arguments = format!("--name-server {name_server} --timeout 1s --retry-schedule none");
    let result = run_command(&mut build_send_command("http://shop.hooks.test/", &arguments), "{}");
    assert_output(result, 1, "the DNS resolver is unavailable");
}

#[test]
fn https_only_rejects_an_http_url() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", closed.local_addr().unwrap());
    let (status, text) = run_command(&mut build_send_command(&url, "--https-only"), "{}");
    assert!(status != 0 && text.contains("starts with https://"), "{text}");
}

#[test]
fn a_denied_address_is_rejected() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", closed.local_addr().unwrap());
    let (status, text) =
        run_command(&mut build_send_command(&url, "--deny-network 127.0.0.1"), "{}");
    assert!(status != 0 && text.contains("the sender blocks it"), "{text}");
}
