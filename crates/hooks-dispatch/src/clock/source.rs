//! The [`Clock`] trait.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hooks_core::Timestamp;

/// The future that [`Clock::sleep_until`] returns.
pub type Sleep = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A source of the current time and of timers. The time may step forward or back.
pub trait Clock: Send + Sync + 'static {
    /// Returns the current time.
    fn now(&self) -> Timestamp;

    /// Returns a future that completes at `time`, or immediately if `time` has passed.
    fn sleep_until(&self, time: Timestamp) -> Sleep;

    /// Returns a clock that runs at the same rate from any origin, and never steps. A clock that
    /// wraps another should forward this call. With `None`, the default, a dispatcher cannot tell
    /// a forward step from time that has elapsed.
    fn monotonic(&self) -> Option<Arc<dyn Clock>> {
        None
    }

    /// Returns a future that completes once `duration` has elapsed, on the
    /// [monotonic](Self::monotonic) clock if there is one.
    fn sleep(&self, duration: Duration) -> Sleep {
        match self.monotonic() {
            Some(monotonic) => monotonic.sleep_until(monotonic.now() + duration),
            None => self.sleep_until(self.now() + duration),
        }
    }
}
