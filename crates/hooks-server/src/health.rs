//! The store reads behind readiness and metrics. Probes need no token, so the reads are cached.

use std::time::Duration;

use hooks_dispatch::{Backlog, DeliveryStats, Dispatcher, Period, Result, Timestamp};
use tokio::sync::Mutex;
use tokio::time::timeout;

const CACHE_TTL: Duration = Duration::from_secs(1);
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

/// Each getter returns `None` if its read failed or exceeded [`STORE_TIMEOUT`].
#[derive(Debug, Default)]
pub(crate) struct HealthCache {
    activity: CachedRead<DeliveryStats>,
    /// Cached separately: under an old snapshot, Postgres counts slowly but delivers normally.
    backlog: CachedRead<Backlog>,
}

impl HealthCache {
    /// Returns whether any worker made an attempt within `window`.
    pub(crate) async fn is_active(
        &self,
        dispatcher: &Dispatcher,
        window: Duration,
    ) -> Option<bool> {
        let stats = self.activity.get(dispatcher, sum_recent_activity(dispatcher, window)).await?;
        Some(stats != DeliveryStats::default())
    }

    pub(crate) async fn get_backlog(&self, dispatcher: &Dispatcher) -> Option<Backlog> {
        self.backlog.get(dispatcher, dispatcher.operator().backlog()).await
    }
}

/// Sums the counts of all workers over the whole minutes that cover the last `window`.
pub(crate) async fn sum_recent_activity(
    dispatcher: &Dispatcher,
    window: Duration,
) -> Result<DeliveryStats> {
    let minutes = dispatcher.operator().activity(Period::Minute, dispatcher.now() - window).await?;
    let mut total = DeliveryStats::default();
    for (_, stats) in minutes {
        total += stats;
    }
    Ok(total)
}

/// The time and the result of the last read.
#[derive(Debug)]
struct CachedRead<T>(Mutex<Option<(Timestamp, Option<T>)>>);

impl<T> Default for CachedRead<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Copy> CachedRead<T> {
    /// Holds the lock during `read`, so that concurrent probes share one read.
    async fn get(
        &self,
        dispatcher: &Dispatcher,
        read: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let mut cached = self.0.lock().await;
        if let Some((read_at, value)) = *cached
            && (read_at..read_at + CACHE_TTL).contains(&dispatcher.now())
        {
            return value;
        }
        let value = timeout(STORE_TIMEOUT, read).await.ok().and_then(Result::ok);
        *cached = Some((dispatcher.now(), value));
        value
    }
}
