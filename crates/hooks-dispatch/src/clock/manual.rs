//! A clock for tests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hooks_core::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::source::{Clock, Sleep};

/// A clock for tests that moves only when it is advanced or set. Clones share the same time.
///
/// ```
/// use std::time::Duration;
/// use hooks_dispatch::{Clock, ManualClock};
///
/// let clock = ManualClock::new();
/// let start = clock.now();
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(clock.now().since(start).as_secs(), 60);
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<ClockState>>);

#[derive(Debug)]
struct ClockState {
    wall: Timeline,
    monotonic: Timeline,
}

#[derive(Debug, Default)]
struct Timeline {
    now: Timestamp,
    /// Woken in order of time, then of registration, so that a run is deterministic.
    sleepers: BTreeMap<Timestamp, Vec<oneshot::Sender<()>>>,
}

impl ManualClock {
    /// Creates a clock at 2030-01-01T00:00:00Z.
    pub fn new() -> Self {
        Self::at(Timestamp::from_micros(1_893_456_000_000_000))
    }

    /// Creates a clock at `time`.
    pub fn at(time: Timestamp) -> Self {
        let wall = Timeline { now: time, sleepers: BTreeMap::new() };
        Self(Arc::new(Mutex::new(ClockState { wall, monotonic: Timeline::default() })))
    }

    /// Lets `duration` elapse at once, and completes the sleeps that are due.
    pub fn advance(&self, duration: Duration) {
        let mut state = self.0.lock();
        let time = state.wall.now + duration;
        state.set_time(time);
    }

    /// [Advances](Self::advance) the clock to a later `time`, or [steps](Self::step_to) it back to
    /// an earlier one.
    pub fn set(&self, time: Timestamp) {
        self.0.lock().set_time(time);
    }

    /// Changes the time to `time` while none elapses, as an administrator or NTP does.
    ///
    /// ```
    /// use std::time::Duration;
    /// use futures_util::FutureExt;
    /// use hooks_dispatch::{Clock, ManualClock};
    ///
    /// let clock = ManualClock::new();
    /// let mut timer = clock.sleep(Duration::from_secs(5));
    /// clock.step_to(clock.now() + Duration::from_hours(1));
    /// assert!((&mut timer).now_or_never().is_none());
    /// clock.advance(Duration::from_secs(5));
    /// assert!(timer.now_or_never().is_some());
    /// ```
    pub fn step_to(&self, time: Timestamp) {
        self.0.lock().wall.set_time(time);
    }

    /// The time that has elapsed, which is the time of the monotonic clock.
    pub(crate) fn get_monotonic_time(&self) -> Timestamp {
        self.0.lock().monotonic.now
    }

    /// Returns a future that completes at `time` on the monotonic clock.
    pub(crate) fn sleep_until_monotonic(&self, time: Timestamp) -> Sleep {
        self.0.lock().monotonic.add_sleeper(time, self.clone())
    }
}

impl ClockState {
    fn set_time(&mut self, time: Timestamp) {
        self.monotonic.set_time(self.monotonic.now + time.since(self.wall.now));
        self.wall.set_time(time);
    }
}

impl Timeline {
    fn set_time(&mut self, time: Timestamp) {
        self.now = time;
        // Dropping a sender ends its sleep.
        self.sleepers.extract_if(..=time, |_, _| true).for_each(drop);
    }

    /// The future owns `clock`, because dropping the last clone would end the sleep.
    fn add_sleeper(&mut self, time: Timestamp, clock: ManualClock) -> Sleep {
        let (sender, receiver) = oneshot::channel();
        if time > self.now {
            self.sleepers.entry(time).or_default().push(sender);
        }
        Box::pin(async move {
            receiver.await.ok();
            drop(clock);
        })
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        self.0.lock().wall.now
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        self.0.lock().wall.add_sleeper(time, self.clone())
    }

    fn monotonic(&self) -> Option<Arc<dyn Clock>> {
        Some(Arc::new(MonotonicClock(self.clone())))
    }
}

struct MonotonicClock(ManualClock);

impl Clock for MonotonicClock {
    fn now(&self) -> Timestamp {
        self.0.get_monotonic_time()
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        self.0.sleep_until_monotonic(time)
    }
}
