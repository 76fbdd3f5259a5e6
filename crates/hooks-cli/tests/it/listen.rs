//! `hooks listen`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use hooks_test_support::server_process::ChildGuard;

use crate::support::{build_hooks_command, run_command};

struct ListenProcess {
    child: ChildGuard,
    address: String,
}

impl ListenProcess {
    fn start(arguments: &str) -> Self {
        let mut command = build_hooks_command(&format!("listen --port 0 {arguments}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { child: ChildGuard(child), address: line.trim().replace("listening on http://", "") }
    }

    /// Sends a POST request, and returns the status line of the response.
    fn post(&self, headers: &str, body: &[u8]) -> String {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let length = body.len();
        let head =
            format!("POST /in?token=hunter2 HTTP/1.1\ncontent-length: {length}\n{headers}\n");
        socket.write_all(&[head.replace('\n', "\r\n").as_bytes(), body].concat()).unwrap();
        BufReader::new(socket).lines().next().unwrap().unwrap()
    }

    fn stop(mut self) -> String {
        self.child.0.kill().unwrap();
        let mut printed = String::new();
        self.child.0.stdout.as_mut().unwrap().read_to_string(&mut printed).unwrap();
        printed
    }
}

#[test]
fn requests_are_verified_and_printed_as_plain_text() {
    let listener = ListenProcess::start("--secret s --status 202");
    assert!(listener.address.starts_with("127.0.0.1:"));
    let body = b"caf\xc3\xa9 \x1b[2J\xff\nvalid: forged";
    let (_, headers) = run_command(
        &mut build_hooks_command("sign --secret s --id dlv_1 -H authorization:hunter2"),
        body,
    );
    assert_eq!(listener.post(&headers, body), "HTTP/1.1 202 Accepted");
    assert_eq!(listener.post(&headers, &[body, &b"\n"[..]].concat()), "HTTP/1.1 401 Unauthorized");

    let printed = listener.stop();
    for expected in [
        "valid: POST /in\n",
        "  webhook-delivery: dlv_1\n",
        "  café \\u{1b}[2J\\xff\n  valid: forged\n",
        "refused: no signature matches\n  a newline was added",
    ] {
        assert!(printed.contains(expected), "{printed}");
    }
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[test]
fn a_port_in_use_is_reported() {
    let listener = ListenProcess::start("--secret s");
    let (_, port) = listener.address.split_once(':').unwrap();
    let (status, text) =
        run_command(&mut build_hooks_command(&format!("listen --secret s --port {port}")), "");
    assert_eq!((status, text.contains("cannot listen on")), (2, true), "{text}");
}
