//! End-to-end tests with real sockets, real processes and third-party verifiers.

mod crashes;
mod deliver_file;
mod endpoints;
mod fixture;
mod idempotency;
mod processes;
mod resolver_outage;
mod retries;
mod rotation;
mod routing;
mod schemes;
mod secret_leaks;
mod send_context;
mod sending;
mod stripe;
mod tenants;
mod validation;
