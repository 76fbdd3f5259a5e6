//! Publishes from the application's own transactions, on a SQLite file that it shares with the
//! store. One order is rolled back and one is committed, and only the second sends a webhook.
//!
//! ```sh
//! cargo run --example outbox
//! ```

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::post;
use hooks_dispatch::{Dispatcher, EndpointConfig, Event, EventId, MasterKey, Seek};
use hooks_sqlite::{SqliteStore, outbox};
use rusqlite::{Connection, Transaction};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let file = directory.path().join("shop.db");
    let (url, mut received) = start_receiver().await?;

    let dispatcher = Dispatcher::builder(SqliteStore::open(&file).await?)
        .master_key(MasterKey::generate()) // A real application keeps its key.
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let acme = dispatcher.tenant("acme");
    acme.register(EndpointConfig::new(url)?).await?;
    let worker = dispatcher.start_worker();

    // The application needs no dispatcher, and could be another process.
    let committed = tokio::task::spawn_blocking(move || place_orders(Connection::open(file)?));
    let committed = committed.await??;

    let body = tokio::time::timeout(Duration::from_secs(60), received.recv()).await?;
    let body = body.context("the receiver stopped")?;
    println!("receiver: {body}");
    ensure!(body == r#"{"order":2}"#, "expected the event for order 2, got {body}");

    worker.shutdown(Duration::from_secs(5)).await;
    let events = acme.events(Seek::oldest(10)).await?;
    ensure!(
        events.iter().map(|event| event.id).eq([committed]),
        "expected only the event {committed}"
    );
    Ok(())
}

fn place_orders(mut connection: Connection) -> Result<EventId> {
    connection.execute("create table orders (id integer primary key)", [])?;

    let transaction = connection.transaction()?;
    place_order(&transaction, 1)?;
    transaction.rollback()?;
    println!("shop: order 1 is rolled back");

    let transaction = connection.transaction()?;
    let event = place_order(&transaction, 2)?;
    transaction.commit()?;
    println!("shop: order 2 is committed, with event {event}");
    Ok(event)
}

fn place_order(transaction: &Transaction<'_>, order: i64) -> Result<EventId> {
    transaction.execute("insert into orders values (?)", [order])?;
    let event = Event::json("order.placed", &serde_json::json!({ "order": order }))?;
    Ok(outbox::publish(transaction, "acme", &event)?)
}

/// Returns the URL of a new receiver, and the bodies that it gets. `quickstart` shows verification.
async fn start_receiver() -> Result<(String, mpsc::Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/hooks", listener.local_addr()?);
    let (bodies, received) = mpsc::channel(8);
    let handle_request = move |body: String| async move { drop(bodies.send(body).await) };
    tokio::spawn(
        axum::serve(listener, Router::new().route("/hooks", post(handle_request))).into_future(),
    );
    Ok((url, received))
}
