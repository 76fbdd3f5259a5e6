//! Sends only large orders in euros to a receiver in the same process, and explains the others.
//!
//! ```sh
//! cargo run --example payload_filter
//! ```

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use hooks_dispatch::{Dispatcher, EndpointConfig, Event, MemoryStore};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/orders", listener.local_addr()?);
    let (sender, mut received) = mpsc::channel(3);
    let receive = async move |Json(order): Json<Value>| drop(sender.send(order).await);
    let router = Router::new().route("/orders", post(receive));
    tokio::spawn(axum::serve(listener, router).into_future());

    let dispatcher = Dispatcher::builder(MemoryStore::new())
        .filter_engine(hooks_cel::Cel)
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let worker = dispatcher.start_worker();
    let config = EndpointConfig::new(url)?
        .payload_filter(r#"payload.amount > 100 && payload.currency == "EUR""#);
    let endpoint = dispatcher.register(config).await?;

    for order in [
        json!({"id": 1, "amount": 20, "currency": "EUR"}),
        json!({"id": 2, "amount": 250}),
        json!({"id": 3, "amount": 100.5, "currency": "EUR"}),
    ] {
        let published = dispatcher.publish(Event::json("order.paid", &order)?).await?;
        dispatcher.outcomes(&published).await?;
        let why = dispatcher.why(published.id, endpoint.id).await?;
        println!("sender: order {}: {why}", order["id"]);
    }
    let order = received.try_recv()?;
    println!("receiver: {order}");
    ensure!(order["id"] == 3 && received.is_empty(), "expected only order 3, got {order}");

    worker.shutdown(Duration::from_secs(5)).await;
    Ok(())
}
