//! The path of an event from `publish` to the store, and to the workers of this process.
//!
//! ```text
//! api::publish -> append -> router -> commit_queue -> group_commit -> Store::append -> worker
//!                   ^         |                                          |
//!                   |         +-> route_cache -> route_table             |
//!                   +------------------- the tenant's revision changed --+
//! ```
//!
//! An event is routed by cached endpoints, and the store accepts it only if the tenant is still at
//! that revision. So a publish needs no read, and yet is never routed by outdated endpoints.

pub(crate) mod append;
pub(crate) mod batch;
pub(crate) mod checkpoint;
mod commit_queue;
pub(crate) mod group_commit;
mod keyed_mutex;
pub(crate) mod payload_filters;
pub(crate) mod route_cache;
pub(crate) mod route_table;
pub(crate) mod router;
