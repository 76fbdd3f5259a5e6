//! The dispatcher's error type.

use std::sync::Arc;

use hooks_core::{EndpointId, EventId, InvalidInput, TaskId, TenantId};
use hooks_store::StoreError;
use hooks_transport::{Blocked, BuildError};

use crate::{KeyError, TransformError};

/// The result of a call to the dispatcher.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from a call to the dispatcher. Unless it is [`Error::Store`], nothing was changed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input was rejected.
    #[error(transparent)]
    Invalid(#[from] InvalidInput),
    /// The URL names an address that the transport does not send to.
    #[error(transparent)]
    Blocked(#[from] Blocked),
    /// No tenant has this id or uid.
    #[error("there is no tenant {0:?}: create it, or register an endpoint for it, first")]
    UnknownTenant(String),
    /// The tenant has no such endpoint.
    #[error("this tenant has no endpoint {0}")]
    UnknownEndpoint(EndpointId),
    /// The tenant has no such event, or the event no such delivery.
    #[error("this tenant has no event {0}, or no such delivery of it")]
    UnknownEvent(EventId),
    /// The event's payload was erased.
    #[error("the payload of event {0} was erased, so it cannot be sent: publish a new event")]
    Erased(EventId),
    /// The tenant has no such task.
    #[error("this tenant has no task {0}: tasks are kept for 7 days after they end")]
    UnknownTask(TaskId),
    /// The endpoint is disabled or unavailable.
    #[error("endpoint {0} takes no deliveries: enable it first")]
    NotEnabled(EndpointId),
    /// Another tenant, endpoint or event has this uid.
    #[error("the uid {0:?} is taken: choose another")]
    UidTaken(String),
    /// The idempotency key belongs to the event with this id, which differs from the new event.
    #[error("this idempotency key belongs to a different event, {0}: use a new key")]
    IdempotencyConflict(EventId),
    /// The stored record of the tenant or endpoint with this id cannot be decoded.
    #[error("the stored record of {0} cannot be read: restore it from a backup, or remove it")]
    Unreadable(String),
    /// A transformation that was checked or tried did not run to its end.
    #[error(transparent)]
    Transform(#[from] TransformError),
    /// The master key is missing or wrong.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The tenant has a payload filter, and this node has no engine to evaluate it with.
    #[error(
        "an endpoint of tenant {0} has a payload filter, and this node cannot evaluate it: pass \
         `hooks_cel::Cel` to `Builder::filter_engine`"
    )]
    NoFilterEngine(TenantId),
    /// The store failed. A write may or may not have happened; an idempotency key makes it safe
    /// to publish again.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The default transport could not be set up.
    #[error(transparent)]
    Transport(#[from] Arc<BuildError>),
}
