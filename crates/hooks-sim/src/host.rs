//! The simulated machine of one node: its clock, and the faults that affect it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hooks_dispatch::{Clock, ManualClock, MemoryStore, Sleep, Timestamp};
use hooks_store::testing::Fault;
use parking_lot::Mutex;

use crate::history::SharedHistory;
use crate::scenario::Scenario;

/// The bound on a node's store calls and clock reads. Only a busy loop reaches it.
const MAX_STEPS: u64 = 1_000_000;

/// The state that all nodes share.
pub(crate) struct SharedState {
    pub(crate) true_clock: ManualClock,
    pub(crate) store: MemoryStore,
    pub(crate) history: SharedHistory,
    pub(crate) scenario: Scenario,
}

/// The machine that a node runs on.
pub(crate) struct Host {
    pub(crate) name: usize,
    pub(crate) shared_state: Arc<SharedState>,
    pub(crate) random: Mutex<fastrand::Rng>,
    pub(crate) session: AtomicU64,
    pub(crate) fault_plan: Mutex<FaultPlan>,
    clock: ManualClock,
    /// The true time at which `clock` was last moved.
    synced_at: Mutex<Timestamp>,
    step_count: AtomicU64,
}

pub(crate) struct HostClock(pub(crate) Arc<Host>);

impl Clock for HostClock {
    fn now(&self) -> Timestamp {
        self.0.count_step();
        self.0.clock.now()
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        self.0.clock.sleep_until(time)
    }

    fn monotonic(&self) -> Option<Arc<dyn Clock>> {
        self.0.clock.monotonic()
    }
}

#[derive(Default)]
pub(crate) struct FaultPlan {
    /// Until this time the process receives nothing, and its clock does not advance.
    pub(crate) paused_until: Timestamp,
    /// Until this time the process can reach receivers but not the store.
    pub(crate) partitioned_until: Timestamp,
    /// How far the wall clock is ahead of the true time.
    pub(crate) clock_offset_secs: i64,
    /// Whether one store call in six has a fault.
    pub(crate) has_store_faults: bool,
}

impl Host {
    pub(crate) fn new(name: usize, shared_state: &Arc<SharedState>, random: fastrand::Rng) -> Self {
        Self {
            name,
            shared_state: shared_state.clone(),
            random: Mutex::new(random),
            session: AtomicU64::new(0),
            step_count: AtomicU64::new(0),
            fault_plan: Mutex::default(),
            clock: ManualClock::at(shared_state.true_clock.now()),
            synced_at: Mutex::new(shared_state.true_clock.now()),
        }
    }

    /// Detects a busy loop, which would hang the run: time advances only when every task waits.
    fn count_step(&self) {
        assert!(
            self.step_count.fetch_add(1, Ordering::Relaxed) < MAX_STEPS,
            "a node made {MAX_STEPS} calls: it is in a busy loop"
        );
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.shared_state.true_clock.now() < self.fault_plan.lock().paused_until
    }

    /// Lets the true time elapse on the host's clock and applies its offset, unless it is paused.
    pub(crate) fn sync_clock(&self) {
        if self.is_paused() {
            return;
        }
        let now = self.shared_state.true_clock.now();
        self.clock.advance(now.since(mem::replace(&mut *self.synced_at.lock(), now)));
        let offset_micros = self.fault_plan.lock().clock_offset_secs * 1_000_000;
        self.clock.step_to(Timestamp::from_micros(now.as_micros() + offset_micros));
    }

    pub(crate) fn set_clock_offset(&self, offset_secs: i64) {
        self.fault_plan.lock().clock_offset_secs = offset_secs;
        self.sync_clock();
    }

    /// Waits for `duration` of true time, and then for the end of any pause.
    pub(crate) fn sleep(self: &Arc<Self>, duration: Duration) -> impl Future<Output = ()> + use<> {
        let host = self.clone();
        let mut until = self.shared_state.true_clock.now() + duration;
        async move {
            loop {
                until = until.max(host.fault_plan.lock().paused_until);
                if host.shared_state.true_clock.now() >= until {
                    return;
                }
                host.shared_state.true_clock.sleep_until(until).await;
            }
        }
    }

    pub(crate) fn select_fault(self: &Arc<Self>, method: &'static str) -> Option<Fault> {
        self.count_step();
        let history = &mut *self.shared_state.history.lock();
        history.record_trace((self.name, method));
        if method == "join" {
            self.session.store(history.next_tick(), Ordering::Relaxed);
        }
        if self.is_paused() {
            return Some(Fault::Stall(Box::pin(self.sleep(Duration::ZERO))));
        }
        let fault_plan = self.fault_plan.lock();
        let random = &mut *self.random.lock();
        if self.shared_state.true_clock.now() < fault_plan.partitioned_until {
            return Some(Fault::Reject);
        }
        if !fault_plan.has_store_faults {
            return None;
        }
        let choice = random.u8(..30);
        if choice >= 5 {
            return None;
        }
        let delay = self.sleep(Duration::from_millis(random.u64(1..800)));
        history.record_trace(("fault", choice));
        Some(match choice {
            0 => Fault::Reject,
            1 => Fault::LoseReply,
            2 => Fault::Stall(Box::pin(delay)),
            3 => Fault::StallReply(Box::pin(delay)),
            _ => Fault::Postpone(Box::new(|call| {
                tokio::spawn(async move {
                    delay.await;
                    call.await;
                });
            })),
        })
    }
}
