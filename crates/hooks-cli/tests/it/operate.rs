//! `hooks status`, `why` and `replay` against a real server.

use hooks_test_support::receiver::Receiver;
use hooks_test_support::wait_until;
use hooks_verify::Scheme;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::receiver::{SECRET, get_verified_bodies, start_scripted_receiver};
use crate::server::{TestServer, build_serve_command};
use crate::support::assert_output;

#[track_caller]
fn run_json_subcommand(server: &TestServer, arguments: &str) -> Value {
    let (status, text) = server.run_subcommand(&format!("{arguments} --json"));
    assert_eq!(status, 0, "{text}");
    serde_json::from_str(&text).unwrap()
}

fn wait_for_why_code(server: &TestServer, message: usize, code: &str) {
    let why = format!("why shop order-{message} main");
    wait_until(&format!("`{why}` reports {code}"), || {
        run_json_subcommand(server, &why)[0]["code"] == code
    });
}

#[test]
fn an_outage_is_seen_explained_and_replayed() {
    let directory = tempdir().unwrap();
    let receiver =
        start_scripted_receiver(|_, request_index| if request_index < 2 { 500 } else { 204 });
    let arguments = "--allow-network 127.0.0.1 --retry-schedule none";
    let server = TestServer::start(&mut build_serve_command(directory.path(), arguments));
    server.register(&receiver.url("/in"));
    assert_output(server.run_subcommand("status"), 0, "No endpoint is failing");
    for n in [1, 2] {
        server.publish(n);
        wait_for_why_code(&server, n, "failed");
    }
    assert_output(server.run_subcommand("why shop order-1"), 0, "500");
    wait_until("the endpoint is failing", || {
        server.run_subcommand("status").1.contains(&receiver.url("/in"))
    });
    assert_output(server.run_subcommand("status shop main"), 0, &receiver.url("/in"));
    assert_eq!(run_json_subcommand(&server, "status shop main")["consecutiveFailures"], 2);

    assert_output(server.run_subcommand("replay shop main --message order-1"), 0, "queued");
    wait_for_why_code(&server, 1, "delivered");
    let replay_and_count = |arguments: &str| {
        run_json_subcommand(&server, &format!("replay shop {arguments}"))["data"]["messagesSent"]
            .clone()
    };
    assert_eq!(replay_and_count("main --since 2h --until 1h"), 0);
    assert_eq!(replay_and_count("main --since 1h --type other.type"), 0);
    assert_eq!(replay_and_count("main --since 1h"), 1);
    wait_for_why_code(&server, 2, "delivered");
    assert_eq!(
        get_verified_bodies(&receiver, Scheme::standard())[2..],
        [r#"{"n":1}"#, r#"{"n":2}"#]
    );
    assert_eq!(replay_and_count("main --since 1h --which all"), 2);

    let late = Receiver::start();
    server.call_ok(
        "POST /app/shop/endpoint",
        &json!({"url": late.url("/in"), "uid": "late", "secret": SECRET}),
    );
    assert_eq!(replay_and_count("late --since 1h --which missing"), 2);
    late.wait_for_requests(2);
}

#[test]
fn an_api_error_is_reported() {
    let directory = tempdir().unwrap();
    let mut server =
        TestServer::start(&mut build_serve_command(directory.path(), "--store memory"));
    assert_output(
        server.run_subcommand("why nobody m"),
        2,
        r#"application "nobody" not found (404"#,
    );
    server.token = "hunter2-hunter2-hunter2".into();
    let (status, text) = server.run_subcommand("status");
    assert!(status == 2 && text.contains("401") && !text.contains("hunter2"), "{text}");
}

#[test]
fn the_commands_that_the_demo_suggests_work() {
    let directory = tempdir().unwrap();
    let server = TestServer::start(&mut build_serve_command(directory.path(), "--demo"));
    let banner = server.read_output();
    let commands: Vec<_> =
        banner.lines().filter_map(|line| line.strip_prefix("  hooks ")).collect();
    assert_eq!(commands.len(), 3, "{banner}");
    for command in commands {
        assert_output(server.run_subcommand(command), 0, "");
    }
}

#[test]
fn the_probes_address_serves_readiness_and_metrics_with_no_token_and_nothing_else() {
    let directory = tempdir().unwrap();
    let mut server = TestServer::start(&mut build_serve_command(
        directory.path(),
        "--probes-listen 127.0.0.1:0",
    ));
    server.token = "none".into();
    assert_eq!(server.call("GET /metrics", &Value::Null).0, 401);
    let banner = server.read_output();
    let probes = banner.split_once("/api/v1/ready").unwrap().0.rsplit_once("http://").unwrap().1;
    server.address = probes.into();
    server.call_ok("GET /ready", &Value::Null);
    server.call_ok("GET /metrics", &Value::Null);
    assert_eq!(server.call("GET /app", &Value::Null).0, 404);
}
