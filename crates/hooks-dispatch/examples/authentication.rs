//! Delivers to a receiver that has a private certificate, and requires both a client certificate
//! and an OAuth 2.0 access token. The receiver and the authorization server run in this process.
//!
//! ```sh
//! cargo run --example authentication
//! ```

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use hooks_dispatch::{
    ClientAuthentication, Dispatcher, EndpointConfig, Event, MemoryStore, OAuthConfig,
};
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

const ACCESS_TOKEN: &str = "an-opaque-access-token";

#[tokio::main]
async fn main() -> Result<()> {
    let server = generate_simple_self_signed(["127.0.0.1".into()])?;
    let client = generate_simple_self_signed(["sender.example".into()])?;
    let backend = start_http_server().await?;
    let receiver = start_tls_proxy(create_acceptor(&server, &client)?, backend).await?;

    let dispatcher = Dispatcher::builder(MemoryStore::new())
        .allow_network("127.0.0.1/32".parse()?)
        .build()
        .await?;
    let worker = dispatcher.start_worker();

    let authentication = ClientAuthentication::Post("open-sesame".into());
    let oauth = OAuthConfig::new(format!("https://{receiver}/token"), "shop", authentication)?;
    let config = EndpointConfig::new(format!("https://{receiver}/hooks"))?
        .oauth(oauth.scopes(["webhooks"]))
        .client_identity(client.signing_key.serialize_pem() + &client.cert.pem())
        .trusted_roots(server.cert.pem());
    dispatcher.register(config).await?;

    // Both requests use one token.
    for order in 1..=2 {
        let published =
            dispatcher.publish(Event::json("order.paid", &json!({"id": order}))?).await?;
        worker.idle().await;
        for delivery in published.deliveries() {
            let attempts = dispatcher.attempts(delivery).await?;
            ensure!(attempts.len() == 1 && attempts[0].outcome.is_success(), "{attempts:?}");
            println!("sender: order {order} got {}", attempts[0].outcome);
        }
    }
    worker.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

async fn start_http_server() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let router =
        Router::new().route("/token", post(issue_token)).route("/hooks", post(receive_event));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

async fn issue_token(form: String) -> Result<Json<Value>, StatusCode> {
    if !form.split('&').any(|pair| pair == "client_secret=open-sesame") {
        return Err(StatusCode::UNAUTHORIZED);
    }
    println!("authorization server: issued a token");
    Ok(Json(json!({"access_token": ACCESS_TOKEN, "token_type": "Bearer", "expires_in": 3600})))
}

async fn receive_event(headers: HeaderMap, body: String) -> StatusCode {
    if headers.get("authorization").is_none_or(|value| *value != format!("Bearer {ACCESS_TOKEN}")) {
        return StatusCode::UNAUTHORIZED;
    }
    println!("receiver: {body}");
    StatusCode::NO_CONTENT
}

/// Accepts only connections that present the certificate of `client`.
fn create_acceptor(
    server: &CertifiedKey<KeyPair>,
    client: &CertifiedKey<KeyPair>,
) -> Result<TlsAcceptor> {
    let mut roots = RootCertStore::empty();
    roots.add(client.cert.der().clone())?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?)
        .with_single_cert(vec![server.cert.der().clone()], key)?;
    Ok(Arc::new(config).into())
}

/// Terminates TLS in front of `backend`, as the receiver's load balancer would.
async fn start_tls_proxy(acceptor: TlsAcceptor, backend: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            tokio::spawn(async move {
                let mut client = handshake.await?;
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(backend).await?)
                    .await
            });
        }
    });
    Ok(address)
}
