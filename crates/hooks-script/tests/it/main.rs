//! Scripts, through a dispatcher and real engine processes.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod limits;
mod requests;

use hooks_dispatch::testing::{Sent, TestKit};
use hooks_dispatch::{
    Dispatcher, EndpointConfig, EndpointId, Error, Event, MemoryStore, Transformation,
    UnsignedRequest,
};
use hooks_script::JavaScript;

async fn create_kit() -> TestKit {
    let scripts = JavaScript::new(env!("CARGO_BIN_EXE_hooks-script-engine"));
    TestKit::with(Dispatcher::builder(MemoryStore::new()).transformer(scripts)).await.unwrap()
}

/// Wraps `statements` in a handler, where they start on line 2.
fn create_script(statements: &str) -> Transformation {
    Transformation::new(format!("function handler(webhook) {{\n{statements};\nreturn webhook;\n}}"))
}

async fn register_endpoint(tenant: &Dispatcher) -> EndpointId {
    tenant.register(EndpointConfig::new("https://a.example/hook").unwrap()).await.unwrap().id
}

/// Tries `transformation` on `event`, for a new endpoint of `tenant`.
async fn try_script(
    tenant: &Dispatcher,
    transformation: &Transformation,
    event: Event,
) -> Result<Option<UnsignedRequest>, Error> {
    tenant.try_transformation(register_endpoint(tenant).await, transformation, event).await
}

fn create_event(payload: &str) -> Event {
    Event::new("order.paid", payload.to_owned())
}

fn get_body(sent: &Sent) -> &str {
    str::from_utf8(&sent.body).unwrap()
}
