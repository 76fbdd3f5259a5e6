//! Blocked queues: the rows of `hooks_pending` with a `blocked_position`.
//!
//! A head is also in the scheduled queue, at its [`QueuedDelivery::get_scheduled_key`]. Every other
//! row has `scheduled = 2`, which no read of the ready or the scheduled queue visits.

use hooks_core::queue::{QueueRead, QueuedDelivery};
use hooks_core::{EndpointId, OrderingKeyHash};
use rusqlite::{Connection, Result};

use crate::connection::statements::{CachedSql, to_i64};
use crate::rows::{self, BY_EVENT, SELECT_PENDING, encode_id};

const BY_ORDERING_KEY: &str = "indexed by hooks_pending_blocked";

/// The event of the first delivery that endpoint `?1` has blocked under the hash `?2`.
const SELECT_FIRST_EVENT: &str = "
    select event from hooks_pending indexed by hooks_pending_blocked
    where endpoint = ?1 and ordering_key = ?2 and blocked_position is not null
    order by blocked_position limit 1";

pub(super) fn read_blocked(db: &Connection, read: &QueueRead) -> Result<Vec<QueuedDelivery>> {
    let select = format!("{SELECT_PENDING} {BY_ORDERING_KEY} where endpoint = ?1");
    let endpoint = read.endpoint.0;
    let limit = to_i64(read.limit);
    let Some(ordering_key) = read.ordering_key else {
        let sql = format!("{select} and blocked_position is not null limit ?2");
        return db.query_all(&sql, (endpoint, limit), rows::decode_queued_delivery);
    };
    let sql = format!(
        "{select} and ordering_key = ?2 and blocked_position >= ?3
            and (blocked_position > ?3 or event >= ?4)
        order by blocked_position limit ?5"
    );
    let params =
        (endpoint, ordering_key.0, read.from.position, encode_id(read.from.event.0), limit);
    db.query_all(&sql, params, rows::decode_queued_delivery)
}

/// Takes the head of a blocked queue out of the scheduled queue, before the blocked queue changes.
pub(super) fn demote_head(
    db: &Connection,
    endpoint: EndpointId,
    ordering_key: OrderingKeyHash,
) -> Result<()> {
    let sql = format!(
        "update hooks_pending {BY_EVENT} set scheduled = 2, position = blocked_position
        where endpoint = ?1 and event = ({SELECT_FIRST_EVENT})"
    );
    db.execute_cached(&sql, (endpoint.0, ordering_key.0)).map(drop)
}

/// Puts the first delivery of a blocked queue in the scheduled queue, and lowers the watermark,
/// unless it is there already.
pub(super) fn promote_head(
    db: &Connection,
    endpoint: EndpointId,
    ordering_key: OrderingKeyHash,
) -> Result<()> {
    let promote = format!(
        "update hooks_pending {BY_EVENT}
        set scheduled = 1, position = iif(attempts = 0 and not manual, 0, due)
        where endpoint = ?1 and event = ({SELECT_FIRST_EVENT}) and scheduled + 0 = 2
        returning position"
    );
    let Some(position) = db.query_value::<i64>(&promote, (endpoint.0, ordering_key.0))? else {
        return Ok(());
    };
    // The row exists, because the endpoint has unfinished deliveries.
    let lower_watermark = "
        update hooks_queues set scheduled_watermark = ?2, dirty = true
        where endpoint = ?1 and ?2 < coalesce(scheduled_watermark, ?2 + 1)";
    db.execute_cached(lower_watermark, (endpoint.0, position)).map(drop)
}
