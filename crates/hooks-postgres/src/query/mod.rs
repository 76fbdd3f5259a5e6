//! Queries over stored events and deliveries, and their retention.

mod history;
mod statistics;
