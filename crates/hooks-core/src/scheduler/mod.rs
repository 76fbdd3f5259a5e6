//! A worker's decisions, as a state machine with no I/O. Only `hooks-dispatch` drives it.
//!
//! The driver reports each input to a `handle_*` method of [`Scheduler`], with the time. It then
//! calls the `poll_*` methods, executes what they return, and sleeps until the next input or the
//! [deadline](Scheduler::get_deadline). The store's side is the [lease protocol](crate::queue).
//!
//! ```text
//!  handle_published ---------------------+
//!                                        v
//!  store --- Lease, Read, Load ---> EndpointState ---> Slots ---> FlowControl ---> poll_jobs
//!    ^                              (one for each lease)  (fair turns)  (start rate)     |
//!    |                                   ^                                            request
//!    +------- Settle <--- ResultBuffer <-+------------------------------ handle_outcome <+
//! ```
//!
//! | module | decides |
//! |---|---|
//! | `leases` | which endpoints the worker claims, keeps and releases |
//! | `peers` | which other workers it evicts |
//! | `prefetch` | which deliveries of an endpoint are in memory |
//! | `payloads` | whose events fit in the memory budget |
//! | `endpoint_state`, `window` | whether an endpoint may send, and what |
//! | `ordering`, `ordered_reads`, `key_states` | which deliveries of an ordered endpoint must wait for which |
//! | `slots` | which endpoint sends next |
//! | `flow_control` | how fast requests start, publishers commit and notifications are served |
//! | `publish_usage` | whose publishes wait for a worker that is behind |
//! | `transition` | a delivery's next state after an attempt |
//! | `results` | when outcomes are saved |
//! | `clock_step` | which waits start again after the clock went back |
//! | `store_calls` | which store call comes next, and what its reply or failure means |

mod buffer;
mod clock_step;
mod endpoint_state;
mod flow_control;
mod job;
mod key_states;
mod leases;
mod ordered_reads;
mod ordering;
mod payloads;
mod peers;
mod prefetch;
mod publish_usage;
mod results;
mod settings;
mod slots;
mod store_calls;
mod transition;
mod window;
mod worker_state;

pub use self::buffer::EnqueueResult;
pub use self::flow_control::MAX_PUBLISH_DELAY;
pub(crate) use self::job::Route;
pub use self::job::{FinishedJob, Job};
pub use self::publish_usage::PublishUsage;
pub use self::results::SettleCall;
pub use self::settings::SchedulerSettings;
pub use self::store_calls::{LoadCall, StoreCall, StoreReply};
pub use self::worker_state::{JobPoll, Scheduler};
