//! Engine processes that serve tenants in turn.
//!
//! Each process has a thread that blocks on its socket. A task would leave the process idle after
//! every call, until a busy runtime polled it again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use hooks_core::fair_share::{RoundRobin, Shares};
use hooks_dispatch::{Permit, TenantId};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use crate::process::{EngineCommand, EngineProcess};
use crate::protocol::{Changes, Limits, MAX_CHANGES_BYTES, Reply, ScriptError};

/// A process ends after this long without a call, which returns its memory.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a tenant stays out of the fast pool after a run that did not fit it.
const SLOW_PERIOD: Duration = Duration::from_mins(1);

/// A larger payload goes to the slow pool at once, and does not make its tenant slow.
pub(crate) const MAX_FAST_PAYLOAD_BYTES: usize = 128 << 10;

const FAST_LIMITS: Limits = Limits { cpu_time: Duration::from_millis(10), memory_bytes: 16 << 20 };
const SLOW_LIMITS: Limits = Limits { cpu_time: Duration::from_secs(1), memory_bytes: 128 << 20 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolKind {
    Fast,
    Slow,
}

impl PoolKind {
    pub(crate) fn get_limits(self) -> Limits {
        match self {
            Self::Fast => FAST_LIMITS,
            Self::Slow => SLOW_LIMITS,
        }
    }

    /// The real time after which a process is killed. The CPU limit cannot interrupt every built-in
    /// function.
    fn get_kill_timeout(self) -> Duration {
        match self {
            Self::Fast => Duration::from_millis(250),
            Self::Slow => Duration::from_secs(5),
        }
    }

    /// One process of each pool is the reserve that no single tenant can take.
    fn count_processes(self) -> usize {
        match self {
            Self::Fast => thread::available_parallelism().map_or(1, |count| count.get().min(8)) + 1,
            Self::Slow => 2,
        }
    }
}

/// The tenants whose scripts recently exceeded the fast pool's limits, and when.
#[derive(Default)]
pub(crate) struct SlowTenants(Mutex<HashMap<TenantId, Instant>>);

impl SlowTenants {
    pub(crate) fn contains(&self, tenant: TenantId) -> bool {
        self.0.lock().get(&tenant).is_some_and(|since| Instant::now() < *since + SLOW_PERIOD)
    }

    fn insert(&self, tenant: TenantId) {
        let now = Instant::now();
        let mut tenants = self.0.lock();
        tenants.retain(|_, since| now < *since + SLOW_PERIOD);
        tenants.insert(tenant, now);
    }
}

/// The changes and the new payload, or the script's error. The outer error is the sender's fault.
pub(crate) type RunResult = io::Result<Result<(Changes, Vec<u8>), ScriptError>>;

pub(crate) struct QueuedCall {
    pub(crate) tenant: TenantId,
    pub(crate) head: Vec<u8>,
    pub(crate) payload: Bytes,
    pub(crate) max_body_bytes: usize,
    pub(crate) has_started: Arc<AtomicBool>,
    pub(crate) reply: oneshot::Sender<RunResult>,
    /// The memory of `head`.
    pub(crate) _memory: Permit,
}

/// The threads start with the first call, and end when this is dropped.
pub(crate) struct Pool(Arc<SharedPool>);

struct SharedPool {
    kind: PoolKind,
    command: EngineCommand,
    slow_tenants: Arc<SlowTenants>,
    queue: Mutex<CallQueue>,
    has_calls: Condvar,
}

struct CallQueue {
    calls: RoundRobin<TenantId, QueuedCall>,
    running: Shares<TenantId>,
    thread_count: usize,
    is_closed: bool,
}

impl Pool {
    pub(crate) fn new(
        kind: PoolKind,
        command: EngineCommand,
        slow_tenants: Arc<SlowTenants>,
    ) -> Self {
        let queue = Mutex::new(CallQueue {
            calls: RoundRobin::default(),
            running: Shares::new(kind.count_processes()),
            thread_count: 0,
            is_closed: false,
        });
        Self(Arc::new(SharedPool { kind, command, slow_tenants, queue, has_calls: Condvar::new() }))
    }

    pub(crate) fn kind(&self) -> PoolKind {
        self.0.kind
    }

    pub(crate) fn submit(&self, call: QueuedCall) -> io::Result<()> {
        let mut queue = self.0.queue.lock();
        while queue.thread_count < queue.running.capacity() {
            let pool = self.0.clone();
            thread::Builder::new().name("hooks-script".into()).spawn(move || pool.serve_calls())?;
            queue.thread_count += 1;
        }
        queue.calls.push(call.tenant, call);
        self.0.has_calls.notify_one();
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.queue.lock().is_closed = true;
        self.0.has_calls.notify_all();
    }
}

impl SharedPool {
    fn serve_calls(&self) {
        let mut process = None;
        let mut queue = self.queue.lock();
        while !queue.is_closed {
            let CallQueue { calls, running, .. } = &mut *queue;
            let Some(call) = calls.pop_with(|tenant, _| running.decide_turn(tenant, 1)) else {
                if self.has_calls.wait_for(&mut queue, IDLE_TIMEOUT).timed_out() {
                    MutexGuard::unlocked(&mut queue, || process = None);
                }
                continue;
            };
            let tenant = call.tenant;
            running.acquire(tenant, 1);
            MutexGuard::unlocked(&mut queue, || {
                call.has_started.store(true, Ordering::Relaxed);
                if !call.reply.is_closed() {
                    let result = self.run_call(&mut process, &call);
                    call.reply.send(result).ok();
                }
            });
            queue.running.release(tenant, 1);
        }
    }

    fn run_call(&self, process_slot: &mut Option<EngineProcess>, call: &QueuedCall) -> RunResult {
        let create_error = |message: String| Ok(Err(ScriptError { message, is_over_limit: true }));
        if self.kind == PoolKind::Fast && self.slow_tenants.contains(call.tenant) {
            return create_error("the tenant became slow while the call was queued".into());
        }
        let kill_timeout = self.kind.get_kill_timeout();
        let mut process = match process_slot.take() {
            Some(process) => process,
            None => EngineProcess::start(&self.command, kill_timeout)?,
        };
        let message =
            process.call(&call.head, &call.payload, call.max_body_bytes.max(2 * MAX_CHANGES_BYTES));
        let reply =
            message.and_then(|it| Ok((serde_json::from_slice::<Reply>(&it.head)?, it.body)));
        let is_slow = !reply.as_ref().is_ok_and(|(reply, _)| {
            reply.cpu_time <= FAST_LIMITS.cpu_time
                && !reply.result.as_ref().is_err_and(|error| error.is_over_limit)
        });
        if is_slow && call.payload.len() <= MAX_FAST_PAYLOAD_BYTES {
            self.slow_tenants.insert(call.tenant);
        }
        match reply {
            Ok((reply, payload)) => {
                *process_slot = Some(process);
                Ok(reply.result.map(|changes| (changes, payload)))
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                create_error(format!("it did not finish within {kill_timeout:?}"))
            }
            Err(error) => {
                tracing::warn!(tenant = %call.tenant, %error, "a script's engine process crashed");
                create_error("its engine crashed".into())
            }
        }
    }
}
