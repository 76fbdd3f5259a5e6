//! The secrets that a database dump contains.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use data_encoding::HEXLOWER;
use hooks_dispatch::testing::{Answer, TestKit};
use hooks_dispatch::{Builder, Dispatcher, SealedDocument};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_sqlite::SqliteStore;

use super::{RESEAL_TIME, create_event, create_key, register_endpoint};

/// Stores a secret of every kind, and asserts that `dump` contains none if `is_sealed`, or else
/// all.
async fn assert_dump_contents(builder: Builder, is_sealed: bool, dump: impl FnOnce() -> Vec<u8>) {
    let builder = if is_sealed {
        builder.master_key(create_key(7))
    } else {
        builder.dangerous_store_secrets_in_clear()
    };
    let kit = TestKit::with(builder).await.unwrap();
    let first = register_endpoint(&kit.dispatcher).await;
    let second = kit.dispatcher.rotate_secret(first.id).await.unwrap();
    let document = SealedDocument::new("key", "document-body");
    kit.dispatcher.global_documents("note").put(&document).await.unwrap();
    kit.transport.script([Answer::status(500)]);
    kit.dispatcher.publish(create_event()).await.unwrap();
    kit.run_for(RESEAL_TIME).await;
    assert_eq!(kit.transport.sent()[1].header("x-event"), Some("event-header-value"));

    let dump = String::from_utf8_lossy(&dump()).into_owned();
    let dump_contains =
        |text: &str| dump.contains(text) || dump.contains(&HEXLOWER.encode(text.as_bytes()));
    assert!(dump_contains("plain-payload"));
    assert!(!dump_contains(&create_key(7).expose()[4..]) && !dump_contains(&"\x07".repeat(32)));
    for secret in [
        first.secret(),
        second.secret(),
        "url-password",
        "path-token",
        "query-token",
        "endpoint-header-value",
        "event-header-value",
        "document-body",
    ] {
        assert_eq!(dump_contains(secret), !is_sealed, "{secret}");
    }
}

#[tokio::test]
async fn a_sqlite_file_and_its_log_hold_no_secret() {
    for is_sealed in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(directory.path().join("hooks.db")).await.unwrap();
        let read = |name| fs::read(directory.path().join(name)).unwrap();
        let files = || ["hooks.db", "hooks.db-wal"].map(read).concat();
        assert_dump_contents(Dispatcher::builder(store), is_sealed, files).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_postgres_dump_holds_no_secret() {
    for is_sealed in [true, false] {
        let database = TestDatabase::create().await;
        let store = PostgresStore::connect(database.url()).await.unwrap();
        let dump = || {
            // An older `pg_dump` rejects the server, so prefer the server's own.
            let programs = env::var_os("HOOKS_TEST_POSTGRES_PROGRAMS").unwrap_or_default();
            let output = Command::new(Path::new(&programs).join("pg_dump"))
                .arg(database.url())
                .output()
                .expect("pg_dump");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            output.stdout
        };
        assert_dump_contents(Dispatcher::builder(store), is_sealed, dump).await;
    }
}
