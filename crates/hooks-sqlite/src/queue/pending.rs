//! Inserting deliveries into the queues in `hooks_pending`.

use hooks_core::queue::{LowWatermarks, QueueKind, QueuedDelivery};
use hooks_core::{DeliveryId, DeliveryStatus, EndpointId, TenantId, Timestamp};
use rusqlite::{Connection, Result};

use super::count_changes::CountChanges;
use crate::rows::encode_id;

const INSERT_DELIVERY: &str = "
    insert into hooks_pending (
        endpoint, scheduled, position, event, payload_bytes, due, manual, waiting_since, ordering_key
    ) values (?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// Lowers the watermarks of endpoint `?1` of tenant `?2` to `?3` and `?4`, either of which may be
/// null. `min` is null if an argument is. A row whose watermarks are low enough is not written.
pub(super) const LOWER_WATERMARKS: &str = "
    insert into hooks_queues (endpoint, tenant, ready_watermark, scheduled_watermark)
    values (?1, ?2, ?3, ?4)
    on conflict (endpoint) do update set
        ready_watermark = coalesce(min(ready_watermark, ?3), ready_watermark, ?3),
        scheduled_watermark = coalesce(min(scheduled_watermark, ?4), scheduled_watermark, ?4),
        dirty = true
    where ?3 < coalesce(ready_watermark, ?3 + 1) or ?4 < coalesce(scheduled_watermark, ?4 + 1)";

/// A delivery with no attempts that has no row in `hooks_pending` yet.
#[derive(Clone, Copy)]
pub(crate) struct NewDelivery {
    pub(crate) tenant: TenantId,
    pub(crate) endpoint: EndpointId,
    pub(crate) queued: QueuedDelivery,
}

/// Inserts `deliveries` into their queues, and lowers the watermarks of their endpoints.
pub(super) fn insert_deliveries(
    db: &Connection,
    deliveries: impl IntoIterator<Item = NewDelivery>,
) -> Result<()> {
    let mut insert = db.prepare_cached(INSERT_DELIVERY)?;
    let mut lower_watermarks = db.prepare_cached(LOWER_WATERMARKS)?;
    let mut counts = CountChanges::default();
    for NewDelivery { tenant, endpoint, queued } in deliveries {
        let QueuedDelivery { queue, key, payload_bytes, ordering_key, state } = queued;
        insert.execute((
            endpoint.0,
            queue == QueueKind::Scheduled,
            key.position,
            encode_id(key.event.0),
            payload_bytes,
            state.due.as_micros(),
            state.manual,
            state.waiting_since.map(Timestamp::as_micros),
            ordering_key.to_column(),
        ))?;
        let LowWatermarks { ready, scheduled } = LowWatermarks::at(queue, key.position);
        lower_watermarks.execute((endpoint.0, tenant.0, ready, scheduled))?;
        counts.add(DeliveryId { event: key.event, endpoint }, DeliveryStatus::Unfinished);
    }
    counts.save(db)
}
