//! A test kit for code that publishes webhooks. It uses no sockets and no sleeps.
//!
//! ```
//! use std::time::Duration;
//! use hooks_dispatch::testing::{Answer, TestKit};
//! use hooks_dispatch::{EndpointConfig, Event};
//!
//! # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
//! let kit = TestKit::new().await?;
//! kit.dispatcher.register(EndpointConfig::new("https://example.com/hooks")?).await?;
//! kit.transport.script([Answer::status(503)]);
//!
//! kit.dispatcher.publish(Event::new("order.paid", r#"{"order": 42}"#)).await?;
//! kit.run_until_idle().await;
//! assert_eq!(kit.transport.sent().len(), 1);
//!
//! kit.run_for(Duration::from_secs(120)).await;
//! let retry = &kit.transport.sent()[1];
//! assert_eq!(retry.header("webhook-event"), Some("order.paid"));
//! assert_eq!(retry.body, r#"{"order": 42}"#);
//! # Ok(()) }
//! ```

mod transport;

use std::time::Duration;

use hooks_core::Timestamp;
use hooks_core::queue::min_option;

pub use self::transport::{Answer, ScriptedTransport, Sent};
use crate::{Builder, Clock, Dispatcher, ManualClock, MemoryStore, Result, Worker};

/// A dispatcher with a running worker, a manual clock and a scripted transport.
#[derive(Debug)]
#[non_exhaustive]
pub struct TestKit {
    /// The dispatcher to pass to the code under test.
    pub dispatcher: Dispatcher,
    /// The dispatcher's clock.
    pub clock: ManualClock,
    /// The dispatcher's transport, which responds with 200 unless it is scripted otherwise.
    pub transport: ScriptedTransport,
    /// The worker that delivers the dispatcher's events.
    pub worker: Worker,
}

impl TestKit {
    /// Creates a kit with the default settings, on a new in-memory store.
    pub async fn new() -> Result<Self> {
        Self::with(Dispatcher::builder(MemoryStore::new())).await
    }

    /// Creates a kit with the store and settings of `builder`. Its clock and transport are
    /// replaced.
    pub async fn with(builder: Builder) -> Result<Self> {
        let clock = ManualClock::new();
        let transport = ScriptedTransport::new(clock.clone());
        let dispatcher = builder.clock(clock.clone()).transport(transport.clone()).build().await?;
        Ok(Self { worker: dispatcher.start_worker(), dispatcher, clock, transport })
    }

    /// Runs the worker until it can make no progress without the clock advancing.
    pub async fn run_until_idle(&self) {
        self.transport.run_until_idle(&[&self.worker]).await;
    }

    /// Advances the clock by `duration`, and runs the worker at each time at which work is due.
    pub async fn run_for(&self, duration: Duration) {
        self.transport.run_for(&[&self.worker], duration).await;
    }
}

/// The equivalents of [`TestKit`]'s methods for several workers that share a transport and its
/// clock.
impl ScriptedTransport {
    /// Runs `workers` until they can make no progress without the clock advancing. Returns the next
    /// time at which work is due, if there is one.
    pub async fn run_until_idle(&self, workers: &[&Worker]) -> Option<Timestamp> {
        loop {
            let count_before = self.request_count();
            let (delayed_count, mut next) = self.get_delayed_requests();
            let mut requests = 0;
            for worker in workers {
                let idle = worker.idle_with(usize::MAX).await;
                requests += idle.requests;
                next = min_option(next, idle.next_work);
            }
            // Idle means that every request in flight waits for the clock, and that none has started.
            if requests <= delayed_count && self.request_count() == count_before {
                return next;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Advances the clock by `duration`, and runs `workers` at each time at which work is due.
    pub async fn run_for(&self, workers: &[&Worker], duration: Duration) {
        let end = self.clock().now() + duration;
        loop {
            let next = self.run_until_idle(workers).await;
            if self.clock().now() >= end {
                return;
            }
            self.clock().set(next.map_or(end, |next| next.min(end)));
        }
    }
}
