//! A `hooks serve` process with an API client.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use hooks_test_support::server_process::ServerProcess;
use hooks_test_support::wait_until;
use serde_json::{Value, json};

use crate::receiver::SECRET;
use crate::support::{build_hooks_command, run_command};

pub(crate) const TOKEN: &str = "a-token-for-these-tests";

/// Builds a `hooks serve` command on a free port, with `directory` as its working and temporary
/// directory.
pub(crate) fn build_serve_command(directory: &Path, arguments: &str) -> Command {
    let mut command = build_hooks_command(&format!("serve {arguments}"));
    command.current_dir(directory).env("TMPDIR", directory).env("HOOKS_LISTEN", "127.0.0.1:0");
    command
}

pub(crate) struct TestServer {
    pub(crate) process: ServerProcess,
    /// The address and the token that API calls use. A test may replace either.
    pub(crate) address: String,
    pub(crate) token: String,
}

impl TestServer {
    /// Starts `command`. The token is read from the file that the banner names, or is [`TOKEN`].
    pub(crate) fn start(command: &mut Command) -> Self {
        let process = ServerProcess::start(command).unwrap();
        let banner = process.read_output();
        let token = match banner.split_once("$(cat '").and_then(|(_, rest)| rest.split_once("')")) {
            Some((path, _)) => fs::read_to_string(path).unwrap().trim().into(),
            None => TOKEN.into(),
        };
        Self { address: process.address.to_string(), token, process }
    }

    /// Returns the banner and the log so far.
    pub(crate) fn read_output(&self) -> String {
        self.process.read_output()
    }

    /// Sends SIGTERM, and waits until the server logs that it is stopping.
    pub(crate) fn terminate(&self) {
        self.process.child.send_signal("TERM").unwrap();
        wait_until("the server is stopping", || self.read_output().contains("stopping"));
    }

    /// Waits for an exit with status 0, and returns the output.
    pub(crate) fn wait_for_success(self) -> String {
        self.process.wait_for_exit().unwrap()
    }

    pub(crate) fn stop(self) -> String {
        self.terminate();
        self.wait_for_success()
    }

    /// Calls `route`, a method and a path under `/api/v1`. A response body that is not JSON is
    /// returned as a string.
    pub(crate) fn call(&self, route: &str, body: &Value) -> (u16, Value) {
        let route = route.replacen(' ', " /api/v1", 1);
        let token = &self.token;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let request = format!(
            "{route} HTTP/1.0\r\nauthorization: Bearer {token}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        socket.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
    }

    #[track_caller]
    pub(crate) fn call_ok(&self, route: &str, body: &Value) -> Value {
        let (status, response) = self.call(route, body);
        assert!(status < 300, "{route}: {status} {response}");
        response
    }

    /// Creates the application `shop`, with the endpoint `main` at `url`.
    pub(crate) fn register(&self, url: &str) {
        self.call_ok("POST /app", &json!({"name": "Shop", "uid": "shop"}));
        self.call_ok(
            "POST /app/shop/endpoint",
            &json!({"url": url, "uid": "main", "secret": SECRET}),
        );
    }

    /// Publishes `{"n":<n>}` with the `eventId` `order-<n>`.
    pub(crate) fn publish(&self, n: usize) {
        let id = format!("order-{n}");
        let message = json!({"eventType": "order.paid", "eventId": id, "payload": {"n": n}});
        self.call_ok("POST /app/shop/msg", &message);
    }

    /// Runs a client subcommand against this server.
    pub(crate) fn run_subcommand(&self, arguments: &str) -> (i32, String) {
        let mut command = build_hooks_command(arguments);
        command.env("HOOKS_SERVER", format!("http://{}", self.address));
        run_command(command.env("HOOKS_TOKEN", &self.token), "")
    }
}
