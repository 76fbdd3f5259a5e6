//! What `--store` accepts.
#![cfg(unix)]

use std::fs;
use std::path::Path;

use hooks_postgres::testing::TestDatabase;
use tempfile::tempdir;

use crate::server::{TestServer, build_serve_command};
use crate::support::{assert_output, build_hooks_command, run_command};

fn run_migrate(directory: &Path, store: &str) -> (i32, String) {
    run_command(build_hooks_command("migrate --store").arg(store).current_dir(directory), "")
}

fn count_files(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}

#[test]
fn sqlites_name_for_memory_is_the_memory_store() {
    let directory = tempdir().unwrap();
    let output =
        TestServer::start(&mut build_serve_command(directory.path(), "--store :memory:")).stop();
    assert!(output.lines().any(|line| line.split_whitespace().eq(["store", "memory"])), "{output}");
    assert_eq!(count_files(directory.path()), 0);
}

#[test]
fn a_key_value_string_selects_postgres() {
    let directory = tempdir().unwrap();
    for store in ["host=db dbname=shop", "password=hunter2;= host = db", "host=/run/postgresql"] {
        // The missing token is reported before any connection is opened.
        let (status, text) =
            run_command(build_serve_command(directory.path(), "--store").arg(store), "");
        assert!(!text.contains("hunter2"), "{text}");
        assert_output((status, text), 2, "on Postgres");
    }
    assert_eq!(count_files(directory.path()), 0);
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn migrate_connects_with_a_key_value_string() {
    let database = tokio::runtime::Runtime::new().unwrap().block_on(TestDatabase::create());
    let directory = tempdir().unwrap();
    let (credentials, address) =
        database.url().split_once("://").unwrap().1.rsplit_once('@').unwrap();
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let address: http::Uri = format!("postgres://{address}").parse().unwrap();
    let store = format!(
        "host={} port={} dbname={} user={user} password='{password}'",
        address.host().unwrap(),
        address.port_u16().unwrap_or(5432),
        database.url().rsplit_once("dbname=").unwrap().1,
    );
    assert_output(run_migrate(directory.path(), &store), 0, "in Postgres is up to date");
    assert_eq!(count_files(directory.path()), 0);
}

#[test]
fn no_other_value_creates_a_file_or_is_printed() {
    let directory = tempdir().unwrap();
    for store in [
        "",
        "memroy",
        "Memory",
        ":memory",
        "postgres",
        "db.internal",
        "localhost:5432",
        "sqlite:hooks.db",
        "sqlite::memory:",
        "sqlite:///hooks.db",
        "file:hooks.db?mode=memory",
        "./hooks.db?mode=ro",
        "~/hooks.db",
        "$DATABASE_URL",
        "'hooks.db'",
        "postgres:me:hunter2@db",
        "postgress://me:hunter2@db/shop",
        "\"postgres://me:hunter2@db/shop\"",
        "DATABASE_URL=postgres://me:hunter2@db/shop",
        "me:hunter2@db",
        "Host=db;Password=hunter2",
        "host=db;password=hunter2",
        "./socket password=hunter2",
    ] {
        let (status, text) = run_migrate(directory.path(), store);
        assert!(!text.contains("hunter2"), "{text}");
        assert_output((status, text), 2, "--store must be");
        assert_eq!(count_files(directory.path()), 0, "{store}");
    }
}

#[test]
fn paths_and_existing_files_open_as_sqlite() {
    let directory = tempdir().unwrap();
    for store in ["my shop.db", "a.sqlite3", "./events", "events", "./:memory:", "./memory"] {
        assert_output(run_migrate(directory.path(), store), 0, "SQLite file");
    }
}

#[test]
fn a_file_named_like_another_store_is_not_abandoned() {
    let directory = tempdir().unwrap();
    for store in [":memory:", "host=db dbname=shop", "sqlite:hooks.db"] {
        fs::write(directory.path().join(store), "").unwrap();
        assert_output(run_migrate(directory.path(), store), 2, "a file of that name");
        assert_output(run_migrate(directory.path(), &format!("./{store}")), 0, "SQLite file");
    }
}
