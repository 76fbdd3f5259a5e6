//! A timeout that works on any async runtime, so that the layer depends on none.
//!
//! One thread wakes the tasks whose deadlines have passed. It starts with the first future that is
//! not ready at once, and exits when it wakes and finds no deadline left.

use alloc::collections::BTreeMap;
use core::future::poll_fn;
use core::mem;
use core::pin::pin;
use core::sync::atomic::{AtomicU64, Ordering};
use core::task::{Context, Poll, Waker};
use core::time::Duration;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

static STATE: Mutex<TimerState> =
    Mutex::new(TimerState { wakers: BTreeMap::new(), next_wakeup: None });
static WAKEUP_CHANGED: Condvar = Condvar::new();
static NEXT_TIMER_ID: AtomicU64 = AtomicU64::new(0);

/// A waker can run any code when it is woken or dropped, so neither happens under the lock.
struct TimerState {
    /// One for each pending timer, by its deadline and id.
    wakers: BTreeMap<(Instant, u64), Waker>,
    /// When the thread next checks the deadlines. `None` while there is no thread.
    next_wakeup: Option<Instant>,
}

/// Returns the output of `future`, or `None` if it is still pending after `timeout`.
pub(super) async fn run_with_timeout<F: Future>(timeout: Duration, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    let mut timer = None;
    poll_fn(|context| {
        if let Poll::Ready(output) = future.as_mut().poll(context) {
            return Poll::Ready(Some(output));
        }
        match timer.get_or_insert_with(|| Timer::start(timeout)) {
            Some(timer) => timer.poll_expired(context).map(|()| None),
            None => Poll::Pending,
        }
    })
    .await
}

struct Timer {
    deadline: Instant,
    id: u64,
    registered_waker: Option<Waker>,
}

impl Timer {
    /// Returns `None` if the timer can never expire.
    fn start(timeout: Duration) -> Option<Self> {
        // WebAssembly has no threads, and `Instant::now` can panic there.
        if cfg!(target_family = "wasm") {
            return None;
        }
        let deadline = Instant::now().checked_add(timeout)?;
        let id = NEXT_TIMER_ID.fetch_add(1, Ordering::Relaxed);
        Some(Self { deadline, id, registered_waker: None })
    }

    fn poll_expired(&mut self, context: &Context<'_>) -> Poll<()> {
        if Instant::now() >= self.deadline {
            return Poll::Ready(());
        }
        let waker = context.waker();
        if !self.registered_waker.as_ref().is_some_and(|registered| registered.will_wake(waker)) {
            let mut state = lock_state();
            let replaced_waker = state.wakers.insert((self.deadline, self.id), waker.clone());
            state.schedule_wakeup(self.deadline);
            drop(state);
            drop(replaced_waker);
            self.registered_waker = Some(waker.clone());
        }
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let waker = lock_state().wakers.remove(&(self.deadline, self.id));
        drop(waker);
    }
}

impl TimerState {
    /// Makes the thread check the deadlines at `deadline` or earlier.
    fn schedule_wakeup(&mut self, deadline: Instant) {
        match self.next_wakeup {
            Some(wakeup) if wakeup <= deadline => {}
            Some(_) => {
                self.next_wakeup = Some(deadline);
                WAKEUP_CHANGED.notify_one();
            }
            None => {
                // If the system has no thread to spare, the next timer tries again.
                let builder = thread::Builder::new().name("verify-timeout".into());
                if builder.spawn(wake_expired_timers).is_ok() {
                    self.next_wakeup = self.find_first_deadline();
                }
            }
        }
    }

    fn find_first_deadline(&self) -> Option<Instant> {
        self.wakers.keys().next().map(|(deadline, _)| *deadline)
    }
}

fn wake_expired_timers() {
    let mut state = lock_state();
    while let Some(wakeup) = state.next_wakeup {
        let now = Instant::now();
        if now < wakeup {
            let result = WAKEUP_CHANGED.wait_timeout(state, wakeup - now);
            (state, _) = result.unwrap_or_else(PoisonError::into_inner);
            continue;
        }
        let pending = state.wakers.split_off(&(now, u64::MAX));
        let expired = mem::replace(&mut state.wakers, pending);
        drop(state);
        expired.into_values().for_each(Waker::wake);
        state = lock_state();
        state.next_wakeup = state.find_first_deadline();
    }
}

fn lock_state() -> MutexGuard<'static, TimerState> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}
