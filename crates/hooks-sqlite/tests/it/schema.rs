//! The schema that the migrations produce.

use std::error::Error;
use std::path::Path;

use hooks_core::{Event, TenantId};
use hooks_sqlite_schema::{MIGRATIONS, SCHEMA};
use hooks_store::Outbox;
use rusqlite::Connection;

use crate::open_temporary_store;

/// Returns each object's definition, without comments, white space, or the quotes that a rename
/// adds.
fn describe_schema(db: &Connection) -> rusqlite::Result<Vec<String>> {
    let mut select =
        db.prepare("select sql from sqlite_schema where sql not null order by name")?;
    let normalize = |sql: String| {
        let code = sql.lines().flat_map(|line| line.split("--").next());
        code.flat_map(str::split_whitespace).collect::<String>().replace('"', "")
    };
    select.query_map([], |row| row.get(0).map(normalize))?.collect()
}

fn create_version_1_file(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.execute_batch(MIGRATIONS[0])?;
    db.execute_batch("insert into hooks_migrations values (1)")?;
    Ok(db)
}

#[tokio::test]
async fn the_migrations_produce_the_documented_schema() -> Result<(), Box<dyn Error>> {
    let (_store, directory) = open_temporary_store().await;
    let migrated = Connection::open(directory.path().join("hooks.db"))?;
    let documented = Connection::open_in_memory()?;
    documented.execute_batch(SCHEMA)?;
    assert_eq!(describe_schema(&migrated)?, describe_schema(&documented)?);
    Ok(())
}

#[tokio::test]
async fn a_failed_upgrade_leaves_the_old_schema() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::TempDir::new()?;
    let path = directory.path().join("hooks.db");
    let db = create_version_1_file(&path)?;
    db.execute_batch("create table hooks_delivery_counts (a)")?;
    let before = describe_schema(&db)?;

    let error = hooks_sqlite::SqliteStore::open(&path).await.expect_err("a name is taken");
    assert!(error.to_string().contains("hooks_delivery_counts already exists"), "{error}");
    assert_eq!(describe_schema(&db)?, before);
    Ok(())
}

#[tokio::test]
async fn the_upgrade_ignores_application_views_that_do_not_compile() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::TempDir::new()?;
    let path = directory.path().join("hooks.db");
    let db = create_version_1_file(&path)?;
    db.execute_batch(
        "create view missing_table as select * from dropped_orders;
         create view missing_function as select application_function(1)",
    )?;
    hooks_sqlite::SqliteStore::open(&path).await?.close().await?;

    db.execute_batch("drop view missing_table; drop view missing_function")?;
    let documented = Connection::open_in_memory()?;
    documented.execute_batch(SCHEMA)?;
    assert_eq!(describe_schema(&db)?, describe_schema(&documented)?);
    Ok(())
}

/// The outbox writer's SQL is the same as in version 1, so it must work on both schemas.
#[tokio::test]
async fn an_open_outbox_writer_keeps_working_across_the_upgrade() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::TempDir::new()?;
    let path = directory.path().join("hooks.db");
    let db = create_version_1_file(&path)?;
    db.execute_batch("insert into hooks_tenants (id, revision, document) values (1, 1, x'')")?;
    let publish_event = |key| {
        hooks_sqlite::outbox::publish(&db, TenantId(1), &Event::new("a", "").idempotency_key(key))
    };
    let first = publish_event("first")?;
    assert_eq!(publish_event("first")?, first);

    let store = hooks_sqlite::SqliteStore::open(&path).await?;
    assert_eq!(publish_event("first")?, first);
    let second = publish_event("second")?;
    let unrouted = store.read_outbox(9, 9).await?;
    assert_eq!(Vec::from_iter(unrouted.iter().map(|stored| stored.id)), [first, second]);
    Ok(())
}
