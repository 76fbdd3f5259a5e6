//! The outbox, from an application's own connection to the file.

use hooks_core::{Event, TenantId, Timestamp};
use hooks_sqlite::outbox::{PublishError, Rejection, publish};
use hooks_store::Outbox;

use crate::{create_tenant, open_temporary_store};

type TestResult = Result<(), Box<dyn std::error::Error>>;

fn build_full_event() -> Event {
    let event = Event::new("a", &b"\xff\xfe\0"[..]).idempotency_key("k").topic("t").uid("u");
    event.content_type("x/y").deliver_at(Timestamp::from_micros(7))
}

#[tokio::test]
async fn an_event_exists_only_if_its_transaction_commits() -> TestResult {
    let (store, directory) = open_temporary_store().await;
    let tenant = TenantId(1);
    create_tenant(&store).await;
    let mut db = rusqlite::Connection::open(directory.path().join("hooks.db"))?;
    let transaction = db.transaction()?;
    publish(&transaction, tenant, &Event::new("b", "").idempotency_key("k"))?;
    transaction.rollback()?;

    let transaction = db.transaction()?;
    let rejected = publish(&transaction, "nobody", &build_full_event());
    assert!(matches!(rejected, Err(PublishError::Refused(Rejection::UnknownTenant(_)))));
    let id = publish(&transaction, tenant, &build_full_event())?;
    assert_eq!(store.read_outbox(9, 9).await?, []);
    transaction.commit()?;

    let [stored] = &store.read_outbox(9, 9).await?[..] else { panic!("expected one event") };
    assert_eq!((stored.id, stored.created_at, &stored.event), (id, id.time(), &build_full_event()));
    Ok(())
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn sqlx_publishes_in_its_transaction() -> TestResult {
    use hooks_sqlite::outbox::publish_sqlx;
    use sqlx::sqlite::SqliteConnectOptions;
    use sqlx::{ConnectOptions, Connection};

    let (store, directory) = open_temporary_store().await;
    let tenant = TenantId(1);
    create_tenant(&store).await;
    let options = SqliteConnectOptions::new().filename(directory.path().join("hooks.db"));
    let mut db = options.connect().await?;
    let mut transaction = db.begin().await?;
    publish_sqlx(&mut transaction, tenant, &Event::new("b", "").idempotency_key("k")).await?;
    transaction.rollback().await?;

    let mut transaction = db.begin().await?;
    let id = publish_sqlx(&mut transaction, tenant, &build_full_event()).await?;
    assert_eq!(publish_sqlx(&mut transaction, tenant, &build_full_event()).await?, id);
    let empty = publish_sqlx(&mut transaction, tenant, &Event::new("a", "")).await?;
    transaction.commit().await?;

    let unrouted = store.read_outbox(9, 9).await?;
    let unrouted: Vec<_> =
        unrouted.iter().map(|stored| (stored.id, stored.event.clone())).collect();
    assert_eq!(unrouted, [(id, build_full_event()), (empty, Event::new("a", ""))]);
    Ok(())
}

#[tokio::test]
async fn an_undecodable_row_is_reported_and_skipped() -> TestResult {
    let (store, directory) = open_temporary_store().await;
    let tenant = TenantId(1);
    create_tenant(&store).await;
    let db = rusqlite::Connection::open(directory.path().join("hooks.db"))?;
    publish(&db, tenant, &build_full_event())?;
    db.execute("update hooks_outbox set topics = '['", [])?;
    let error = store.read_outbox(9, 9).await.expect_err("an undecodable row");
    assert!(error.to_string().contains("cannot be decoded"), "{error}");

    let valid = publish(&db, tenant, &Event::new("a", ""))?;
    assert!(store.read_outbox(9, 9).await?.iter().map(|stored| stored.id).eq([valid]));
    Ok(())
}
