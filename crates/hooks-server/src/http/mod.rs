//! The HTTP plumbing of the API: extractors, responses, middleware, the OpenAPI document and the
//! connection loop.
//!
//! A route is an ordinary axum handler. Unless the route is public, its first argument is a
//! [`Caller`](crate::service::Caller) or a [`TenantService`](crate::service::TenantService). A
//! request is authorized before its body is read.

mod admission;
mod auth;
mod error;
mod extract;
mod idempotency;
mod openapi;
mod paging;
mod response;
mod router;
mod serve;
mod state;

pub(crate) use self::auth::get_bearer_token;
pub(crate) use self::error::{ApiError, Result};
pub(crate) use self::extract::{IdempotencyKey, JsonBody, MessageBody, Query};
pub(crate) use self::paging::{Order, Paging};
pub(crate) use self::response::{Accepted, Created, Encoded, Json, PrometheusText, Upserted};
pub(crate) use self::router::ApiRouter;
pub use self::serve::{ConnectionLimits, serve};
pub(crate) use self::state::Access;
