//! The operating system's clocks.

use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime};

use hooks_core::Timestamp;

use super::source::{Clock, Sleep};

/// The system's wall clock, with Tokio's timers.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        Box::pin(tokio::time::sleep(time.since(self.now())))
    }

    fn monotonic(&self) -> Option<Arc<dyn Clock>> {
        Some(Arc::new(MonotonicClock))
    }
}

/// The time since the process first read this clock.
struct MonotonicClock;

impl Clock for MonotonicClock {
    fn now(&self) -> Timestamp {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        Timestamp::MIN + ORIGIN.elapsed()
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        Box::pin(tokio::time::sleep(time.since(self.now())))
    }
}
