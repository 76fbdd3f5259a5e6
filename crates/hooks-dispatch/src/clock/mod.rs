//! The dispatcher's source of time. No other module reads the system clock.
//!
//! What is stored or shown is dated by the wall clock. Timers run on the monotonic clock, so a step
//! of the wall clock neither shortens nor lengthens them.

mod manual;
mod source;
mod steps;
mod system;

pub use self::manual::ManualClock;
pub use self::source::{Clock, Sleep};
pub(crate) use self::steps::{ClockReading, Clocks, PruningClock};
pub use self::system::SystemClock;
