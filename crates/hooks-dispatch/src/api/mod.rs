//! The public methods of [`Dispatcher`](crate::Dispatcher), by subject.

mod authentication;
pub(crate) mod documents;
mod endpoints;
mod history;
mod notifications;
pub(crate) mod operator;
pub(crate) mod paging;
pub(crate) mod precheck;
mod publish;
mod repair;
mod retention;
mod search;
pub(crate) mod statistics;
mod tenants;
mod transformations;
