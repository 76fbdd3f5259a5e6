//! Reshapes events into messages for a Slack incoming webhook, and cancels those of no interest. A
//! receiver in the same process stands in for Slack.
//!
//! ```sh
//! cargo run --example slack
//! ```

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use hooks_dispatch::{
    Dispatcher, EndpointConfig, Event, MemoryStore, TransformContext, TransformError,
    Transformation, Transformer, UnsignedRequest,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

#[derive(Deserialize)]
struct Order {
    id: u64,
    total: u64,
}

struct SlackTransformer;

#[hooks_dispatch::async_trait]
impl Transformer for SlackTransformer {
    async fn transform(
        &self,
        context: TransformContext<'_>,
        mut request: UnsignedRequest,
    ) -> Result<Option<UnsignedRequest>, TransformError> {
        let order: Order = serde_json::from_slice(&request.body)
            .map_err(|error| TransformError::Failed(format!("not an order: {error}")))?;
        if order.total < 100 {
            return Ok(None);
        }
        let text = format!("Order {} was paid: {} EUR", order.id, order.total);
        let channel = context.transformation.variables.get("channel");
        request.body = json!({"channel": channel, "text": text}).to_string().into();
        Ok(Some(request))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/slack", listener.local_addr()?);
    let (sender, mut messages) = mpsc::channel(2);
    let receive = async move |Json(message): Json<Value>| drop(sender.send(message).await);
    tokio::spawn(axum::serve(listener, Router::new().route("/slack", post(receive))).into_future());

    let dispatcher = Dispatcher::builder(MemoryStore::new())
        .transformer(SlackTransformer)
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let worker = dispatcher.start_worker();
    let transformation = Transformation::new("slack").variable("channel", "#orders");
    dispatcher.register(EndpointConfig::new(url)?.transformation(transformation)).await?;

    for order in [json!({"id": 1, "total": 20}), json!({"id": 2, "total": 250})] {
        let published = dispatcher.publish(Event::json("order.paid", &order)?).await?;
        for delivery in dispatcher.outcomes(&published).await? {
            println!("sender: order {} is {}", order["id"], delivery.state);
        }
    }
    let message = messages.try_recv()?;
    println!("receiver: {message}");
    ensure!(message["text"] == "Order 2 was paid: 250 EUR", "the wrong order was sent");

    worker.shutdown(Duration::from_secs(5)).await;
    Ok(())
}
