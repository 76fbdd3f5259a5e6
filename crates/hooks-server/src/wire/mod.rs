//! The bodies of the routes that a command-line client needs. All paths are under `/api/v1`.
//!
//! | route | request | response |
//! |---|---|---|
//! | `GET /status` | | [`StatusOut`] |
//! | `GET /app/{app}/endpoint/{endpoint}/health` | | [`EndpointHealthOut`] |
//! | `GET /app/{app}/msg/{msg}/why` | `?iterator=` | [`List`] of [`WhyOut`], one per endpoint |
//! | `GET /app/{app}/msg/{msg}/endpoint/{endpoint}/why` | | [`WhyOut`] |
//! | `POST /app/{app}/msg/{msg}/endpoint/{endpoint}/resend` | | `{}` |
//! | `POST /app/{app}/endpoint/{endpoint}/recover` | [`ReplayIn`] | [`TaskOut`] |
//! | `POST /app/{app}/endpoint/{endpoint}/replay-missing` | [`ReplayIn`] | [`TaskOut`] |
//! | `POST /app/{app}/endpoint/{endpoint}/bulk-replay` | [`ReplayIn`] | [`TaskOut`] |
//! | `GET /background-task/{task}` | | [`TaskOut`] |
//!
//! Every error response is an [`ErrorOut`].

mod common;
mod operator;
mod repair;

pub(crate) use self::common::get_status_code;
pub use self::common::{ErrorDetail, ErrorOut, List, MessageStatus, Time, ValidationError};
pub use self::operator::{
    BacklogOut, BreakerOut, DeliveryStatsOut, EndpointHealthOut, EndpointStatusOut, StatusOut,
    WhyOut,
};
pub use self::repair::{ReplayIn, TaskData, TaskOut, TaskState};
