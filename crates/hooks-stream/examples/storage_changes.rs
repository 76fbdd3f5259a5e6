//! Pumps the changes of a Solid pod to a subscriber, who checks their RFC 9421 signatures.
//!
//! ```sh
//! cargo run --example storage_changes
//! ```

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use bytes::Bytes;
use hooks_dispatch::{Clock, Dispatcher, MemoryStore, Random, SystemClock, SystemRandom};
use hooks_stream::changes::{BaseUrl, Change, Notifier};
use hooks_verify::rfc9421::Rfc9421;
use hooks_verify::{Request, Scheme, Verifier};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const KEY_ID: &str = "https://pod.example/keys#notifications";

#[tokio::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let inbox = format!("http://{}/inbox", listener.local_addr()?);

    // A real pod generates its key once, and publishes the public key under the key's id.
    let scheme = Scheme::from(Rfc9421::default().key_ids([KEY_ID])?);
    let mut seed = [0; 32];
    SystemRandom.fill(&mut seed);
    let private_key = scheme.new_private_key(&seed).context("the scheme has private keys")?;

    let builder = Dispatcher::builder(MemoryStore::new());
    let dispatcher = builder.allow_network("127.0.0.1/32".parse()?).build().await?;
    let worker = dispatcher.start_worker();
    let base = BaseUrl::new("https://pod.example")?;
    let notifier = Notifier::new(dispatcher, base).solid(KEY_ID, private_key);
    let subscription = notifier.subscribe("/photos/", &inbox).await?;
    let mut received =
        start_receiver(listener, inbox, Verifier::new(scheme, subscription.public_key())?);

    // The storage layer only sends to a channel.
    let (changes, channel) = mpsc::channel(64);
    let pump = tokio::spawn(async move { notifier.pump_channel(channel).await });
    changes.send(Change::Created("/photos/cat.jpg".into())).await?;
    changes.send(Change::Created("/diary/monday.txt".into())).await?;
    changes.send(Change::Updated("/photos/cat.jpg".into())).await?;
    changes.send(Change::Deleted("/photos/cat.jpg".into())).await?;
    drop(changes);
    println!("pod: published {} changes", pump.await??.published);

    for _ in 0..3 {
        let next = tokio::time::timeout(Duration::from_secs(30), received.recv()).await?;
        let activity = next.context("the receiver has stopped")?;
        println!("subscriber: verified {activity}");
        ensure!(activity["object"] == "https://pod.example/photos/cat.jpg", "unexpected `object`");
    }
    worker.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

fn start_receiver(listener: TcpListener, url: String, verifier: Verifier) -> mpsc::Receiver<Value> {
    let verifier = Arc::new(verifier);
    let (activities, received) = mpsc::channel(16);
    let handler = async move |headers: HeaderMap, body: Bytes| {
        let request = Request { method: "POST", url: &url, headers: &headers };
        let verified = verifier.verify(request, &body, SystemClock.now().as_secs());
        let payload = verified.or(Err(StatusCode::UNAUTHORIZED))?;
        let activity = serde_json::from_slice(&payload).or(Err(StatusCode::BAD_REQUEST))?;
        activities.send(activity).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/inbox", post(handler))).into_future());
    received
}
