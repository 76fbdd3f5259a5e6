//! `hooks serve`: its files, signals, settings and demo.

#![cfg(unix)]

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hooks_dispatch::MasterKey;
use hooks_test_support::receiver::Receiver;
use hooks_test_support::wait_until;
use hooks_verify::Scheme;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::receiver::{SECRET, get_verified_bodies, start_scripted_receiver};
use crate::server::{TOKEN, TestServer, build_serve_command};
use crate::support::{assert_output, run_command};

const ALLOW_LOOPBACK: &str = "--allow-network 127.0.0.1";

#[test]
fn by_default_private_files_are_created_and_reused() {
    let directory = tempdir().unwrap();
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap().trim().to_owned();
    let server = TestServer::start(&mut build_serve_command(directory.path(), ""));
    for name in ["hooks.db", "hooks.db.token", "hooks.db.key"] {
        let mode = fs::metadata(directory.path().join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
    server.call_ok("POST /app", &json!({"name": "Shop", "uid": "shop"}));
    let receiver = Receiver::start();
    assert_eq!(server.call("POST /app/shop/endpoint", &json!({"url": receiver.url("/in")})).0, 422);
    let token = read("hooks.db.token");
    let key = read("hooks.db.key");
    let mut output = server.stop();

    let server = TestServer::start(&mut build_serve_command(
        directory.path(),
        &format!("{ALLOW_LOOPBACK} --log-level trace"),
    ));
    assert_eq!(server.token, token);
    server
        .call_ok("POST /app/shop/endpoint", &json!({"url": receiver.url("/in"), "secret": SECRET}));
    server.publish(1);
    receiver.wait_for_requests(1);
    assert_eq!(get_verified_bodies(&receiver, Scheme::standard()), [r#"{"n":1}"#]);
    output += &server.stop();
    assert!([&token, &key, SECRET].iter().all(|secret| !output.contains(secret)), "{output}");
}

#[test]
fn a_lost_key_is_not_replaced_and_an_old_key_allows_rotation() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let server = TestServer::start(&mut build_serve_command(directory.path(), ALLOW_LOOPBACK));
    server.register(&receiver.url("/in"));
    server.stop();
    fs::rename(directory.path().join("hooks.db.key"), directory.path().join("old.key")).unwrap();
    assert_output(
        run_command(&mut build_serve_command(directory.path(), ""), ""),
        2,
        "restore hooks.db.key",
    );
    assert!(!directory.path().join("hooks.db.key").exists());

    let key = format!("\u{feff}{}\r\n", MasterKey::generate().expose());
    fs::write(directory.path().join("new.key"), key).unwrap();
    let new = format!("{ALLOW_LOOPBACK} --master-key-file new.key");
    assert_output(
        run_command(&mut build_serve_command(directory.path(), &new), ""),
        2,
        "--old-master-key-file",
    );
    let both = format!("{new} --old-master-key-file old.key");
    TestServer::start(&mut build_serve_command(directory.path(), &both)).stop();

    let server = TestServer::start(&mut build_serve_command(directory.path(), &new));
    assert_eq!(server.call_ok("GET /app/shop/endpoint/main/secret", &Value::Null)["key"], SECRET);
}

#[test]
fn sigterm_lets_a_delivery_finish_and_saves_it() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let start = || {
        TestServer::start(&mut build_serve_command(
            directory.path(),
            &format!("{ALLOW_LOOPBACK} --timeout 1m"),
        ))
    };
    let mut server = start();
    server.register(&receiver.url("/in"));
    server.call_ok("PATCH /app/shop/endpoint/main", &json!({"ordered": true}));
    receiver.set_paused(true);
    server.publish(1);
    receiver.wait_for_requests(1);

    server.terminate();
    wait_until("the listener is closed", || TcpStream::connect(&server.address).is_err());
    server.process.check_running().unwrap();
    receiver.set_paused(false);
    server.wait_for_success();

    // The endpoint is ordered, so a repeat of the first would come before the second.
    let server = start();
    server.publish(2);
    receiver.wait_for_requests(2);
    assert_eq!(get_verified_bodies(&receiver, Scheme::standard()), [r#"{"n":1}"#, r#"{"n":2}"#]);
}

#[test]
fn a_second_signal_does_not_wait() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let arguments = format!("{ALLOW_LOOPBACK} --store memory --timeout 1h --drain 1h");
    let server = TestServer::start(&mut build_serve_command(directory.path(), &arguments));
    server.register(&receiver.url("/in"));
    receiver.set_paused(true);
    server.publish(1);
    receiver.wait_for_requests(1);
    server.terminate();
    server.process.child.send_signal("INT").unwrap();
    assert!(server.wait_for_success().contains("stopped at once"));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0, "the token's file is left");
}

#[test]
fn variables_set_the_schedule_the_headers_and_the_log() {
    let directory = tempdir().unwrap();
    let receiver = start_scripted_receiver(|_, _| 404);
    let server = TestServer::start(build_serve_command(directory.path(), "").envs([
        ("HOOKS_STORE", "memory"),
        ("HOOKS_TOKEN", TOKEN),
        ("HOOKS_ALLOW_NETWORK", "::1, 127.0.0.1/32"),
        ("HOOKS_RETRY_SCHEDULE", "10ms, 20ms"),
        ("HOOKS_SVIX_HEADERS", "1"),
        ("HOOKS_USER_AGENT", "shop/1"),
        ("HOOKS_LOG_LEVEL", "debug"),
        ("HOOKS_LOG_FORMAT", "json"),
    ]));
    server.register(&receiver.url("/in"));
    server.publish(1);
    let find_entry = || {
        let output = server.read_output();
        let line = output.lines().find(|line| line.contains("delivery dead-lettered"))?;
        serde_json::from_str::<Value>(line).ok()
    };
    wait_until("the dead letter is logged", || find_entry().is_some());
    let entry = find_entry().unwrap();
    assert_eq!(entry["level"], "WARN");
    assert!(server.read_output().contains(r#""level":"DEBUG""#), "{}", server.read_output());
    let requests = receiver.get_requests();
    assert_eq!(requests.len(), 3);
    assert_eq!(requests[0].headers["svix-signature"], requests[0].headers["webhook-signature"]);
    assert_eq!(requests[0].headers["user-agent"], "shop/1");
}

#[test]
fn deliveries_go_through_the_proxy() {
    use std::io::{BufRead, BufReader};

    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments =
        format!("{ALLOW_LOOPBACK} --store memory --proxy http://{}", proxy.local_addr().unwrap());
    let server = TestServer::start(&mut build_serve_command(directory.path(), &arguments));
    server.register(&receiver.url("/in"));
    server.publish(1);
    proxy.set_nonblocking(true).unwrap();
    let mut connection = None;
    wait_until("the proxy has a connection", || {
        connection = proxy.accept().ok();
        connection.is_some()
    });
    let (tunnel, _) = connection.unwrap();
    tunnel.set_nonblocking(false).unwrap();
    let line = BufReader::new(tunnel).lines().next().unwrap().unwrap();
    assert!(line.starts_with("CONNECT 127.0.0.1:"), "{line}");
    assert!(receiver.get_requests().is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn the_server_raises_its_file_limit() {
    let script = "ulimit -Sn 128 && exec \"$0\" serve --store memory --listen 127.0.0.1:0";
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("HOOKS_TOKEN", TOKEN).args(["-c", script, env!("CARGO_BIN_EXE_hooks")]);
    let server = TestServer::start(&mut shell);
    let limits =
        fs::read_to_string(format!("/proc/{}/limits", server.process.child.0.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert!(line.split_whitespace().next().unwrap().parse::<u64>().unwrap() > 128, "{line}");
}

#[test]
fn the_demo_delivers_to_its_own_receivers_and_to_no_other_local_port() {
    let directory = tempdir().unwrap();
    let outsider = Receiver::start();
    let server = TestServer::start(&mut build_serve_command(directory.path(), "--demo"));
    for outcome in ["2xx", "5xx", "no_answer"] {
        let is_nonzero_counter =
            |line: &str| line.contains(&format!("\"{outcome}\"")) && !line.ends_with(" 0");
        wait_until("the outcome is counted", || {
            let metrics = server.call_ok("GET /metrics", &Value::Null);
            metrics.as_str().is_some_and(|text| text.lines().any(is_nonzero_counter))
        });
    }
    let healthy = server.call_ok("GET /app/acme/endpoint/healthy", &Value::Null);
    server.call_ok("POST /app/acme/endpoint", &json!({"url": healthy["url"]}));
    assert_eq!(server.call("POST /app/acme/endpoint", &json!({"url": outsider.url("/in")})).0, 422);
    server.stop();
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn the_demo_prints_a_link_to_a_portal_that_it_serves() {
    let directory = tempdir().unwrap();
    let options = "--demo --portal-frame-origin https://app.example";
    let mut server = TestServer::start(&mut build_serve_command(directory.path(), options));
    let output = server.read_output();
    let link = format!("{}/portal/enter#token=", server.address);
    server.token = output.split_once(&link).unwrap().1.lines().next().unwrap().into();
    server.call_ok("GET /app/acme/endpoint/healthy", &Value::Null);

    let mut socket = TcpStream::connect(&server.address).unwrap();
    socket.write_all(b"GET /portal/enter HTTP/1.0\r\n\r\n").unwrap();
    let page = io::read_to_string(socket).unwrap();
    assert!(page.contains("frame-ancestors https://app.example") && page.contains("Opening"));
}

#[test]
fn the_demo_commands_work_without_hooks_on_the_path() {
    let directory = tempdir().unwrap();
    let server = TestServer::start(
        build_serve_command(directory.path(), "--demo").env("PATH", "/usr/bin:/bin"),
    );
    let output = server.read_output();
    let is_step = |line: &&str| line.starts_with("  export ") || line.starts_with("  hooks ");
    let script = output.lines().filter(is_step).collect::<Vec<_>>().join("\n");

    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", &script]).env_clear().env("PATH", "/usr/bin:/bin");
    assert_output(run_command(&mut shell, ""), 0, "finished");
}

#[test]
fn invalid_settings_are_rejected_without_being_printed() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("empty.pem"), "").unwrap();
    for (arguments, expected_text) in [
        ("--store memory --token hunter2", "16 or more"),
        ("--store memory --master-key hunter2", "--master-key"),
        ("--store memory --old-master-key hunter2", "--old-master-key"),
        ("--store memory --proxy ftp://me:hunter2@127.0.0.1", "proxy URL"),
        ("--store memory --public-url http://me:hunter2@127.0.0.1", "--public-url"),
        ("--store memory --root-certificate empty.pem", "not a PEM certificate"),
        ("--store memory --role api", "--role needs"),
        ("--store memory --pool-size 3", "for Postgres"),
        ("--store memory --timeout 0s", "more than zero"),
        ("--store memory --memory-budget lots", "such as `512MiB`"),
        ("--store memory --memory-budget 512", "got 512 bytes"),
        ("--store memory --memory-budget 64MiB --payload-limit 8MiB", "memory budget"),
        ("--store memory --portal-rate-limit 100", "such as `100/1s`"),
        ("--store memory --publish-rate-limit 0/1s", "got 0 in 1s"),
        ("--store memory --demo", "its own store"),
        ("--store mysql://me:hunter2@/shop", "postgres:// URL"),
        ("--store postgres://me:hunter2@/shop", "HOOKS_TOKEN"),
        ("--store postgres://me:hunter2@/shop --role worker", "HOOKS_MASTER_KEY"),
    ] {
        let (status, text) = run_command(&mut build_serve_command(directory.path(), arguments), "");
        assert!(!text.contains("hunter2"), "{text}");
        assert_output((status, text), 2, expected_text);
    }
}

#[test]
fn the_first_step_of_a_key_rotation_says_to_keep_the_new_key() {
    let directory = tempdir().unwrap();
    let mut command = build_serve_command(directory.path(), "");
    let server =
        TestServer::start(command.env("HOOKS_OLD_MASTER_KEY", MasterKey::generate().expose()));
    wait_until("the advice is logged", || server.read_output().contains("keep that key"));
    assert!(!server.stop().contains("needs no old key"));
}
