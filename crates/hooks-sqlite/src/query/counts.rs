//! Counting deliveries by status. A count over a range of event ids sums the buckets of
//! `hooks_delivery_counts` that lie inside the range, and reads rows only at its two ends.

use std::ops::Range;

use hooks_core::{DeliveryCounts, EndpointId, EventId};
use rusqlite::{Connection, Result};

use crate::connection::statements::CachedSql;
use crate::queue::count_changes::{Prefix, get_prefix};
use crate::queue::staged;
use crate::rows::encode_id;

const SUM_BUCKETS: &str = "
    select min(first_prefix), max(last_prefix), sum(unfinished), sum(delivered), sum(failed)
    from hooks_delivery_counts where endpoint = ?1 and first_prefix > ?2 and last_prefix < ?3
    having count(*) > 0";

/// Counts rows for the events from `?2` up to `?3`, less those from `?4` up to `?5`.
const COUNT_ROWS: &str = "
    with
        ranges (low, before) as (values (?2, ?4), (?5, ?3)),
        ended (kind) as (
            select kind from ranges cross join hooks_history_index
            where kind in (1, 2) and owner = ?1 and id >= low and id < before
            union all
            select kind from hooks_unindexed_history
            where kind in (1, 2) and owner = ?1 and (id >= ?2 and id < ?4 or id >= ?5 and id < ?3))
    select
        (select count(*) from ranges cross join hooks_pending indexed by hooks_pending_by_event
            where endpoint = ?1 and event >= low and event < before),
        count(*) filter (where kind = 1), count(*) filter (where kind = 2)
    from ended";

/// Counts an endpoint's deliveries of `events`.
pub(crate) fn count_deliveries(
    db: &Connection,
    endpoint: EndpointId,
    events: Range<EventId>,
) -> Result<DeliveryCounts> {
    let bounds = (endpoint.0, get_prefix(events.start), get_prefix(events.end));
    let buckets: Option<(Prefix, Prefix, i64, i64, i64)> =
        db.query_first(SUM_BUCKETS, bounds, |row| row.try_into())?;
    let (covered, in_buckets) = match buckets {
        Some((first, last, unfinished, delivered, failed)) => {
            (get_id_range(first).start..get_id_range(last).end, [unfinished, delivered, failed])
        }
        None => (events.end..events.end, [0; 3]),
    };

    let [low, before, covered_low, covered_before] =
        [events.start, events.end, covered.start, covered.end].map(|id| encode_id(id.0));
    let params = (endpoint.0, low, before, covered_low, covered_before);
    let in_rows: (i64, i64, i64) =
        db.prepare_cached(COUNT_ROWS)?.query_row(params, |row| row.try_into())?;

    let staged = staged::list_staged(db, |id| id == endpoint)?;
    let in_staged = staged.iter().filter(|staged| events.contains(&staged.queued.key.event));
    Ok(DeliveryCounts {
        unfinished: (in_buckets[0] + in_rows.0).cast_unsigned() + in_staged.count() as u64,
        delivered: (in_buckets[1] + in_rows.1).cast_unsigned(),
        failed: (in_buckets[2] + in_rows.2).cast_unsigned(),
    })
}

/// Returns the range of ids that begin with `prefix`.
fn get_id_range(prefix: Prefix) -> Range<EventId> {
    let mut bytes = [0; 16];
    bytes[..prefix.len()].copy_from_slice(&prefix);
    let first = u128::from_be_bytes(bytes);
    EventId(first)..EventId(first.saturating_add(1 << 88))
}
