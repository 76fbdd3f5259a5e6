//! The model and the decisions of the hooks dispatcher: routing, retries, the circuit breaker, flow
//! control, batching and fairness.
//!
//! This crate does no I/O and reads no clock. Time and randomness are arguments, so a week of
//! retries is tested in milliseconds, and every store behaves the same.
//!
//! The data model is at the crate root, and `hooks-dispatch` re-exports the part that senders use.
//! [`policy`] has the decisions about one value, [`scheduler`] is a worker's state machine,
//! [`queue`] has the types that a worker exchanges with a store, and [`fair_share`] divides a
//! resource between tenants.

#![forbid(unsafe_code)]

pub mod fair_share;
mod model;
pub mod policy;
pub mod queue;
mod request;
pub mod scheduler;

pub use self::model::attempt::Attempt;
pub use self::model::delivery::{
    Delivery, DeliveryCounts, DeliveryState, DeliveryStatus, Reason, TerminalState,
};
pub use self::model::endpoint::{DeliveryMode, Endpoint, EndpointConfig, EndpointStatus, Rate};
pub use self::model::event::{Event, StoredEvent};
pub use self::model::event_summary::EventSummary;
pub use self::model::filter::Filter;
pub use self::model::headers::Headers;
pub use self::model::health::{BreakerState, FailureRun, Health, Unavailable, UnavailableReason};
pub use self::model::id::{
    AttemptId, DeliveryId, EndpointId, EventId, Id, TaskId, TenantId, WorkerId,
};
pub use self::model::invalid::InvalidInput;
pub use self::model::notice::Notice;
pub use self::model::oauth::{ClientAuthentication, JwtAssertion, OAuthConfig};
pub use self::model::ordering_key::OrderingKeyHash;
pub use self::model::outcome::{Failure, FailureKind, Outcome, RESPONSE_LIMIT_BYTES, Response};
pub use self::model::payload_filter::{CompiledFilter, FilterEngine, FilterEvaluation, FilterMiss};
pub use self::model::pem::Pem;
pub use self::model::repair::{Repair, RepairAction};
pub use self::model::retry_policy::{Breaker, Jitter, Policy, Schedule};
pub use self::model::routing::{Audience, FilterMissRange, Routing, SkipReason};
pub use self::model::secret::{RetiredSecret, Secret};
pub use self::model::signing::{MessageSignature, Signing, StandardVersion};
pub use self::model::stats::{DeliveryStats, Period, StatsKey};
pub use self::model::task::{Task, TaskCounts, TaskStatus};
pub use self::model::tenant::{Metadata, Tenant, TenantConfig, TenantRef};
pub use self::model::time::Timestamp;
pub use self::model::transformation::{Transformation, UnsignedRequest};
pub use self::model::url::EndpointUrl;
pub use self::model::why::Why;
pub use self::model::{log, sealed_headers};
pub use self::policy::cached_endpoint::{CachedEndpoint, RecordVersion};
pub use self::policy::repair::{ExpectedState, RepairDecision, Requeue};
pub use self::policy::retry::OutcomeClass;
pub use self::policy::routes::{RouteTarget, Routes};
pub use self::request::batch::{ArrayOrConcatenation, BatchCapacity, BatchSerializer};
pub use self::request::builder::{BuildRequestError, PreparedRequest, RequestBuilder};
pub use self::request::header_names::HeaderNames;
pub use self::request::oauth;
