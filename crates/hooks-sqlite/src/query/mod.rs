//! Read-only queries: history, counts and statistics.

mod counts;
mod history;
pub(crate) mod paging;
mod statistics;
