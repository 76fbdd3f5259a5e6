//! Detects steps of the wall clock, by comparing it with the monotonic clock.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::Timestamp;
use hooks_core::policy::clock_step::ClockStep;
use parking_lot::Mutex;

use super::source::{Clock, Sleep};

/// How long pruning ignores a forward step.
const FORWARD_STEP_GRACE: Duration = Duration::from_hours(24);

/// A wall clock and its monotonic clock.
#[derive(Clone)]
pub(crate) struct Clocks {
    pub(crate) wall: Arc<dyn Clock>,
    pub(crate) monotonic: Arc<dyn Clock>,
}

/// The times that both clocks showed at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockReading {
    pub(crate) wall: Timestamp,
    pub(crate) monotonic: Timestamp,
}

impl Clocks {
    pub(crate) fn new(wall: Arc<dyn Clock>) -> Self {
        let monotonic = wall.monotonic().unwrap_or_else(|| {
            Arc::new(NonDecreasingClock { wall: wall.clone(), last: Mutex::default() })
        });
        Self { wall, monotonic }
    }

    /// Reads the monotonic clock first, so that a timer that is derived from the reading is never
    /// late.
    pub(crate) fn read(&self) -> ClockReading {
        let monotonic = self.monotonic.now();
        ClockReading { wall: self.wall.now(), monotonic }
    }

    /// Reads both clocks, and returns the step of the wall clock since `previous`, if there is one.
    pub(crate) fn read_since(&self, previous: ClockReading) -> (ClockReading, Option<ClockStep>) {
        let detect_step = || {
            let reading = self.read();
            (reading, ClockStep::detect(previous.predict_wall_time(reading), reading.wall))
        };
        match detect_step() {
            (reading, None) => (reading, None),
            // The thread may have been suspended between its reads of the two clocks.
            (_, Some(_)) => detect_step(),
        }
    }
}

impl ClockReading {
    /// The time that the wall clock shows at `later` if it does not step.
    fn predict_wall_time(self, later: Self) -> Timestamp {
        self.wall + later.monotonic.since(self.monotonic)
    }

    /// The monotonic time at which the wall clock shows `time` if it does not step.
    pub(crate) fn to_monotonic(self, time: Timestamp) -> Timestamp {
        self.monotonic + time.since(self.wall)
    }
}

/// The time by which expired data is removed. A removal cannot be undone, so this clock follows a
/// forward step only after [`FORWARD_STEP_GRACE`], and not at all if the step is corrected by then.
#[derive(Default)]
pub(crate) struct PruningClock {
    last_trusted: Option<ClockReading>,
}

impl PruningClock {
    pub(crate) fn read(&mut self, clocks: &Clocks) -> Timestamp {
        let trusted = *self.last_trusted.get_or_insert_with(|| clocks.read());
        let (reading, step) = clocks.read_since(trusted);
        if let Some(step) = step
            && !step.is_backward()
            && reading.monotonic < trusted.monotonic + FORWARD_STEP_GRACE
        {
            return step.from;
        }
        self.last_trusted = Some(reading);
        reading.wall
    }
}

/// The monotonic clock of a [`Clock`] that has none: its time, without the backward steps.
struct NonDecreasingClock {
    wall: Arc<dyn Clock>,
    last: Mutex<Option<ClockReading>>,
}

impl NonDecreasingClock {
    fn read(&self) -> ClockReading {
        // Locked first, so that concurrent reads are in order of time.
        let mut last = self.last.lock();
        let wall = self.wall.now();
        let monotonic = last.map_or(Timestamp::MIN, |last| last.to_monotonic(wall));
        *last.insert(ClockReading { wall, monotonic })
    }
}

impl Clock for NonDecreasingClock {
    fn now(&self) -> Timestamp {
        self.read().monotonic
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        let reading = self.read();
        self.wall.sleep_until(reading.wall + time.since(reading.monotonic))
    }
}
