//! What the tenants of one process compete for outside a worker: memory, store reads and CPU time.

pub(crate) mod budget;
mod semaphore;

use std::num::NonZero;
use std::{panic, thread};

use self::budget::MemoryBudget;
pub use self::semaphore::{FairSemaphore, Permit, ShareKey};

/// The number of store reads that tenants' calls may have in progress.
const MAX_STORE_READS: usize = 4;

/// The resources that a dispatcher shares fairly between tenants. A server that is built on the
/// dispatcher takes its own work from them, so that one budget covers the process.
///
/// ```
/// # use hooks_dispatch::{ShareKey, testing::TestKit};
/// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
/// # let dispatcher = TestKit::new().await?.dispatcher;
/// let resources = dispatcher.resources();
/// let key = ShareKey::new("acme");
/// let _memory = resources.call_memory().acquire(key, 1 << 20).await;
/// let body = resources.run_blocking(key, || vec![0_u8; 1 << 20]).await;
/// # assert_eq!(body.len(), 1 << 20);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Resources {
    call_memory: FairSemaphore,
    store_reads: FairSemaphore,
    blocking_threads: FairSemaphore,
    cache_bytes: usize,
}

impl Resources {
    pub(crate) fn new(budget: MemoryBudget) -> Self {
        let cpu_count = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            call_memory: FairSemaphore::new(budget.call_bytes()),
            store_reads: FairSemaphore::new(MAX_STORE_READS),
            // The extra thread is the reserve, so a lone tenant can use every CPU.
            blocking_threads: FairSemaphore::new(cpu_count + 1),
            cache_bytes: budget.cache_bytes(),
        }
    }

    /// The part of the [memory budget](crate::Builder::memory_budget), in bytes, for request and
    /// response bodies and for the results of reads.
    pub fn call_memory(&self) -> &FairSemaphore {
        &self.call_memory
    }

    /// The store reads in progress, at one unit each.
    pub fn store_reads(&self) -> &FairSemaphore {
        &self.store_reads
    }

    /// The part of the [memory budget](crate::Builder::memory_budget) for caches.
    pub fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }

    /// Runs CPU-heavy `work` outside the runtime's threads, when it is the turn of `key`. Work that
    /// has started runs to its end, and keeps its turn, even if the call is cancelled.
    ///
    /// # Panics
    ///
    /// If `work` panics.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        key: ShareKey,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.blocking_threads.acquire(key, 1).await;
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(output) => output,
            Err(Ok(payload)) => panic::resume_unwind(payload),
            // The runtime is shutting down, and is about to drop the calling task.
            Err(Err(_cancelled)) => std::future::pending().await,
        }
    }
}
