//! `hooks status`, `why` and `replay`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::server::{TestServer, build_serve_command};
use crate::support::{assert_output, build_hooks_command, run_command};

/// Runs a command against a stub server that returns `responses` in order. Returns the command's
/// result and the request lines.
fn run_against_stub(responses: Vec<(u16, Value)>, arguments: &str) -> ((i32, String), Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("--server http://{}/ --token t", listener.local_addr().unwrap());
    let (request_sender, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for ((status, body), socket) in responses.into_iter().zip(listener.incoming()) {
            let socket = socket.unwrap();
            let mut lines = BufReader::new(&socket).lines().map_while(Result::ok);
            request_sender.send(lines.next().unwrap()).unwrap();
            let body = body.to_string();
            let head = "connection: close\r\ncontent-length";
            write!(&socket, "HTTP/1.1 {status} \r\n{head}: {}\r\n\r\n{body}", body.len()).unwrap();
            lines.for_each(drop);
        }
    });
    (
        run_command(&mut build_hooks_command(&format!("{arguments} {server}")), ""),
        requests.try_iter().collect(),
    )
}

#[test]
fn control_characters_are_escaped_in_tables_json_and_errors() {
    let text = "é\u{1b}[2J\u{9b}\u{202e}\u{7f}\nep_2\tdelivered";
    let why =
        json!({"msgId": "m", "endpointId": "e", "url": "u", "code": "c", "explanation": text});
    let escaped = "é\\u{1b}[2J\\u{9b}\\u{202e}\\u{7f}\\nep_2\\tdelivered";

    let (table, requests) = run_against_stub(vec![(200, why.clone())], "why a/b ../m? e");
    assert_output(table, 0, escaped);
    assert_eq!(requests, ["GET /api/v1/app/a%2Fb/msg/%2E%2E%2Fm%3F/endpoint/e/why HTTP/1.1"]);

    let ((_, printed), _) = run_against_stub(vec![(200, why.clone())], "why a m e --json");
    assert!(printed.chars().all(|c| matches!(c, ' '..='~' | '\n')), "{printed:?}");
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), json!([why]));

    let error_body = json!({"code": "c", "detail": text});
    assert_output(run_against_stub(vec![(404, error_body)], "status").0, 2, escaped);
    assert_output(
        run_against_stub(vec![(200, json!("hello"))], "status").0,
        2,
        "not as a hooks API does",
    );
}

#[test]
fn why_reads_every_page() {
    let page = |id: &str, done: bool| {
        let why = json!({"msgId": "m", "endpointId": id, "url": "", "code": "", "explanation": ""});
        (200, json!({"data": [why], "iterator": id, "prevIterator": null, "done": done}))
    };
    let ((_, table), requests) =
        run_against_stub(vec![page("ep1", false), page("ep2", true)], "why a m");
    assert!(table.contains("ep1") && table.contains("ep2"), "{table}");
    assert_eq!(requests[1], "GET /api/v1/app/a/msg/m/why?iterator=ep1 HTTP/1.1");
}

#[test]
fn a_replay_is_followed_and_exits_1_if_it_stops_early() {
    let task = |status: &str| {
        let data = json!({"appId": "a", "endpointId": "e", "progress": 0.5, "examined": 9,
            "messagesSent": 7, "skipped": 0});
        let task = json!({"id": "t", "status": status, "task": "endpoint.recover", "data": data,
            "updatedAt": "2030-01-01T00:00:00Z"});
        (200, task)
    };
    let (result, _) =
        run_against_stub(vec![task("running"), task("failed")], "replay a e --since 2h");
    assert_output(result, 1, "stopped early  9         7");
    let (result, _) = run_against_stub(vec![task("running")], "replay a e --since 2h --no-wait");
    assert_output(result, 0, "running");
}

#[test]
fn invalid_usage_is_rejected() {
    let directory = tempdir().unwrap();
    let server = TestServer::start(&mut build_serve_command(directory.path(), ""));
    assert_output(server.run_subcommand("replay shop main"), 2, "--message");
    assert_output(
        server.run_subcommand("replay shop main --message m --until 1h"),
        2,
        "cannot be used with",
    );
    assert_output(
        server.run_subcommand("replay shop main --since 01/02/2030"),
        2,
        "an age such as 2h",
    );
    assert_output(server.run_subcommand("status shop"), 2, "<ENDPOINT>");

    // The token in this directory is for the default address only.
    let mut elsewhere = build_hooks_command(&format!("status --server http://{}", server.address));
    assert_output(run_command(elsewhere.current_dir(&directory), ""), 2, "set HOOKS_TOKEN");
}
