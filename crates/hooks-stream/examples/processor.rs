//! Turns a log of orders into webhooks. The sender is stopped halfway and started again, and the
//! receiver checks that each webhook arrived once.
//!
//! ```sh
//! cargo run --example processor
//! ```

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use hooks_dispatch::{Clock, Dispatcher, EndpointConfig, Event, MasterKey, Published, SystemClock};
use hooks_sqlite::SqliteStore;
use hooks_stream::{Log, LoggedEvent, LogicError, NewEvent, Processor, Streams};
use hooks_verify::{Scheme, Verifier};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const ORDER_COUNT: u32 = 100;

/// What the shop logs.
#[derive(Serialize, Deserialize)]
enum OrderEvent {
    Viewed { order: u32 },
    Paid { order: u32, cents: u64 },
}

/// The webhook payload that partners receive.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sale {
    order: u32,
    total_cents: u64,
}

/// Drops views, and maps each payment to a webhook with the running total.
fn map_payment(total: u64, event: &LoggedEvent) -> Result<(u64, Option<Event>), LogicError> {
    let OrderEvent::Paid { order, cents } = serde_json::from_slice(event.payload())? else {
        return Ok((total, None));
    };
    let sale = Sale { order, total_cents: total + cents };
    Ok((sale.total_cents, Some(Event::json("order.paid", &sale)?)))
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let key = MasterKey::generate();
    let file = directory.path().join("shop.db");
    let listener = TcpListener::bind("127.0.0.1:0").await?;

    let (dispatcher, orders) = open_store(&file, &key).await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let endpoint = dispatcher.register(EndpointConfig::new(url)?).await?;
    let mut received = start_receiver(listener, endpoint.secret())?;
    for order in 1..=ORDER_COUNT {
        let events = [OrderEvent::Viewed { order }, OrderEvent::Paid { order, cents: 250 }];
        let [viewed, paid] = events.map(|event| serde_json::to_vec(&event).map(NewEvent::new));
        orders
            .append("shop", [viewed?, paid?].map(|event| event.aggregate(order.to_string())))
            .await?;
    }

    // The run stops in the middle of a batch, so some written outputs are never yielded.
    let first = run_processor(&dispatcher, &orders, ORDER_COUNT as usize / 2).await?;
    println!("stopped after yielding {} webhooks", first.len());
    drop((dispatcher, orders));

    let (dispatcher, orders) = open_store(&file, &key).await?;
    let worker = dispatcher.start_worker();
    let remaining = run_processor(&dispatcher, &orders, usize::MAX).await?;
    println!("restarted, and published the remaining {}", remaining.len());

    let mut sales = Vec::new();
    while sales.len() < ORDER_COUNT as usize {
        tokio::time::timeout(Duration::from_secs(30), received.recv_many(&mut sales, 64)).await?;
    }
    worker.shutdown(Duration::from_secs(5)).await;
    sales.sort();
    let expected =
        (1..=ORDER_COUNT).map(|order| Sale { order, total_cents: u64::from(order) * 250 });
    ensure!(sales.into_iter().eq(expected), "a webhook is missing, repeated or wrong");
    let stored = dispatcher.events(hooks_dispatch::Seek::oldest(1000)).await?.len();
    ensure!(
        stored == ORDER_COUNT as usize && received.is_empty(),
        "there were more webhooks to come"
    );
    println!("each of the {ORDER_COUNT} arrived once, with the right total");
    Ok(())
}

async fn open_store(file: &Path, key: &MasterKey) -> Result<(Dispatcher, Log)> {
    let store = SqliteStore::open(file).await?;
    let builder = Dispatcher::builder(store.clone()).master_key(key.clone());
    let dispatcher = builder.allow_network("127.0.0.1/32".parse()?).build().await?;
    Ok((dispatcher, Streams::new(store).log("orders")?))
}

/// A service would omit `until_end` and `take`, and process orders as they arrive.
async fn run_processor(
    dispatcher: &Dispatcher,
    orders: &Log,
    max_outputs: usize,
) -> Result<Vec<Published>> {
    let processor = Processor::stateful("order-webhooks", dispatcher, 0, map_payment);
    Ok(processor.run(orders.source().until_end()).take(max_outputs).try_collect().await?)
}

fn start_receiver(listener: TcpListener, secret: &str) -> Result<mpsc::Receiver<Sale>> {
    let verifier = std::sync::Arc::new(Verifier::new(Scheme::native(), [secret])?);
    let (sales, received) = mpsc::channel(1024);
    let handler = async move |headers: HeaderMap, body: Bytes| {
        let verified = verifier.verify(&headers, &body, SystemClock.now().as_secs());
        let payload = verified.or(Err(StatusCode::UNAUTHORIZED))?;
        let sale = serde_json::from_slice(&payload).or(Err(StatusCode::BAD_REQUEST))?;
        sales.send(sale).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(handler))).into_future());
    Ok(received)
}
