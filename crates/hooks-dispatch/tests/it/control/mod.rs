//! Delivery control, on the manual clock and a scripted transport.

mod archive;
mod at_most_once;
mod batches;
mod certificates;
mod clock_steps;
mod endpoint_changes;
mod erasure;
mod failover;
mod failure_log;
mod fair_commits;
mod fair_maintenance;
mod fair_reads;
mod fair_semaphore;
mod fairness;
mod flow_control;
mod gone;
mod health;
mod large_publishes;
mod large_routes;
mod leases;
mod memory_budget;
mod noisy_tenants;
mod notices;
mod oauth;
mod oauth_refresh;
mod order;
mod ordering_keys;
mod panics;
mod payload_filters;
mod redaction;
mod repair_tasks;
mod resending;
mod retention;
mod searching;
mod shutdown;
mod stats;
mod stress;
mod transformations;
mod why;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use hooks_dispatch::testing::{Answer, Sent, TestKit};
use hooks_dispatch::{
    Builder, DeliveryId, DeliveryState, Dispatcher, EndpointConfig, EndpointId, Event, Notice,
    Notices, Published, Worker,
};

use crate::backend::Backend;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

async fn create_kit(backend: &Backend) -> TestKit {
    TestKit::with(backend.create_builder()).await.unwrap()
}

/// Builds another node that shares the clock and transport of `kit`.
async fn build_node(kit: &TestKit, builder: Builder) -> Dispatcher {
    builder.clock(kit.clock.clone()).transport(kit.transport.clone()).build().await.unwrap()
}

/// Replaces the worker of `kit` with a new one, and returns the old worker.
fn replace_worker(kit: &mut TestKit) -> Worker {
    std::mem::replace(&mut kit.worker, kit.dispatcher.start_worker())
}

/// Returns the configuration of an endpoint at `https://{name}.example/hook`.
fn configure_endpoint(name: impl std::fmt::Display) -> EndpointConfig {
    EndpointConfig::new(format!("https://{name}.example/hook")).unwrap()
}

fn get_host(sent: &Sent) -> &str {
    sent.uri.host().unwrap().trim_end_matches(".example")
}

async fn register_endpoint(dispatcher: &Dispatcher, config: EndpointConfig) -> EndpointId {
    dispatcher.register(config).await.unwrap().id
}

/// Creates an event whose payload is `number`.
fn create_numbered_event(number: usize) -> Event {
    Event::new("count", number.to_string())
}

async fn publish_event(dispatcher: &Dispatcher, event: Event) -> DeliveryId {
    dispatcher.publish(event).await.unwrap().deliveries().next().unwrap()
}

async fn publish_events(
    dispatcher: &Dispatcher,
    events: impl IntoIterator<Item = Event>,
) -> Vec<DeliveryId> {
    let published: Vec<Published> =
        dispatcher.publish_all(events).await.into_iter().map(Result::unwrap).collect();
    published.iter().flat_map(Published::deliveries).collect()
}

async fn get_state(kit: &TestKit, id: DeliveryId) -> DeliveryState {
    kit.dispatcher.delivery(id).await.unwrap().state
}

/// Removes the recorded requests and returns their bodies.
fn take_bodies(kit: &TestKit) -> Vec<String> {
    let sent = kit.transport.take_sent();
    sent.iter().map(|sent| String::from_utf8_lossy(&sent.body).into_owned()).collect()
}

/// Parses the payload numbers of a single or batched request.
fn parse_numbers(sent: &Sent) -> Vec<usize> {
    let body = str::from_utf8(&sent.body).unwrap();
    body.trim_matches(['[', ']']).split(',').map(|number| number.parse().unwrap()).collect()
}

fn respond_always(kit: &TestKit, answer: Answer) {
    kit.transport.answer_with(move |_| answer.clone());
}

/// Returns the peak number of concurrent requests, given that each takes `duration`.
fn compute_peak_concurrency<'a>(
    sent: impl IntoIterator<Item = &'a Sent>,
    duration: Duration,
) -> usize {
    let starts: Vec<_> = sent.into_iter().map(|sent| sent.at).collect();
    let overlapping =
        |index: usize| starts[index..].partition_point(|at| *at < starts[index] + duration);
    (0..starts.len()).map(overlapping).max().unwrap_or(0)
}

fn drain_notices(notices: &mut Notices) -> Vec<Notice> {
    std::iter::from_fn(|| tokio::task::unconstrained(notices.recv()).now_or_never().flatten())
        .collect()
}

/// A boolean that a test sets and a fault selector reads.
#[derive(Clone, Default)]
struct SharedFlag(Arc<AtomicBool>);

impl SharedFlag {
    fn set(&self, value: bool) {
        self.0.store(value, Ordering::SeqCst);
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Clears the flag and returns its previous value.
    fn take(&self) -> bool {
        self.0.swap(false, Ordering::SeqCst)
    }
}

async fn create_tenant_with_endpoints(kit: &TestKit, name: &str, endpoints: usize) -> Dispatcher {
    let tenant = kit.dispatcher.tenant(name);
    for index in 0..endpoints {
        register_endpoint(&tenant, configure_endpoint(format!("{name}{index}"))).await;
    }
    tenant
}

fn filter_by_tenant<'a>(sent: &'a [Sent], tenant: &'a str) -> impl Iterator<Item = &'a Sent> {
    sent.iter().filter(move |sent| get_host(sent).starts_with(tenant))
}
