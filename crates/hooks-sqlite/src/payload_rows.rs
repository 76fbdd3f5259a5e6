//! Deleting and updating rows that hold payloads, without leaving copies of any payload.
//!
//! When a page underflows or overflows, SQLite redistributes the rows of up to three adjacent
//! pages. Even with `secure_delete` it does not clear the unused space of those pages, which can
//! keep a copy of any of their rows, where no later erasure reaches it. So the payloads in those
//! pages are overwritten with zeros before the change, and restored after it in the same
//! transaction. Both writes use incremental blob I/O, which moves no row.
//!
//! Every `delete` and `update` on a [`PayloadTable`] must go through this module. An insert need
//! not, because it takes the highest `sequence_number`, and SQLite then adds a page instead of
//! redistributing.

use std::collections::BTreeSet;

use rusqlite::blob::Blob;
use rusqlite::{Connection, Result};

use crate::connection::statements::CachedSql;

/// How many adjacent pages SQLite redistributes at once.
const REBALANCED_PAGE_COUNT: usize = 3;
/// A lower bound on the size of a row without its payload: its header, id, tenant and types.
const MIN_ROW_BYTES: usize = 32;
/// Rows deleted under one mask. It bounds the payload prefixes held in memory to about 7 MiB.
const DELETE_BATCH_SIZE: usize = 32;

/// A table with the rowid `sequence_number` and the column `payload`.
#[derive(Clone, Copy)]
pub(crate) struct PayloadTable(&'static str);

pub(crate) const EVENTS: PayloadTable = PayloadTable("hooks_events");
pub(crate) const OUTBOX: PayloadTable = PayloadTable("hooks_outbox");

impl PayloadTable {
    /// Deletes the rows with these `sequence_numbers`, which must exist.
    pub(crate) fn delete_rows(
        self,
        db: &Connection,
        sequence_numbers: &BTreeSet<i64>,
    ) -> Result<()> {
        let mut delete =
            db.prepare_cached(&format!("delete from {} where sequence_number = ?", self.0))?;
        for batch in Vec::from_iter(sequence_numbers.iter().copied()).chunks(DELETE_BATCH_SIZE) {
            let mut prefixes = self.mask_payloads(db, batch)?;
            for sequence_number in batch {
                delete.execute([sequence_number])?;
            }
            prefixes.retain(|(sequence_number, _)| batch.binary_search(sequence_number).is_err());
            self.restore_payloads(db, &prefixes)?;
        }
        Ok(())
    }

    /// Runs `update` on the row `sequence_number`, which must exist. `update` may empty the
    /// payload, and must not otherwise read or change it.
    pub(crate) fn update_row<T>(
        self,
        db: &Connection,
        sequence_number: i64,
        update: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let prefixes = self.mask_payloads(db, &[sequence_number])?;
        let output = update()?;
        self.restore_payloads(db, &prefixes)?;
        Ok(output)
    }

    /// Zeroes the start of each payload that a change to the rows `targets` may move, and returns
    /// the overwritten bytes by sequence number. The rest of a payload is in overflow pages, which
    /// never move.
    fn mask_payloads(self, db: &Connection, targets: &[i64]) -> Result<Vec<(i64, Vec<u8>)>> {
        let page_bytes = db.query_value::<u32>("pragma page_size", [])?.unwrap_or(4096) as usize;
        let zeros = vec![0; page_bytes];
        let mut prefixes = Vec::new();
        let mut handle = None;
        for sequence_number in self.find_movable_rows(db, targets, page_bytes)? {
            let payload = self.open_payload(db, &mut handle, sequence_number)?;
            let mut prefix = vec![0; payload.len().min(page_bytes)];
            payload.read_at_exact(&mut prefix, 0)?;
            payload.write_at(&zeros[..prefix.len()], 0)?;
            prefixes.push((sequence_number, prefix));
        }
        Ok(prefixes)
    }

    fn restore_payloads(self, db: &Connection, prefixes: &[(i64, Vec<u8>)]) -> Result<()> {
        let mut handle = None;
        for (sequence_number, prefix) in prefixes {
            let payload = self.open_payload(db, &mut handle, *sequence_number)?;
            if !payload.is_empty() {
                payload.write_at(prefix, 0)?;
            }
        }
        Ok(())
    }

    /// Returns `targets`, which are sorted, and on each side of each at least the other rows that
    /// fit in [`REBALANCED_PAGE_COUNT`] pages.
    fn find_movable_rows(
        self,
        db: &Connection,
        targets: &[i64],
        page_bytes: usize,
    ) -> Result<BTreeSet<i64>> {
        // A row that overflows keeps at least this many bytes in its own page.
        let min_local_bytes = page_bytes / 8 - 32;
        let mut sequence_numbers = BTreeSet::from_iter(targets.iter().copied());
        for range in ["< ? order by sequence_number desc", "> ? order by sequence_number"] {
            let sql = format!(
                "select sequence_number, length(payload) from {}
                where sequence_number {range}",
                self.0
            );
            let mut select = db.prepare_cached(&sql)?;
            for target in targets {
                let mut rows = select.query([target])?;
                let mut scanned_bytes = 0;
                while scanned_bytes < REBALANCED_PAGE_COUNT * page_bytes
                    && let Some(row) = rows.next()?
                {
                    let sequence_number = row.get(0)?;
                    if targets.binary_search(&sequence_number).is_ok() {
                        // The scan from that target covers the rest.
                        break;
                    }
                    sequence_numbers.insert(sequence_number);
                    let payload_bytes = row.get::<_, u32>(1)? as usize;
                    scanned_bytes += (MIN_ROW_BYTES + payload_bytes).min(min_local_bytes);
                }
            }
        }
        Ok(sequence_numbers)
    }

    /// Points `handle` at the payload of row `sequence_number`. Reusing a handle saves preparing a
    /// statement.
    fn open_payload<'handle, 'db>(
        self,
        db: &'db Connection,
        handle: &'handle mut Option<Blob<'db>>,
        sequence_number: i64,
    ) -> Result<&'handle mut Blob<'db>> {
        match handle {
            Some(blob) => blob.reopen(sequence_number).map(|()| blob),
            None => Ok(handle.insert(db.blob_open(
                "main",
                self.0,
                "payload",
                sequence_number,
                false,
            )?)),
        }
    }
}
