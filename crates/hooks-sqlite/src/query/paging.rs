//! Applying a [`Seek`] to a query.

use hooks_store::Seek;
use rusqlite::types::Value;
use rusqlite::{Connection, Result, ToSql, params_from_iter};

use crate::connection::statements::{CachedSql, DecodeRow, to_i64};

/// A [`Seek`] as SQL. It binds `?1` to `?3`, so a query's own parameters begin at `?4`.
pub(crate) struct PageQuery {
    after: Value,
    before: Value,
    newest_first: bool,
    limit: usize,
}

impl PageQuery {
    pub(crate) fn new<Id, V: Into<Value>>(seek: Seek<Id>, encode: impl Fn(Id) -> V) -> Self {
        let to_value = |id| encode(id).into();
        Self {
            // Numbers sort before blobs, so these two defaults enclose ids of either type.
            after: seek.after.map_or(Value::Real(f64::NEG_INFINITY), to_value),
            before: seek.before.map_or_else(|| Value::Blob(vec![0xff; 17]), to_value),
            newest_first: seek.newest_first,
            limit: seek.limit,
        }
    }

    /// Returns the page of `select`, which must end in a `where` clause, sorted by `column`.
    pub(crate) fn fetch<T>(
        &self,
        db: &Connection,
        select: &str,
        column: &str,
        params: &[&dyn ToSql],
        decode: DecodeRow<T>,
    ) -> Result<Vec<T>> {
        let order = if self.newest_first { "desc" } else { "asc" };
        let sql = format!(
            "{select} and {column} > ?1 and {column} < ?2 order by {column} {order} limit ?3"
        );
        let page_params: [&dyn ToSql; 3] = [&self.after, &self.before, &to_i64(self.limit)];
        db.query_all(&sql, params_from_iter(page_params.iter().chain(params)), decode)
    }

    /// Merges `entries`, the concatenation of several pages, into one page.
    pub(crate) fn merge<T, Id: Ord>(
        &self,
        mut entries: Vec<T>,
        get_id: impl Fn(&T) -> Id,
    ) -> Vec<T> {
        entries.sort_by_key(get_id);
        if self.newest_first {
            entries.reverse();
        }
        entries.truncate(self.limit);
        entries
    }
}
