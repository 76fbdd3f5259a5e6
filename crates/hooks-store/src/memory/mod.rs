//! The in-memory store. All its data is in one `State` behind one mutex.

mod catalog;
mod deliveries;
mod document_table;
mod documents;
mod event_log;
mod history;
mod leases;
mod log;
mod outbox;
mod paging;
mod queue;
mod retention;
mod state;
mod statistics;

pub use self::state::MemoryStore;
