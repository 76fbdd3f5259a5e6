//! Secrets at rest.

mod documents;
mod dumps;
mod keys;

use std::time::Duration;

use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{Builder, Dispatcher, Endpoint, EndpointConfig, Event, MasterKey};
use hooks_store::testing::FaultyStore;

use crate::backend::Backend;

/// Long enough for workers to notice a new key and reseal.
const RESEAL_TIME: Duration = Duration::from_secs(120);

fn create_key(n: u8) -> MasterKey {
    MasterKey::from([n; 32])
}

fn create_keyless_builder(backend: &Backend) -> Builder {
    Dispatcher::builder(FaultyStore::new(backend.store.clone(), |_| None))
}

fn create_plaintext_builder(backend: &Backend) -> Builder {
    create_keyless_builder(backend).dangerous_store_secrets_in_clear()
}

fn create_keyed_builder(backend: &Backend, master: u8, old: &[u8]) -> Builder {
    let builder = create_keyless_builder(backend).master_key(create_key(master));
    old.iter().copied().map(create_key).fold(builder, Builder::old_master_key)
}

/// Builds another node, without a worker, that shares the clock and transport of `kit`.
async fn build_node(kit: &TestKit, builder: Builder) -> Dispatcher {
    builder.clock(kit.clock.clone()).transport(kit.transport.clone()).build().await.unwrap()
}

async fn register_endpoint(dispatcher: &Dispatcher) -> Endpoint {
    let url = "https://user:url-password@example.com/path-token?key=query-token";
    let mut config = EndpointConfig::new(url).unwrap();
    config.headers.set("x-endpoint", "endpoint-header-value").unwrap();
    dispatcher.register(config).await.unwrap()
}

fn create_event() -> Event {
    Event::new("order.paid", "plain-payload").header("x-event", "event-header-value").unwrap()
}
