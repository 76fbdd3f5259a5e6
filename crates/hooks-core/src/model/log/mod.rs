//! The types of event logs, which stores keep and `hooks-stream` reads.

mod event;
mod id;
mod vector_time;

pub use self::event::{Entry, LoggedEvent};
pub use self::id::{AggregateId, EmitterId, LogId};
pub use self::vector_time::VectorTime;
