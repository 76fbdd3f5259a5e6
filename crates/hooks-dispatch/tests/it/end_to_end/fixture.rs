//! A dispatcher and its worker on the manual clock, with the real transport and a receiver.

use std::fmt::Debug;
use std::time::Duration;

use hooks_dispatch::{
    Builder, Clock, DeliveryId, DeliveryState, Dispatcher, Endpoint, EndpointConfig, Event, IpNet,
    ManualClock, Published, Response, Timestamp, Worker,
};
use hooks_test_support::receiver::{ReceivedRequest, Receiver};

use crate::backend::Backend;

pub(super) struct TestFixture {
    pub(super) clock: ManualClock,
    pub(super) dispatcher: Dispatcher,
    pub(super) receiver: Receiver,
    worker: Worker,
}

impl TestFixture {
    pub(super) async fn new(backend: &Backend) -> Self {
        Self::with_builder(backend.create_builder()).await
    }

    pub(super) async fn with_builder(builder: Builder) -> Self {
        let clock = ManualClock::new();
        let dispatcher = build_dispatcher(builder, &clock).await;
        let worker = dispatcher.start_worker();
        let receiver = Receiver::start();
        Self { clock, dispatcher, receiver, worker }
    }

    /// Builds a second node, without a worker.
    pub(super) async fn build_other_node(&self, backend: &Backend) -> Dispatcher {
        build_dispatcher(backend.create_builder(), &self.clock).await
    }

    /// Returns the configuration of an endpoint at `path` of the receiver.
    pub(super) fn configure_endpoint(&self, path: &str) -> EndpointConfig {
        EndpointConfig::new(self.receiver.url(path)).unwrap()
    }

    pub(super) async fn register_endpoint(&self, path: &str) -> Endpoint {
        self.dispatcher.register(self.configure_endpoint(path)).await.unwrap()
    }

    /// Publishes an event that goes to exactly one endpoint.
    pub(super) async fn publish(&self, event: Event) -> DeliveryId {
        get_only_delivery(&self.dispatcher.publish(event).await.unwrap())
    }

    /// Waits until the worker is idle, and returns the requests since the previous call.
    pub(super) async fn run_until_idle(&self) -> Vec<ReceivedRequest> {
        self.worker.idle().await;
        self.receiver.take_requests()
    }

    pub(super) async fn run_at(&self, time: Timestamp) -> Vec<ReceivedRequest> {
        self.clock.set(time);
        self.run_until_idle().await
    }

    pub(super) async fn run_after(&self, delay: Duration) -> Vec<ReceivedRequest> {
        self.run_at(self.now() + delay).await
    }

    pub(super) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(super) async fn get_state(&self, id: DeliveryId) -> DeliveryState {
        self.dispatcher.delivery(id).await.unwrap().state
    }

    /// Returns the due time of the next retry of `id`.
    pub(super) async fn get_due_time(&self, id: DeliveryId) -> Timestamp {
        match self.get_state(id).await {
            DeliveryState::Retrying { due } => due,
            other => panic!("not retrying: {other:?}"),
        }
    }

    /// Returns the stored response to the only attempt of `id`.
    pub(super) async fn get_response(&self, id: DeliveryId) -> Response {
        match expect_one(self.dispatcher.attempts(id).await.unwrap()).outcome {
            hooks_dispatch::Outcome::Answered(response) => response,
            failed => panic!("expected a response, got {failed:?}"),
        }
    }
}

pub(super) async fn build_dispatcher(builder: Builder, clock: &ManualClock) -> Dispatcher {
    let loopback: IpNet = "127.0.0.1/32".parse().unwrap();
    builder.clock(clock.clone()).allow_network(loopback).build().await.unwrap()
}

pub(super) fn create_event() -> Event {
    Event::new("order.paid", r#"{"order": 42}"#)
}

#[track_caller]
pub(super) fn get_only_delivery(published: &Published) -> DeliveryId {
    expect_one(published.deliveries().collect())
}

#[track_caller]
pub(super) fn expect_one<T: Debug>(mut items: Vec<T>) -> T {
    assert_eq!(items.len(), 1, "expected exactly one: {items:?}");
    items.remove(0)
}

/// Returns the sorted paths of `requests`.
pub(super) fn get_sorted_paths(requests: &[ReceivedRequest]) -> Vec<&str> {
    let mut paths: Vec<_> = requests.iter().map(|request| request.uri.path()).collect();
    paths.sort_unstable();
    paths
}
