//! The API, through its router and over real sockets.

#![allow(clippy::unwrap_used)]

mod access;
mod authentication;
mod bodies;
mod clients;
mod credentials;
mod endpoints;
mod filters;
mod fixture;
mod idempotency;
mod listings;
mod messages;
mod operations;
mod probes;
mod quotas;
mod rate_limits;
mod retry_schedules;
mod schemas;
mod serving;
