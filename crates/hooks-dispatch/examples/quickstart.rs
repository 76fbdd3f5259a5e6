//! Sends one webhook to a receiver in the same process. The receiver checks the signature, fails
//! the first time, and accepts the retry.
//!
//! ```sh
//! cargo run --example quickstart
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use hooks_dispatch::{Clock, Dispatcher, EndpointConfig, Event, MemoryStore, Policy, SystemClock};
use hooks_verify::{Scheme, Verifier};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/hooks", listener.local_addr()?);

    // The sender. By default it waits a minute before a retry, and sends only to public addresses.
    let dispatcher = Dispatcher::builder(MemoryStore::new())
        .policy(Policy::table([Duration::from_secs(1)]))
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let worker = dispatcher.start_worker();
    let endpoint = dispatcher.register(EndpointConfig::new(url)?).await?;

    // The receiver needs only the endpoint's secret.
    let verifier = Verifier::new(Scheme::native(), [endpoint.secret()])?;
    let receiver = Arc::new(Receiver { verifier, has_failed: AtomicBool::new(false) });
    let app = Router::new().route("/hooks", post(receive_webhook)).with_state(receiver);
    tokio::spawn(axum::serve(listener, app).into_future());

    let published = dispatcher.publish(Event::new("order.paid", r#"{"order": 42}"#)).await?;
    for delivery in dispatcher.outcomes(&published).await? {
        println!("sender: {} is {}", delivery.id, delivery.state);
        for attempt in dispatcher.attempts(delivery.id).await? {
            println!("  attempt at {}: {}", attempt.at, attempt.outcome);
        }
        ensure!(delivery.state.is_delivered(), "{} was not delivered", delivery.id);
    }

    worker.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

struct Receiver {
    verifier: Verifier,
    has_failed: AtomicBool,
}

async fn receive_webhook(
    receiver: State<Arc<Receiver>>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let Ok(payload) = receiver.verifier.verify(&headers, &body, SystemClock.now().as_secs()) else {
        return StatusCode::UNAUTHORIZED;
    };
    let failed_before = receiver.has_failed.swap(true, Ordering::Relaxed);
    let status = if failed_before { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    println!("receiver: verified {}, responding with {status}", String::from_utf8_lossy(&payload));
    status
}
