//! Several servers on one Postgres.
#![cfg(unix)]

use hooks_dispatch::MasterKey;
use hooks_postgres::testing::TestDatabase;
use hooks_test_support::receiver::Receiver;
use hooks_verify::Scheme;
use serde_json::Value;
use tempfile::tempdir;

use crate::receiver::get_verified_bodies;
use crate::server::{TOKEN, TestServer, build_serve_command};
use crate::support::{assert_output, build_hooks_command, run_command};

fn create_database() -> TestDatabase {
    tokio::runtime::Runtime::new().unwrap().block_on(TestDatabase::create())
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn an_api_node_accepts_messages_and_worker_nodes_deliver_each_once() {
    let database = create_database();
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let key = MasterKey::generate().expose();
    let start_node = |arguments| {
        TestServer::start(build_serve_command(directory.path(), arguments).envs([
            ("HOOKS_STORE", database.url()),
            ("HOOKS_MASTER_KEY", &key),
            ("HOOKS_TOKEN", TOKEN),
            ("HOOKS_POOL_SIZE", "3"),
            ("HOOKS_ALLOW_NETWORK", "127.0.0.1"),
        ]))
    };
    let api = start_node("--role api");
    api.register(&receiver.url("/in"));
    for n in 0..20 {
        api.publish(n);
    }
    assert!(receiver.get_requests().is_empty());

    let worker = start_node("--role worker");
    assert_eq!(worker.call("GET /app", &Value::Null).0, 404);
    worker.call_ok("GET /health", &Value::Null);
    receiver.wait_for_requests(20);

    // The first worker is stopped with a request in flight, and one that only polls takes over.
    receiver.set_paused(true);
    for n in 20..40 {
        api.publish(n);
    }
    receiver.wait_for_requests(21);
    worker.terminate();
    receiver.set_paused(false);
    worker.wait_for_success();
    let worker = start_node("--role worker --poll 100ms");
    for n in 40..50 {
        api.publish(n);
    }
    receiver.wait_for_requests(50);
    let output = worker.stop() + &api.stop();

    let mut bodies = get_verified_bodies(&receiver, Scheme::standard());
    bodies.sort_by_key(|body| (body.len(), body.clone()));
    assert_eq!(bodies, (0..50).map(|n| format!(r#"{{"n":{n}}}"#)).collect::<Vec<_>>());
    assert!([database.url(), &key, TOKEN].iter().all(|secret| !output.contains(secret)));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn a_server_can_leave_the_schema_to_migrate() {
    let database = create_database();
    let directory = tempdir().unwrap();
    let migrate = |arguments| {
        run_command(build_hooks_command(arguments).env("HOOKS_STORE", database.url()), "")
    };
    let server = || {
        let mut command =
            build_serve_command(directory.path(), "--no-migrate --role worker --pool-size 3");
        command.env("HOOKS_STORE", database.url());
        command.env("HOOKS_MASTER_KEY", MasterKey::from([1; 32]).expose());
        command
    };
    assert_output(run_command(&mut server(), ""), 2, "run `hooks migrate`");
    assert_output(migrate("migrate --check"), 1, "at version 0");
    assert_output(migrate("migrate"), 0, "up to date");
    assert_output(migrate("migrate --check"), 0, "up to date");
    TestServer::start(&mut server()).stop();
}

#[test]
fn migrate_makes_a_sqlite_file_that_a_server_then_seals() {
    let directory = tempdir().unwrap();
    assert_output(
        run_command(build_hooks_command("migrate").current_dir(&directory), ""),
        0,
        "hooks.db is up to date",
    );
    assert!(directory.path().join("hooks.db").exists());
    TestServer::start(&mut build_serve_command(directory.path(), "")).stop();
}
