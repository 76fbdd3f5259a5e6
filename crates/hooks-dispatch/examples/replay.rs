//! A customer's receiver rejects every request during an outage. This example explains why each
//! event did not arrive, replays the failed deliveries, and sends the missed events.
//!
//! ```sh
//! cargo run --example replay
//! ```

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use hooks_dispatch::{
    DeliveryId, DeliveryStatus, Dispatcher, EndpointConfig, Event, MemoryStore, Repair,
};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let receiver = format!("http://{}", listener.local_addr()?);
    let app = Router::new().route("/hooks", post(StatusCode::OK));
    tokio::spawn(axum::serve(listener, app).into_future());

    let dispatcher = Dispatcher::builder(MemoryStore::new())
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let worker = dispatcher.start_worker();
    let outage_start = dispatcher.now();

    // The URL has a typo, so each delivery gets a 404 and is dropped.
    let endpoint = dispatcher.register(EndpointConfig::new(format!("{receiver}/hoks"))?).await?.id;
    let mut events = Vec::new();
    for order in 1..=3 {
        let published = dispatcher.publish(create_paid_event(order)).await?;
        dispatcher.outcomes(&published).await?;
        events.push(published.id);
    }
    // The customer disables the endpoint, and misses an event.
    dispatcher.disable_endpoint(endpoint).await?;
    events.push(dispatcher.publish(create_paid_event(4)).await?.id);
    for &event in &events {
        println!("{event}: {}", dispatcher.why(event, endpoint).await?);
    }

    let fix_config = |config: &mut EndpointConfig| {
        config.url = format!("{receiver}/hooks").parse()?;
        config.disabled = false;
        Ok(())
    };
    dispatcher.update_endpoint(endpoint, fix_config).await?;
    for repair in [Repair::replay_failed(), Repair::send_missed()] {
        let task = dispatcher.repair(endpoint, repair.since(outage_start)).await?;
        let task = dispatcher.wait_for_task(task.id).await?;
        println!("{:?}: {} queued", task.repair.action, task.counts.changed);
    }

    for event in events {
        let delivery = dispatcher.outcome(DeliveryId { event, endpoint }).await?;
        println!("{event}: {}", dispatcher.why(event, endpoint).await?);
        ensure!(delivery.state.status() == DeliveryStatus::Delivered, "{event} was not delivered");
    }
    worker.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

fn create_paid_event(order: u32) -> Event {
    Event::new("order.paid", format!(r#"{{"order": {order}}}"#))
}
