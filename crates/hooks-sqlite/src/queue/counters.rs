//! The counters in `hooks_state`.

use rusqlite::{Connection, Result};

use crate::connection::statements::CachedSql;

/// The number of events and outcomes after which the history index is updated. Every listing scans
/// the unindexed rows, but a larger batch modifies fewer index pages for each row.
const INDEX_BATCH_SIZE: i64 = 16_384;

/// A write's copy of the counters. Changes take effect in [`save`](Self::save).
pub(crate) struct Counters {
    pub(crate) max_sequence_number: i64,
    indexed_sequence_number: i64,
    pub(crate) staged_count: i64,
}

impl Counters {
    pub(crate) fn load(db: &Connection) -> Result<Self> {
        let sql =
            "select max_sequence_number, indexed_sequence_number, staged_count from hooks_state";
        let (max_sequence_number, indexed_sequence_number, staged_count) =
            db.prepare_cached(sql)?.query_row([], |row| row.try_into())?;
        Ok(Self { max_sequence_number, indexed_sequence_number, staged_count })
    }

    pub(crate) fn next_sequence_number(&mut self) -> i64 {
        self.max_sequence_number += 1;
        self.max_sequence_number
    }

    /// Writes the counters, and updates the history index if a full batch is unindexed.
    pub(crate) fn save(mut self, db: &Connection) -> Result<()> {
        if self.max_sequence_number - self.indexed_sequence_number >= INDEX_BATCH_SIZE {
            // Sorted by primary key, so that each page is modified once. With `or ignore` the
            // statement cannot abort, so SQLite keeps no statement journal of those pages.
            let sql = "
                insert or ignore into hooks_history_index
                select * from hooks_unindexed_history order by kind, owner, id, sequence_number";
            db.execute_cached(sql, [])?;
            self.indexed_sequence_number = self.max_sequence_number;
        }
        let sql = "
            update hooks_state
            set max_sequence_number = ?1, indexed_sequence_number = ?2, staged_count = ?3
            where (max_sequence_number, staged_count) <> (?1, ?3)";
        let params = [self.max_sequence_number, self.indexed_sequence_number, self.staged_count];
        db.execute_cached(sql, params).map(drop)
    }
}
