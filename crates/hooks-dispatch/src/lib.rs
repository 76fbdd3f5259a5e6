//! Sends webhooks from your own process: signed, retried, and kept in a store of your choice.
//!
//! A [`Dispatcher`] registers endpoints, publishes events and reads their history. A
//! [`Worker`] delivers them; any number can share one store, on any number of nodes.
//!
//! ```no_run
//! use hooks_dispatch::{Dispatcher, EndpointConfig, Event, MemoryStore};
//!
//! # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
//! let dispatcher = Dispatcher::builder(MemoryStore::new()).build().await?;
//! let worker = dispatcher.start_worker();
//!
//! let endpoint = dispatcher.register(EndpointConfig::new("https://example.com/hooks")?).await?;
//! println!("the receiver verifies with {}", endpoint.secret());
//!
//! let published = dispatcher.publish(Event::new("order.paid", r#"{"order": 42}"#)).await?;
//! println!("{:?}", dispatcher.outcomes(&published).await?);
//! worker.shutdown(std::time::Duration::from_secs(10)).await;
//! # Ok(()) }
//! ```
//!
//! The [`testing`] module lets you test your own webhooks with no sockets and no sleeps.

#![forbid(unsafe_code)]

mod api;
mod builder;
mod clock;
mod config;
mod dispatcher;
mod encryption;
mod endpoint_reader;
mod error;
mod maintenance;
mod notices;
mod oauth;
mod panics;
mod publish;
mod random;
mod records;
mod resources;
mod store_turns;
mod telemetry;
pub mod testing;
mod transformer;
mod worker;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use hooks_core::{
    ArrayOrConcatenation, Attempt, AttemptId, Audience, BatchCapacity, BatchSerializer, Breaker,
    BreakerState, ClientAuthentication, CompiledFilter, Delivery, DeliveryCounts, DeliveryId,
    DeliveryMode, DeliveryState, DeliveryStats, DeliveryStatus, Endpoint, EndpointConfig,
    EndpointId, EndpointStatus, EndpointUrl, Event, EventId, EventSummary, Failure, FailureKind,
    FailureRun, Filter, FilterEngine, FilterEvaluation, FilterMiss, FilterMissRange, HeaderNames,
    Headers, Health, InvalidInput, Jitter, JwtAssertion, MessageSignature, Metadata, Notice,
    OAuthConfig, Outcome, Pem, Period, Policy, Rate, Reason, Repair, RepairAction, Response,
    RetiredSecret, Routing, Schedule, Secret, Signing, SkipReason, StandardVersion, StoredEvent,
    Task, TaskCounts, TaskId, TaskStatus, Tenant, TenantConfig, TenantId, TenantRef, Timestamp,
    Transformation, Unavailable, UnavailableReason, UnsignedRequest, Why,
};
pub use hooks_store::{AttemptScope, MemoryStore, Seek, Store, StoreError};
pub use hooks_transport::{
    Blocked, EndpointTls, HttpTransport, IpNet, Request, SendContext, SendError, Transport,
};
pub use http::{HeaderName, HeaderValue, Method, StatusCode, Uri};

pub use self::api::documents::{SealedDocument, SealedDocuments};
pub use self::api::operator::Operator;
pub use self::api::paging::{MAX_SEARCH_PAGE_BYTES, Page};
pub use self::api::precheck::Precheck;
pub use self::api::statistics::Backlog;
pub use self::builder::Builder;
pub use self::clock::{Clock, ManualClock, Sleep, SystemClock};
pub use self::config::Freshness;
pub use self::dispatcher::Dispatcher;
pub use self::encryption::{KeyError, KeyStatus, MasterKey};
pub use self::error::{Error, Result};
pub use self::maintenance::archive::ArchivedEndpoint;
pub use self::notices::Notices;
pub use self::publish::append::Published;
pub use self::random::{Random, SeededRandom, SystemRandom};
pub use self::resources::{FairSemaphore, Permit, Resources, ShareKey};
pub use self::transformer::{TransformContext, TransformError, Transformer};
pub use self::worker::{ShutdownReport, StopReason, Worker};
