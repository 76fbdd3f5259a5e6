//! The API's handlers. [`routes`] lists every route with the token that it requires.

mod applications;
mod attempts;
mod auth;
mod deliveries;
mod diagnosis;
mod endpoint_bodies;
mod endpoint_certificates;
mod endpoint_oauth;
mod endpoint_secrets;
mod endpoints;
mod event_types;
mod fields;
mod history_query;
mod message_out;
mod messages;
mod paths;
mod probes;
mod publishing;
mod repairs;
mod retry_policy;
mod routes;
mod tasks;
mod transformations;
