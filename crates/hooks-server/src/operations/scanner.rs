//! The periodic scan of failed deliveries.

use std::collections::HashSet;
use std::time::Duration;

use hooks_dispatch::Error::{IdempotencyConflict, UnknownTenant};
use hooks_dispatch::{Delivery, DeliveryId, Dispatcher, Seek, TenantId, Timestamp};

use super::cursor::{LeaseContender, ScanCursor};
use super::events::build_events;
use crate::error::Result;
use crate::service::OPERATIONS_TENANT;

const SCAN_INTERVAL: Duration = Duration::from_secs(2);
const SCAN_BATCH_SIZE: usize = 250;
const MAX_PUBLISHED_KEYS: usize = 200_000;

/// The sort key of the store's list of failures: the end time and the id of a delivery.
type FailureKey = (Timestamp, DeliveryId);

pub(crate) struct FailureScanner {
    /// The dispatcher of the operations tenant.
    operations: Dispatcher,
    contender: LeaseContender,
    /// Failures above the watermark that were published. A missing key only repeats a publish.
    published_keys: HashSet<FailureKey>,
}

impl FailureScanner {
    pub(crate) fn new(dispatcher: &Dispatcher) -> Self {
        Self {
            operations: dispatcher.tenant(OPERATIONS_TENANT),
            contender: LeaseContender::new(),
            published_keys: HashSet::new(),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            if let Err(error) = self.scan_failures().await {
                tracing::warn!(%error, "the scan for operational webhooks failed");
            }
            tokio::time::sleep(SCAN_INTERVAL).await;
        }
    }

    async fn scan_failures(&mut self) -> Result<()> {
        let oldest_endpoint = match self.operations.endpoints(Seek::oldest(1)).await {
            Err(UnknownTenant(_)) => None,
            result => result?.pop(),
        };
        let Some(oldest_endpoint) = oldest_endpoint else { return Ok(()) };
        let cursor = ScanCursor::acquire(self.operations.clone(), &mut self.contender).await?;
        let Some(mut cursor) = cursor else { return Ok(()) };
        let watermark = cursor.low_watermark().max(oldest_endpoint.id.time());
        self.published_keys.retain(|(ended_at, _)| *ended_at >= watermark);

        let mut before = None;
        loop {
            let mut page = self.operations.operator().failures(before, SCAN_BATCH_SIZE).await?;
            page.retain(|(_, delivery)| get_failure_key(delivery).0 >= watermark);
            before = page.get(SCAN_BATCH_SIZE - 1).map(|(_, last)| get_failure_key(last));
            // A failed operational webhook must not cause another.
            page.retain(|(tenant, delivery)| {
                *tenant != oldest_endpoint.tenant
                    && !self.published_keys.contains(&get_failure_key(delivery))
            });
            self.publish_failures(&page).await?;
            if before.is_none() {
                return cursor.finish_scan().await;
            }
            if !cursor.renew_lease().await? {
                return Ok(());
            }
        }
    }

    async fn publish_failures(&mut self, failures: &[(TenantId, Delivery)]) -> Result<()> {
        let events = build_events(&self.operations, failures).await?;
        for result in self.operations.publish_all(events).await {
            // A conflict means that the event was published before a uid in its payload changed.
            if !matches!(result, Err(IdempotencyConflict(_))) {
                result?;
            }
        }
        if self.published_keys.len() < MAX_PUBLISHED_KEYS {
            self.published_keys.extend(failures.iter().map(|(_, failed)| get_failure_key(failed)));
        }
        Ok(())
    }
}

fn get_failure_key(delivery: &Delivery) -> FailureKey {
    (delivery.state.ended_at().unwrap_or_default(), delivery.id)
}
