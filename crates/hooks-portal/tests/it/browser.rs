//! Real Chromium, driven by `browser.py`, against a real server and receiver.

use std::env;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use hooks_dispatch::{Dispatcher, EndpointConfig, Event, MemoryStore, Seek, TenantConfig};
use hooks_portal::Portal;
use hooks_server::service::Grant;
use hooks_server::{Server, Settings};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::fixture::{ADMIN_TOKEN, TOKEN_LIFETIME};

#[tokio::test]
#[ignore = "needs Chromium and Playwright: run `cargo xtask test`"]
async fn a_customer_repairs_an_endpoint_and_the_operator_views_each_page() {
    let python = env::var("HOOKS_TEST_PYTHON").expect("HOOKS_TEST_PYTHON names an interpreter");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let builder = Dispatcher::builder(MemoryStore::new());
    let dispatcher = builder.allow_network("127.0.0.1/32".parse().unwrap()).build().await.unwrap();
    let _worker = dispatcher.start_worker();
    let mut settings = Settings::new(ADMIN_TOKEN.parse().unwrap(), &origin).unwrap();
    // The dispatcher's policy gives up on a 404 at once.
    settings.endpoint_policy = None;
    let server = Server::new(dispatcher.clone(), settings);
    let portal = Portal::new(server.clone(), "/settings/webhooks").unwrap();
    let receivers = Router::new()
        .route("/right", post(async || "thanks"))
        .route("/wrong", post(async || (StatusCode::NOT_FOUND, "<h1>No such page</h1>")))
        .route("/down", post(async || StatusCode::BAD_GATEWAY));
    tokio::spawn(axum::serve(listener, portal.router().merge(receivers)).into_future());

    describe_orders(&server).await;
    let broken = dispatcher.tenant("globex");
    broken.register(EndpointConfig::new(format!("{origin}/down")).unwrap()).await.unwrap();
    broken.publish_all(vec![Event::new("order.paid", "{}"); 30]).await;
    let moved = dispatcher.tenant("initech");
    moved.register(EndpointConfig::new(format!("{origin}/wrong")).unwrap()).await.unwrap();
    moved.publish(Event::new("order.paid", "{}")).await.unwrap();
    let acme = dispatcher.create_tenant(TenantConfig::new("acme")).await.unwrap().id;
    let token = server.tokens().issue(acme, &Grant::full(), TOKEN_LIFETIME).await.unwrap();

    let mut script = Command::new(python);
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/browser.py")).kill_on_drop(true);
    script.args([&origin, &portal.link(&token), &portal.url(), ADMIN_TOKEN]);
    let ended = tokio::time::timeout(Duration::from_mins(5), script.status()).await;
    assert!(ended.unwrap().unwrap().success());

    let deliveries =
        dispatcher.tenant(acme).search_deliveries(None, Seek::newest(9)).await.unwrap();
    assert!(matches!(&deliveries.items[..], [only] if only.state.is_delivered()));
}

async fn describe_orders(server: &Server) {
    for (name, description) in [("order.paid", "It was paid for."), ("order.sent", "It has left.")]
    {
        let described = server.event_types().put(name, |entry, _| {
            let properties = json!({"order": {"type": "integer", "minimum": 1}});
            entry.schemas.insert("1".into(), json!({"type": "object", "properties": properties}));
            entry.description = description.into();
            entry.group_name = Some("Orders".into());
            Ok(())
        });
        described.await.unwrap();
    }
}
