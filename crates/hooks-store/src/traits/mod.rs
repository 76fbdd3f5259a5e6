//! The traits that a store implements, with their argument and result types.

pub(crate) mod catalog;
pub(crate) mod documents;
pub(crate) mod event_log;
pub(crate) mod history;
pub(crate) mod notifications;
pub mod outbox;
pub(crate) mod prune;
pub(crate) mod queue;
pub(crate) mod statistics;
pub(crate) mod store;
