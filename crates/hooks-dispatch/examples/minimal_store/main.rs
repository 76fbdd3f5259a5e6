//! The smallest store that a dispatcher can run on: the required methods of the four required
//! traits, written on the public API of `hooks-store` alone. It delivers one event, and its tests
//! are the conformance suite.
//!
//! The store favours clarity over speed: one mutex, `BTreeMap`s and linear scans. Read `store.rs`
//! first, and then one file for each trait.
//!
//! ```sh
//! cargo run --example minimal_store
//! cargo test --example minimal_store
//! ```

mod catalog;
mod documents;
mod history;
mod leases;
mod queue;
mod store;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::post;
use hooks_dispatch::{Dispatcher, EndpointConfig, Event};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use self::store::MinimalStore;

#[tokio::main]
async fn main() -> Result<()> {
    let (url, mut bodies) = start_receiver().await?;
    let dispatcher = Dispatcher::builder(MinimalStore::default())
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let tenant = dispatcher.tenant("acme");
    tenant.register(EndpointConfig::new(url)?).await?;
    let worker = dispatcher.start_worker();

    tenant.publish(Event::new("order.paid", r#"{"order":42}"#)).await?;
    let body = tokio::time::timeout(Duration::from_secs(60), bodies.recv()).await?;
    let body = body.context("the receiver stopped")?;
    println!("receiver: {body}");
    ensure!(body == r#"{"order":42}"#, "unexpected body {body}");

    worker.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

/// Starts an HTTP server. Returns its URL and a channel of the request bodies that it receives.
async fn start_receiver() -> Result<(String, mpsc::Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/hooks", listener.local_addr()?);
    let (sender, bodies) = mpsc::channel(8);
    let handle_request = move |body: String| async move { drop(sender.send(body).await) };
    let router = Router::new().route("/hooks", post(handle_request));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok((url, bodies))
}

hooks_store::conformance_tests!(async { MinimalStore::default() });

#[cfg(test)]
mod tests {
    use hooks_dispatch::{Error, StoreError};

    use super::*;

    #[test]
    fn a_dispatcher_delivers_an_event() -> Result<()> {
        main()
    }

    #[tokio::test]
    async fn an_absent_capability_is_named_in_the_error() -> Result<()> {
        let dispatcher = Dispatcher::builder(MinimalStore::default()).build().await?;
        let error = dispatcher.operator().backlog().await.expect_err("the store has no statistics");
        assert!(matches!(error, Error::Store(StoreError::Unsupported("statistics"))), "{error:?}");
        assert!(
            error.to_string().contains("does not offer the capability `statistics`"),
            "{error}"
        );
        Ok(())
    }
}
