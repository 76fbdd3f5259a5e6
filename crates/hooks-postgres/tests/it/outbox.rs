//! The outbox, from an application's own connections.

use std::sync::Arc;

use bytes::Bytes;
use hooks_core::{EndpointId, Event, EventId, StoredEvent, TenantId, Timestamp};
use hooks_postgres::PostgresStore;
use hooks_postgres::outbox::{PublishError, Rejection, publish};
use hooks_postgres::testing::TestDatabase;
use hooks_store::outbox::MAX_PAYLOAD_BYTES;
use hooks_store::{AppendResult, Catalog, Outbox, Queue, RoutedEvent, TenantRecord};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

use crate::costs::{FLUSH_STATISTICS, count_rows_read};
use crate::fixture::{RawSqlClient, SINGLE_ENDPOINT, TestResult, ensure_role, open_store};

/// Opens a store with tenant 1 and a tenant `acme`, and connects an application's client.
async fn open_with_acme() -> TestResult<(TestDatabase, PostgresStore, Client)> {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    let uid = Some("acme".into());
    store
        .put_tenant(&TenantRecord { id: TenantId(2), uid, revision: 0, document: Bytes::new() })
        .await?;
    let client = connect_client(&database).await?;
    Ok((database, store, client))
}

async fn connect_client(database: &TestDatabase) -> TestResult<Client> {
    let (client, connection) = tokio_postgres::connect(database.url(), NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Calls `hooks.publish` for `acme` with the additional `arguments`.
async fn publish_from_sql(
    client: &Client,
    arguments: &str,
) -> Result<String, tokio_postgres::Error> {
    let sql = format!("select hooks.publish(tenant => 'acme', event_type => 'a', {arguments})");
    client.query_one_scalar(&sql, &[]).await
}

/// Publishes `count` events whose payloads are `name` and a number from 1.
async fn publish_many(client: &Client, name: &str, count: usize) -> TestResult {
    let sql = format!(
        "select count(hooks.publish('a', '{name}' || n, 'acme')) from generate_series(1, {count}) n"
    );
    Ok(client.batch_execute(&sql).await?)
}

/// Routes one page of `acme`'s events, and returns their payloads.
async fn route_page(store: &PostgresStore, limit: usize) -> TestResult<Vec<String>> {
    let route_event = |event| RoutedEvent {
        event,
        revision: 1,
        endpoints: vec![EndpointId(9)],
        routing: Default::default(),
    };
    let page: Vec<_> =
        store.read_outbox(limit, usize::MAX).await?.into_iter().map(route_event).collect();
    assert!(store.route_outbox(&page).await?.iter().all(Option::is_some));
    Ok(page.iter().map(|r| String::from_utf8_lossy(&r.event.event.payload).into()).collect())
}

async fn get_unrouted_event(store: &PostgresStore, id: &str) -> TestResult<StoredEvent> {
    let stored = store.get_outbox_event(id.parse()?).await?.ok_or("it is not in the outbox")?;
    assert_eq!(stored.id.to_string(), id);
    Ok(StoredEvent::clone(&stored))
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn sql_keeps_payloads_byte_for_byte_and_takes_every_option() -> TestResult {
    let (_database, store, client) = open_with_acme().await?;
    let json = "{\"b\":1, \"a\":1.0,\"n\":18446744073709551616,\"z\":\"\\u0000\",\"é\":0}\r\n";
    let payloads = [
        (format!("'{json}'"), json.as_bytes()),
        (format!("'{json}'::json"), json.as_bytes()),
        ("jsonb_build_object('n', 1)".into(), br#"{"n": 1}"#),
        ("''".into(), b""),
        (r"'\xfffe00'".into(), br"\xfffe00"),
        (r"'\xfffe00'::bytea".into(), b"\xff\xfe\0"),
    ];
    for (sql, bytes) in payloads {
        let id = publish_from_sql(&client, &format!("payload => {sql}")).await?;
        assert_eq!(
            get_unrouted_event(&store, &id).await?.event,
            Event::new("a", bytes.to_vec()),
            "{sql}"
        );
    }

    let options = "payload => 'x', idempotency_key => 'k', topics => '{/a,b}', uid => 'u',
        ordering_key => 'o', content_type => 'text/plain', deliver_at => '2031-01-01 02:00:00.000001+02'";
    let stored = get_unrouted_event(&store, &publish_from_sql(&client, options).await?).await?;
    let event = Event::new("a", "x").idempotency_key("k").topic("/a").topic("b").uid("u");
    let time: Timestamp = "2031-01-01T00:00:00.000001Z".parse()?;
    assert_eq!(stored.event, event.ordering_key("o").content_type("text/plain").deliver_at(time));
    assert_eq!(stored.created_at.since(stored.id.time()).as_millis(), 0);
    assert_eq!(stored.id.time().since(stored.created_at).as_micros(), 0);
    assert_eq!(publish_from_sql(&client, options).await?, stored.id.to_string());

    for (sql, time) in [("infinity", Timestamp::MAX), ("-infinity", Timestamp::MIN)] {
        let id =
            publish_from_sql(&client, &format!("payload => '', deliver_at => '{sql}'")).await?;
        assert_eq!(get_unrouted_event(&store, &id).await?.event.deliver_at, Some(time));
    }
    Ok(())
}

/// Events on either side of each limit.
fn create_boundary_events() -> Vec<Event> {
    let id = EventId(u128::MAX - 5).to_string();
    let mut texts = vec![format!("evt_{}", id[4..].to_uppercase()), format!("{}1", &id[..29]), id];
    texts.extend(["".into(), "/".into()]);
    let special = "\t\n\x1f !)*+~\x7f\u{80}\u{9f}\u{a0}é\u{1001}\u{2028}😀".chars();
    texts.extend(special.map(|special| format!("a/{special}")));
    for bytes in [64, 65, 256, 257, 512, 513, 2048, 2049] {
        texts.extend(["/".repeat(bytes), "é".repeat(bytes / 2) + &"/".repeat(bytes % 2)]);
    }
    let plain = || Event::new("a", "");
    let in_each_field = |text: String| {
        let others = [
            plain().topic(&text),
            plain().idempotency_key(&text),
            plain().uid(&text),
            plain().ordering_key(&text),
        ];
        others.into_iter().chain([Event::new(&text, ""), plain().content_type(text)])
    };
    let mut events: Vec<_> = texts.into_iter().flat_map(in_each_field).collect();
    events.extend([256, 257].map(|count| (0..count).fold(plain(), |event, _| event.topic("t"))));
    events.extend([0, 1].map(|over| Event::new("a", vec![0; MAX_PAYLOAD_BYTES + over])));
    events
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn sql_validation_returns_the_same_errors_as_event_check() -> TestResult {
    let (_database, _store, client) = open_with_acme().await?;
    client.batch_execute("set synchronous_commit = off").await?;
    let sql = "select hooks.publish($1, $2::bytea, 'acme', $3, $4, $5, null, $6, $7)";
    let statement = client.prepare(sql).await?;
    for event in create_boundary_events() {
        let Event { event_type, payload, idempotency_key: key, topics, uid, .. } = &event;
        let payload = &payload[..];
        let content_type = &*event.content_type;
        let result = client
            .execute(
                &statement,
                &[event_type, &payload, key, topics, &content_type, uid, &event.ordering_key],
            )
            .await;
        let actual = result.err().map(|e| e.as_db_error().map(|e| e.message().to_owned()));
        let expected = event.check(MAX_PAYLOAD_BYTES).err().map(|error| Some(error.to_string()));
        assert_eq!(actual, expected, "{event:?} {content_type:?} {key:?} {uid:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn sql_errors_name_their_cause() -> TestResult {
    let (_database, _store, client) = open_with_acme().await?;
    let first =
        publish_from_sql(&client, "payload => '1', idempotency_key => 'k', uid => 'u'").await?;
    let cases = [
        ("'a', '1', 'nobody'", "23503", "there is no tenant \"nobody\""),
        ("'a', '1', null", "23503", "there is no tenant null"),
        ("'a', '2', 'acme', 'k', uid => 'u'", "23505", &format!("a different event, {first}")),
        ("'a', '1', 'acme', uid => 'u'", "23505", "the uid \"u\" is taken"),
        ("null, '1', 'acme'", "22023", "invalid event type"),
        ("'a', null, 'acme'", "22023", "invalid payload"),
        ("'a', '1', 'acme', topics => '{a,null}'", "22023", "invalid topic"),
        ("'a', '1', 'acme', topics => '{{a},{b}}'", "22023", "invalid topics"),
    ];
    for (arguments, code, expected_text) in cases {
        let error = client.batch_execute(&format!("select hooks.publish({arguments})")).await;
        let error = error.expect_err(arguments);
        let error = error.as_db_error().ok_or("no message")?;
        assert!(error.code().code() == code && error.message().contains(expected_text), "{error}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn an_event_exists_only_if_its_transaction_commits() -> TestResult {
    let (_database, store, mut client) = open_with_acme().await?;
    let event = |payload| Event::new("a", payload).idempotency_key("k");
    let transaction = client.transaction().await?;
    publish(&transaction, "acme", &event("rolled back")).await?;
    transaction.rollback().await?;

    let transaction = client.transaction().await?;
    transaction.batch_execute("set transaction isolation level serializable").await?;
    let rejected = publish(&transaction, "nobody", &event("rejected")).await;
    assert!(matches!(rejected, Err(PublishError::Refused(Rejection::UnknownTenant(_)))));
    publish(&transaction, "acme", &event("kept")).await?;
    let trigger = "
        create table orders (id integer);
        create function publish_order() returns trigger language plpgsql as $$ begin
            perform hooks.publish('order.made', to_json(new), 'acme');
            return null;
        end $$;
        create trigger publish_order after insert on orders for each row execute function publish_order();
        savepoint one; insert into orders values (1); rollback to one;
        insert into orders values (2)";
    transaction.batch_execute(trigger).await?;
    assert!(route_page(&store, 9).await?.is_empty());
    transaction.commit().await?;
    assert_eq!(route_page(&store, 9).await?, ["kept", r#"{"id":2}"#]);
    Ok(())
}

#[cfg(feature = "sqlx")]
#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn sqlx_publishes_in_its_transaction() -> TestResult {
    use hooks_postgres::outbox::publish_sqlx;
    use sqlx::Connection;

    let (database, store, _) = open_with_acme().await?;
    let mut connection = sqlx::PgConnection::connect(database.url()).await?;
    let event = Event::new("a", &b"\xff\0"[..]).idempotency_key("k").topic("t").uid("u");
    let event = event.ordering_key("o").content_type("x/y").deliver_at(Timestamp::from_micros(7));
    let mut transaction = connection.begin().await?;
    publish_sqlx(&mut transaction, "acme", &Event::new("b", "").idempotency_key("k")).await?;
    transaction.rollback().await?;

    let mut transaction = connection.begin().await?;
    let id = publish_sqlx(&mut transaction, "acme", &event).await?;
    assert_eq!(publish_sqlx(&mut transaction, "acme", &event).await?, id);
    transaction.commit().await?;
    assert_eq!(get_unrouted_event(&store, &id.to_string()).await?.event, event);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_role_publishes_once_it_is_allowed_to_and_reads_nothing() -> TestResult {
    let (database, _store, client) = open_with_acme().await?;
    let role = "hooks_test_application";
    ensure_role(&database, role).await?;
    let is_denied =
        |error: tokio_postgres::Error| error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE);
    client
        .batch_execute(&format!("grant usage on schema hooks to {role}; set role {role}"))
        .await?;
    assert!(publish_from_sql(&client, "payload => '1'").await.is_err_and(is_denied));
    let grant = format!("grant execute on function hooks.write_outbox to {role}");
    client.batch_execute(&format!("reset role; {grant}; set role {role}")).await?;
    publish_from_sql(&client, "payload => '1', idempotency_key => 'k'").await?;
    assert!(client.batch_execute("select hooks.read_outbox(1, 1)").await.is_err_and(is_denied));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_late_transaction_is_not_skipped_and_blocks_no_other_transaction() -> TestResult {
    let (database, store, autocommit) = open_with_acme().await?;
    let late = connect_client(&database).await?;
    late.batch_execute("begin").await?;
    publish_many(&late, "late", 2).await?;
    for _ in 0..3 {
        publish_many(&autocommit, "autocommit", 1).await?;
        assert_eq!(route_page(&store, 9).await?, ["autocommit1"]);
    }
    publish_many(&late, "later", 1).await?;
    late.batch_execute("commit").await?;
    publish_many(&autocommit, "next", 2).await?;
    assert_eq!(route_page(&store, 2).await?, ["late1", "late2"]);
    assert_eq!(route_page(&store, 2).await?, ["later1", "next1"]);
    assert_eq!(route_page(&store, 2).await?, ["next2"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn an_open_transaction_blocks_only_its_own_key() -> TestResult {
    let (database, store, client) = open_with_acme().await?;
    let tenant = TenantId(1);
    let other = connect_client(&database).await?;
    let keyed = |key| Event::new("a", "{}").idempotency_key(key);
    client.batch_execute("begin").await?;
    let first = publish(&client, tenant, &keyed("locked")).await?;
    let free = publish(&other, tenant, &keyed("free")).await?;

    let batch = [keyed("a"), keyed("free"), keyed("locked"), Event::new("a", "{}"), keyed("b")];
    let mut batch = batch.map(|event| SINGLE_ENDPOINT.route_event(event));
    Arc::make_mut(&mut batch[4].event).tenant = TenantId(2);
    let results = store.append(&batch).await?;
    // Only its own tenant's later events wait for the locked key.
    use AppendResult::{Duplicate, KeyLocked, Stale, Stored};
    assert!(
        matches!(results[..], [Stored(_), Duplicate(id), KeyLocked, Stale, Stored(_)] if id == free),
        "{results:?}"
    );

    let observer = RawSqlClient::new(&database).await?;
    let commit = async {
        let count_waiting = "select count(*) from pg_stat_activity
            where datname = current_database() and wait_event = 'transactionid'";
        observer.wait_until_count(count_waiting, 1).await?;
        TestResult::Ok(client.batch_execute("commit").await?)
    };
    let locked = keyed("locked");
    let (repeat, committed) = tokio::join!(publish(&other, tenant, &locked), commit);
    committed?;
    assert_eq!(repeat?, first);
    assert_eq!(store.append(&[SINGLE_ENDPOINT.route_event(locked)]).await?, [Duplicate(first)]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn under_an_old_snapshot_polling_scans_no_dead_rows() -> TestResult {
    let (database, store, client) = open_with_acme().await?;
    let observer = RawSqlClient::new(&database).await?;
    let snapshot_client = RawSqlClient::new(&database).await?;
    snapshot_client
        .execute("begin isolation level repeatable read; select pg_current_xact_id()")
        .await?;
    let late = connect_client(&database).await?;
    late.batch_execute("begin").await?;
    publish_many(&late, "late", 1001).await?;
    publish_many(&client, "autocommit", 1001).await?;
    for round in 0..40 {
        if round == 20 {
            late.batch_execute("commit").await?;
        }
        assert_eq!(route_page(&store, 50).await?.len(), 50);
    }
    // Flush their read counts before the measurement.
    for writer in [&late, &client] {
        writer.batch_execute(FLUSH_STATISTICS).await?;
    }
    let before = count_rows_read(&observer, store).await?;

    let store = PostgresStore::connect(database.url()).await?;
    assert_eq!(route_page(&store, 50).await?, ["late1001", "autocommit1001"]);
    for _ in 0..10 {
        assert!(store.read_outbox(50, usize::MAX).await?.is_empty());
    }
    let row_count = count_rows_read(&observer, store).await? - before;
    assert!((10..100).contains(&row_count), "{row_count} rows were read");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn sql_takes_text_as_a_uid_and_an_id_only_as_an_id() -> TestResult {
    let (_database, store, client) = open_with_acme().await?;
    let id = TenantId(2).to_string();
    let by_uid = "select hooks.publish('a', '', $1)";
    let by_id = "select hooks.publish_by_tenant_id('a', '', $1)";
    for (sql, tenant) in [(by_uid, Some(&*id)), (by_id, Some("acme")), (by_id, None)] {
        let error = client.execute(sql, &[&tenant]).await.expect_err(sql);
        assert_eq!(error.code(), Some(&SqlState::FOREIGN_KEY_VIOLATION), "{sql} {tenant:?}");
    }
    let event: String = client.query_one_scalar(by_id, &[&id]).await?;
    assert_eq!(get_unrouted_event(&store, &event).await?.tenant, TenantId(2));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn rows_restored_from_other_servers_keep_their_order() -> TestResult {
    let (_database, store, client) = open_with_acme().await?;
    publish_many(&client, "routed", 1).await?;
    assert_eq!(route_page(&store, 9).await?, ["routed1"]);
    // Simulates a restore: the transaction ids and start times of other servers, above and below.
    for (name, xact, started) in
        [("a", "4000000000", "2999"), ("b", "3", "2001"), ("c", "9", "2000")]
    {
        publish_many(&client, name, 2).await?;
        let restore = format!(
            "update hooks.outbox set xact = '{xact}', server_started = '{started}-01-01'
            where server_started = pg_postmaster_start_time()"
        );
        client.batch_execute(&restore).await?;
    }
    publish_many(&client, "new", 1).await?;

    let mut routed = Vec::new();
    for _ in 0..8 {
        routed.extend(route_page(&store, 1).await?);
    }
    assert_eq!(routed, ["a1", "a2", "b1", "b2", "c1", "c2", "new1"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn connecting_revokes_the_privilege_that_a_restore_granted_to_public() -> TestResult {
    let (database, _store, client) = open_with_acme().await?;
    ensure_role(&database, "hooks_test_application").await?;
    let restore = "grant usage on schema hooks to hooks_test_application;
        grant execute on function hooks.write_outbox to public; set role hooks_test_application";
    client.batch_execute(restore).await?;
    publish_from_sql(&client, "payload => '1'").await?;

    PostgresStore::builder(database.url()).migrate(false).connect().await?;
    let error =
        publish_from_sql(&client, "payload => '1'").await.expect_err("the role has no grant");
    assert_eq!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn the_statements_of_the_0_1_outbox_writers_still_publish() -> TestResult {
    let (_database, store, client) = open_with_acme().await?;
    let tokio_postgres_sql = "select * from hooks.write_outbox(
        _tenant => 'acme', _event_type => 'a', _payload => '1', _key => null, _topics => '{}',
        _content_type => 'a/b', _deliver_at => null, _uid => null)";
    let sqlx_sql = "select verdict, event
        from hooks.write_outbox('acme', 'a', '2', null, '{}', 'a/b', null, null)";
    for sql in [tokio_postgres_sql, sqlx_sql] {
        let row = client.query_one(sql, &[]).await?;
        assert_eq!(row.try_get::<_, i32>("verdict")?, 0);
        row.try_get::<_, uuid::Uuid>("event")?;
    }
    assert_eq!(route_page(&store, 9).await?, ["1", "2"]);
    Ok(())
}
