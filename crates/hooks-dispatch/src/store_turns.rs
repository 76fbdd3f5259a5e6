//! Fair turns between tenants for the store calls that their own calls cause.
//!
//! A turn covers store calls only. Code that has one never waits for another, so turns cannot
//! deadlock.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hooks_store::StoreError;

use crate::{FairSemaphore, Permit, ShareKey};

/// The number of writes in progress, apart from publishes. They have their own turns, so that reads
/// continue while the store blocks writes.
pub(crate) const MAX_STORE_WRITES: usize = 8;

/// A call stops waiting for its turn if no call succeeds for this long, in real time. Otherwise
/// each would wait for the store's timeout of every call before it.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct StoreTurns {
    semaphore: FairSemaphore,
    success_count: AtomicU64,
}

impl StoreTurns {
    pub(crate) fn new(semaphore: FairSemaphore) -> Self {
        Self { semaphore, success_count: AtomicU64::new(0) }
    }

    /// Runs `call` when it is the turn of `key`.
    pub(crate) async fn run_call<T, E: From<StoreError>>(
        &self,
        key: ShareKey,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let _turn = match self.semaphore.try_acquire(key, 1) {
            Some(turn) => turn,
            None => Box::pin(self.wait_for_turn(key)).await?,
        };
        let output = call.await?;
        self.success_count.fetch_add(1, Ordering::Relaxed);
        Ok(output)
    }

    async fn wait_for_turn(&self, key: ShareKey) -> Result<Permit, StoreError> {
        let mut acquire = pin!(self.semaphore.acquire(key, 1));
        loop {
            let success_count = self.success_count.load(Ordering::Relaxed);
            if let Ok(turn) = tokio::time::timeout(PROGRESS_TIMEOUT, &mut acquire).await {
                return Ok(turn);
            }
            if self.success_count.load(Ordering::Relaxed) == success_count {
                return Err(StoreError::Unavailable(format!(
                    "no earlier store call succeeded within {PROGRESS_TIMEOUT:?}"
                )));
            }
        }
    }
}
