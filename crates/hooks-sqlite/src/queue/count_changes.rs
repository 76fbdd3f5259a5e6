//! Maintaining exact counts of deliveries by status.
//!
//! Every write that adds, ends or removes a delivery also changes `hooks_delivery_counts`, where an
//! endpoint has one bucket for about every [`FULL_BUCKET_SIZE`] deliveries. Staged deliveries are
//! not counted there.

use std::collections::BTreeMap;

use hooks_core::{DeliveryId, DeliveryStatus, EndpointId, EventId};
use rusqlite::{Connection, Result};

use crate::connection::statements::CachedSql;
use crate::rows::encode_id;

/// A bucket with this many deliveries covers no further prefixes.
const FULL_BUCKET_SIZE: i64 = 4096;

/// The first bytes of an event's id: its time, in units of 256 ms.
pub(crate) type Prefix = [u8; 5];

/// The last bucket of endpoint `?1` that begins at or before prefix `?2`.
macro_rules! nearest_bucket {
    () => {
        "endpoint = ?1 and first_prefix = (
            select max(first_prefix) from hooks_delivery_counts
            where endpoint = ?1 and first_prefix <= ?2)"
    };
}

const UPDATE_BUCKET: &str = concat!(
    "update hooks_delivery_counts set last_prefix = max(last_prefix, ?2),
        unfinished = unfinished + ?3, delivered = delivered + ?4, failed = failed + ?5
    where (?2 <= last_prefix or unfinished + delivered + failed < ?6) and ",
    nearest_bucket!()
);

const INSERT_BUCKET: &str = "insert into hooks_delivery_counts values (?1, ?2, ?2, ?3, ?4, ?5)";

const DELETE_EMPTY_BUCKET: &str = concat!(
    "delete from hooks_delivery_counts where unfinished + delivered + failed = 0 and ",
    nearest_bucket!()
);

/// The changes that one write makes to the counts. They take effect in [`save`](Self::save).
#[derive(Default)]
pub(crate) struct CountChanges(BTreeMap<(EndpointId, Prefix), CountDelta>);

#[derive(Default, PartialEq)]
struct CountDelta {
    unfinished: i64,
    delivered: i64,
    failed: i64,
}

impl CountChanges {
    /// Counts a delivery that got a row in `hooks_pending`, or an end in `hooks_outcomes`.
    pub(crate) fn add(&mut self, delivery: DeliveryId, status: DeliveryStatus) {
        *self.get_count_mut(delivery, status) += 1;
    }

    /// Counts a delivery that lost such a row.
    pub(crate) fn remove(&mut self, delivery: DeliveryId, status: DeliveryStatus) {
        *self.get_count_mut(delivery, status) -= 1;
    }

    fn get_count_mut(&mut self, delivery: DeliveryId, status: DeliveryStatus) -> &mut i64 {
        let change = self.0.entry((delivery.endpoint, get_prefix(delivery.event))).or_default();
        match status {
            DeliveryStatus::Unfinished => &mut change.unfinished,
            DeliveryStatus::Delivered => &mut change.delivered,
            DeliveryStatus::Failed => &mut change.failed,
        }
    }

    pub(crate) fn save(self, db: &Connection) -> Result<()> {
        let mut update = db.prepare_cached(UPDATE_BUCKET)?;
        let mut total_unfinished = 0;
        for ((EndpointId(endpoint), prefix), change) in self.0 {
            if change == CountDelta::default() {
                continue;
            }
            let CountDelta { unfinished, delivered, failed } = change;
            total_unfinished += unfinished;
            let params = (endpoint, prefix, unfinished, delivered, failed, FULL_BUCKET_SIZE);
            if update.execute(params)? == 0 {
                db.execute_cached(
                    INSERT_BUCKET,
                    (endpoint, prefix, unfinished, delivered, failed),
                )?;
            } else if unfinished + delivered + failed < 0 {
                db.execute_cached(DELETE_EMPTY_BUCKET, (endpoint, prefix))?;
            }
        }
        if total_unfinished != 0 {
            db.execute_cached(
                "update hooks_state set pending_count = pending_count + ?",
                [total_unfinished],
            )?;
        }
        Ok(())
    }
}

pub(crate) fn get_prefix(event: EventId) -> Prefix {
    let [a, b, c, d, e, ..] = encode_id(event.0);
    [a, b, c, d, e]
}
