//! What `hooks serve` leaves behind when it exits, and its exit status.
#![cfg(unix)]

use std::fs;

use hooks_dispatch::MasterKey;
use hooks_postgres::testing::TestDatabase;
use hooks_test_support::receiver::Receiver;
use hooks_test_support::wait_until;
use serde_json::Value;
use tempfile::tempdir;

use crate::server::{TOKEN, TestServer, build_serve_command};
use crate::support::{assert_output, build_hooks_command, run_command};

const ALLOW_LOOPBACK: &str = "--allow-network 127.0.0.1";

/// Waits until `server` exits with any status, and returns the status and the output.
fn wait_for_exit(mut server: TestServer) -> (i32, String) {
    let child = &mut server.process.child.0;
    wait_until("the server has exited", || child.try_wait().unwrap().is_some());
    let status = child.wait().unwrap();
    (status.code().unwrap(), server.read_output())
}

#[test]
fn after_exit_the_database_file_alone_is_complete() {
    for has_second_signal in [false, true] {
        let directory = tempdir().unwrap();
        let receiver = Receiver::start();
        let arguments = format!("{ALLOW_LOOPBACK} --timeout 1h --drain 1h");
        let server = TestServer::start(&mut build_serve_command(directory.path(), &arguments));
        server.register(&receiver.url("/in"));
        receiver.set_paused(has_second_signal);
        for n in 0..20 {
            server.publish(n);
        }
        receiver.wait_for_requests(1);
        server.terminate();
        if has_second_signal {
            server.process.child.send_signal("INT").unwrap();
        }
        server.wait_for_success();
        assert!(!directory.path().join("hooks.db-wal").exists());

        let copy = tempdir().unwrap();
        for name in ["hooks.db", "hooks.db.key"] {
            fs::copy(directory.path().join(name), copy.path().join(name)).unwrap();
        }
        let restored = TestServer::start(&mut build_serve_command(copy.path(), "--role api"));
        for n in 0..20 {
            restored.call_ok(&format!("GET /app/shop/msg/order-{n}"), &Value::Null);
        }
    }
}

#[test]
fn migrate_and_a_failed_start_close_the_store() {
    let directory = tempdir().unwrap();
    assert_output(
        run_command(build_hooks_command("migrate").current_dir(&directory), ""),
        0,
        "up to date",
    );
    assert!(!directory.path().join("hooks.db-wal").exists());
    let mut command = build_serve_command(directory.path(), "--portal-frame-origin invalid");
    assert_output(run_command(&mut command, ""), 2, "--portal-frame-origin");
    assert!(!directory.path().join("hooks.db-wal").exists());
}

#[test]
fn the_server_exits_1_when_its_worker_stops() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let stale_node = TestServer::start(&mut build_serve_command(directory.path(), ALLOW_LOOPBACK));

    let arguments = format!("{ALLOW_LOOPBACK} --role api --old-master-key-file hooks.db.key");
    let mut command = build_serve_command(directory.path(), &arguments);
    let rotated_node =
        TestServer::start(command.env("HOOKS_MASTER_KEY", MasterKey::generate().expose()));
    rotated_node.register(&receiver.url("/in"));
    rotated_node.publish(1);
    assert_output(wait_for_exit(stale_node), 1, "does not have the store's master key");
}

#[test]
fn requests_aborted_after_the_drain_are_logged() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let arguments = format!("{ALLOW_LOOPBACK} --timeout 1h --drain 1ms");
    let server = TestServer::start(&mut build_serve_command(directory.path(), &arguments));
    server.register(&receiver.url("/in"));
    receiver.set_paused(true);
    server.publish(1);
    receiver.wait_for_requests(1);
    server.terminate();
    assert_output(wait_for_exit(server), 0, "request_count=1");
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn the_server_exits_1_if_outcomes_cannot_be_saved() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let database = runtime.block_on(TestDatabase::create());
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let server = TestServer::start(build_serve_command(directory.path(), ALLOW_LOOPBACK).envs([
        ("HOOKS_STORE", database.url()),
        ("HOOKS_MASTER_KEY", &MasterKey::generate().expose()),
        ("HOOKS_TOKEN", TOKEN),
        ("HOOKS_POOL_SIZE", "3"),
    ]));
    server.register(&receiver.url("/in"));
    receiver.set_paused(true);
    server.publish(1);
    receiver.wait_for_requests(1);
    runtime.block_on(database.execute("alter schema hooks rename to unavailable")).unwrap();
    receiver.set_paused(false);
    server.terminate();
    assert_output(wait_for_exit(server), 1, "could not save");
}
