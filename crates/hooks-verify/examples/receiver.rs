//! A receiver with typed payloads and de-duplication.
//!
//! `HOOKS_SECRET=whsec_example cargo run -p hooks-verify --example receiver`

use axum::routing::post;
use axum::{Json, Router};
use hooks_verify::dedup::InMemory;
use hooks_verify::{Scheme, Verified, Verifier, VerifyLayer};

#[derive(serde::Deserialize)]
struct Order {
    id: u64,
}

async fn receive(order: Verified<Json<Order>>) {
    println!("order {}", order.id);
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secret = std::env::var("HOOKS_SECRET").map_err(|_| "set HOOKS_SECRET")?;
    let layer = VerifyLayer::new(Verifier::new(Scheme::native(), [secret])?)
        .dedup(InMemory::default())
        .on_refusal(|refusal| eprintln!("rejected: {refusal}"));
    let app = Router::new().route("/hooks", post(receive).layer(layer));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:8787").await?;
    println!("listening on http://{}/hooks", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
