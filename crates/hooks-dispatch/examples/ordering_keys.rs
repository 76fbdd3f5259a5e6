//! One ordered endpoint gets the events of two customers. The receiver fails on an event of the
//! first, which holds up that customer's later events and none of the second's.
//!
//! ```sh
//! cargo run --example ordering_keys
//! ```

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use hooks_dispatch::{DeliveryId, Dispatcher, EndpointConfig, Event, MemoryStore, Why};
use tokio::net::TcpListener;

#[derive(Default)]
struct Receiver {
    is_fixed: bool,
    accepted: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let receiver = Arc::new(Mutex::new(Receiver::default()));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/hooks", listener.local_addr()?);
    let app = Router::new().route("/hooks", post(receive_event)).with_state(receiver.clone());
    tokio::spawn(axum::serve(listener, app).into_future());

    let dispatcher = Dispatcher::builder(MemoryStore::new())
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let worker = dispatcher.start_worker();
    let endpoint = dispatcher.register(EndpointConfig::new(url)?.ordered()).await?.id;
    let publish_event = async |customer: &str, step: &str| -> Result<DeliveryId> {
        let event = Event::new("order.updated", format!(r#""{customer} {step}""#));
        let published = dispatcher.publish(event.ordering_key(customer)).await?;
        Ok(DeliveryId { event: published.id, endpoint })
    };

    let failing = publish_event("ada", "ordered").await?;
    let waiting = publish_event("ada", "paid").await?;
    publish_event("bob", "ordered").await?;
    dispatcher.outcome(publish_event("bob", "paid").await?).await?;
    let why = dispatcher.why(waiting.event, endpoint).await?;
    println!("Bob's events have arrived. Ada's second: {why}");
    ensure!(why == Why::Blocked { by: failing.event }, "unexpected explanation: {why}");

    // The first retry is a minute away, so resend the event once the receiver is fixed.
    while dispatcher.delivery(failing).await?.attempts == 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    receiver.lock().expect("no handler panics").is_fixed = true;
    dispatcher.resend(failing).await?;
    dispatcher.outcome(waiting).await?;
    worker.shutdown(Duration::from_secs(5)).await;

    let accepted = receiver.lock().expect("no handler panics").accepted.join(", ");
    println!("The receiver accepted {accepted}");
    ensure!(accepted == "bob ordered, bob paid, ada ordered, ada paid", "unexpected order");
    Ok(())
}

async fn receive_event(State(receiver): State<Arc<Mutex<Receiver>>>, body: String) -> StatusCode {
    let mut receiver = receiver.lock().expect("no handler panics");
    if body.contains("ada") && !receiver.is_fixed {
        return StatusCode::INTERNAL_SERVER_ERROR;
    }
    receiver.accepted.push(body.trim_matches('"').to_owned());
    StatusCode::OK
}
