//! Reading pages of endpoints' queues.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hooks_core::queue::{QueueKind, QueueRead, QueuedDelivery};
use rusqlite::{Connection, Result};

use super::blocked::read_blocked;
use super::staged::list_staged;
use crate::connection::statements::{CachedSql, to_i64};
use crate::rows::{self, SELECT_PENDING, encode_id};

pub(super) fn read_queues(
    db: &Connection,
    reads: &[QueueRead],
) -> Result<Vec<Vec<QueuedDelivery>>> {
    let ready_reads = reads.iter().filter(|read| read.queue == QueueKind::Ready);
    let endpoints: BTreeSet<_> = ready_reads.map(|read| read.endpoint).collect();
    // One scan of the staged deliveries serves all the reads.
    let mut staged = Vec::new();
    if !endpoints.is_empty() {
        staged = list_staged(db, |endpoint| endpoints.contains(&endpoint))?;
        staged.sort_by_cached_key(|delivery| delivery.endpoint);
    }
    let read_queue = |read: &QueueRead| {
        if read.queue == QueueKind::Blocked {
            return read_blocked(db, read);
        }
        let mut page = read_pending(db, read)?;
        if read.queue == QueueKind::Ready {
            let start = staged.partition_point(|delivery| delivery.endpoint < read.endpoint);
            let end = staged.partition_point(|delivery| delivery.endpoint <= read.endpoint);
            let deliveries = staged[start..end].iter().map(|delivery| delivery.queued);
            page.extend(deliveries.filter(|queued| queued.key >= read.from));
        }
        if read.reverse {
            page.sort_by_key(|queued| Reverse(queued.key));
        }
        page.truncate(read.limit);
        Ok(page)
    };
    reads.iter().map(read_queue).collect()
}

fn read_pending(db: &Connection, read: &QueueRead) -> Result<Vec<QueuedDelivery>> {
    let QueueRead { endpoint, queue, from, limit, reverse, .. } = *read;
    let order = if reverse { "desc" } else { "asc" };
    let sql = format!(
        "{SELECT_PENDING} where endpoint = ? and scheduled = ? and (position, event) >= (?, ?)
         order by position {order}, event {order} limit ?"
    );
    let is_scheduled = queue == QueueKind::Scheduled;
    let params = (endpoint.0, is_scheduled, from.position, encode_id(from.event.0), to_i64(limit));
    db.query_all(&sql, params, rows::decode_queued_delivery)
}
