//! Creating and checking the schema.

use futures_util::future::try_join_all;
use hooks_postgres::testing::TestDatabase;
use hooks_postgres::{ConnectError, PostgresStore};
use hooks_postgres_schema::{MIGRATIONS, SCHEMA};
use hooks_store::Queue;

use crate::fixture::{
    RawSqlClient, SINGLE_ENDPOINT, TestResult, create_events, ensure_role, open_store,
};
use crate::proxy::Address;
use crate::store_calls::{append_events, build_lease_request, settle_all};

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn nodes_that_start_together_migrate_once() -> TestResult {
    let database = TestDatabase::create().await;
    let stores = try_join_all((0..8).map(|_| PostgresStore::connect(database.url()))).await?;

    SINGLE_ENDPOINT.create_catalog(&database, &stores[0]).await?;
    append_events(&stores[7], &create_events(SINGLE_ENDPOINT, 1)).await?;
    let observer = RawSqlClient::new(&database).await?;
    assert_eq!(observer.query_count("select count(*) from hooks.migrations").await?, 2);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_newer_schema_is_rejected() -> TestResult {
    let (database, _) = open_store(SINGLE_ENDPOINT).await?;
    database.execute("insert into hooks.migrations (version) values (3)").await?;

    for migrate in [true, false] {
        let result = PostgresStore::builder(database.url()).migrate(migrate).connect().await;
        assert!(matches!(result, Err(ConnectError::SchemaNewer { found: 3, known: 2 })));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn with_migrations_off_the_schema_is_only_checked() -> TestResult {
    let database = TestDatabase::create().await;
    let check_schema = || PostgresStore::builder(database.url()).migrate(false).connect();
    assert!(matches!(check_schema().await, Err(ConnectError::SchemaOlder { found: 0, known: 2 })));

    PostgresStore::connect(database.url()).await?;
    check_schema().await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_failed_migration_leaves_nothing() -> TestResult {
    let database = TestDatabase::create().await;
    database.execute("create schema hooks; create table hooks.signals ()").await?;

    let error = PostgresStore::connect(database.url()).await.expect_err("the table name conflicts");
    assert!(error.to_string().contains("\"signals\" already exists"), "{error}");
    let tables = "select count(*) from pg_tables where schemaname = 'hooks'";
    assert_eq!(RawSqlClient::new(&database).await?.query_count(tables).await?, 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn owning_the_schema_is_the_only_privilege_needed() -> TestResult {
    let database = TestDatabase::create().await;
    ensure_role(&database, "hooks_test_owner").await?;
    database.execute("create schema hooks authorization hooks_test_owner").await?;
    let Address { host, port, login } = Address::of(&database)?;
    let options = "-c role=hooks_test_owner -c search_path=";
    let url = format!("host={host} port={port} {login} options='{options}'");

    let store = PostgresStore::connect(&url).await?;
    SINGLE_ENDPOINT.create_catalog(&database, &store).await?;
    let settlements = append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
    store.update_leases(&build_lease_request(1)).await?;
    Ok(settle_all(&store, &settlements).await?)
}

/// The tables, columns, indexes, sequences and types of the schema, one to a line. An index keeps
/// the old names of renamed columns as labels, so only its definition counts.
const DESCRIBE_SCHEMA: &str = "
    select string_agg(line, e'\\n' order by line) from pg_class c, lateral (
        select concat_ws(' ', relname, relkind, relreplident, pg_get_indexdef(c.oid),
            (select array_agg(option order by option) from unnest(reloptions) option),
            (select seqincrement from pg_sequence where seqrelid = c.oid))
        union all
        select concat_ws(' ', relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull,
            attidentity, attstorage, attcompression, attcollation, pg_get_expr(adbin, adrelid))
        from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
        where attrelid = c.oid and attnum > 0 and relkind <> 'i'
    ) lines (line)
    where relnamespace = 'hooks'::regnamespace and relkind <> 'v'";

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn the_migrations_produce_the_documented_schema() -> TestResult {
    let (migrated, _) = open_store(SINGLE_ENDPOINT).await?;
    let documented = TestDatabase::create().await;
    documented.execute(SCHEMA).await?;

    let migrated = RawSqlClient::new(&migrated).await?.query_text(DESCRIBE_SCHEMA).await?;
    let documented = RawSqlClient::new(&documented).await?.query_text(DESCRIBE_SCHEMA).await?;
    assert!(documented.contains("events_by_tenant"));
    assert_eq!(Vec::from_iter(migrated.lines()), Vec::from_iter(documented.lines()));
    Ok(())
}

/// The tables of version 1, owned by another role, and stubs of its functions.
async fn create_version_1() -> TestResult<TestDatabase> {
    let database = TestDatabase::create().await;
    ensure_role(&database, "hooks_test_owner").await?;
    let setup = format!(
        "create schema hooks authorization hooks_test_owner; set role hooks_test_owner; {}
        insert into hooks.migrations (version) values (1);
        create function hooks.write_outbox(text) returns integer return 0;
        create function hooks.publish(text) returns integer return hooks.write_outbox($1);
        grant execute on function hooks.write_outbox to pg_read_all_settings;
        grant select, insert on all tables in schema hooks to pg_read_all_stats;",
        MIGRATIONS[0]
    );
    database.execute(&setup).await?;
    Ok(database)
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn an_upgrade_keeps_the_owner_and_the_grants() -> TestResult {
    let database = create_version_1().await?;
    PostgresStore::connect(database.url()).await?;

    let observer = RawSqlClient::new(&database).await?;
    let granted = "select count(*) where
        has_function_privilege('pg_read_all_settings', 'hooks.write_outbox'::regproc, 'execute')
        and not has_function_privilege('public', 'hooks.write_outbox'::regproc, 'execute')
        and has_table_privilege('pg_read_all_stats', 'hooks.delivery_counts', 'insert')";
    assert_eq!(observer.query_count(granted).await?, 1);
    let owners = "select string_agg(distinct owner::regrole::text, ',') from (
        select relowner from pg_class where relnamespace = 'hooks'::regnamespace union all
        select proowner from pg_proc where pronamespace = 'hooks'::regnamespace) objects (owner)";
    assert_eq!(observer.query_text(owners).await?, "hooks_test_owner");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn an_upgrade_rewrites_no_table() -> TestResult {
    let database = create_version_1().await?;
    let observer = RawSqlClient::new(&database).await?;
    let save_files = "create table old_files as select oid, relfilenode from pg_class
        where relnamespace = 'hooks'::regnamespace and relkind = 'r'";
    observer.execute(save_files).await?;

    PostgresStore::connect(database.url()).await?;
    let count_rewritten = "select count(*)
        from (table old_files except select oid, relfilenode from pg_class) rewritten";
    assert_eq!(observer.query_count(count_rewritten).await?, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_failed_upgrade_changes_nothing() -> TestResult {
    for conflicting_sql in
        ["create view shop as select hooks.publish('')", "create table hooks.delivery_counts ()"]
    {
        let database = create_version_1().await?;
        database.execute(conflicting_sql).await?;
        let observer = RawSqlClient::new(&database).await?;
        let before = observer.query_text(DESCRIBE_SCHEMA).await?;

        PostgresStore::connect(database.url()).await.expect_err(conflicting_sql);
        assert_eq!(observer.query_text(DESCRIBE_SCHEMA).await?, before);
        observer.execute("select hooks.publish('')").await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_publication_for_all_tables_does_not_stop_delivery() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    // `for all tables` needs a superuser. This lists the tables that it would include.
    let publish_each = "do $$ begin execute 'create publication everything for table ' || (
        select string_agg(oid::regclass::text, ', ') from pg_class
        where relnamespace = 'hooks'::regnamespace and relkind = 'r' and relpersistence = 'p'
    ); end $$";
    database.execute(publish_each).await?;

    let settlements = append_events(&store, &create_events(SINGLE_ENDPOINT, 1)).await?;
    store.update_leases(&build_lease_request(1)).await?;
    settle_all(&store, &settlements).await?;
    // Postgres checks a statement's table whether or not any row matches.
    let delete_from_each = "do $$ declare name text; begin
        for name in select tablename from pg_tables where schemaname = 'hooks' loop
            execute format('delete from hooks.%I where false', name);
        end loop; end $$";
    Ok(database.execute(delete_from_each).await?)
}
