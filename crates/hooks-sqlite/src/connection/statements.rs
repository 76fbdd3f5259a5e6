//! Running statements through the connection's statement cache.

use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row};

pub(crate) type DecodeRow<T> = fn(&Row<'_>) -> Result<T>;

/// Shorthands for statements that each connection prepares only once.
pub(crate) trait CachedSql {
    /// Returns the number of rows changed.
    fn execute_cached(&self, sql: &str, params: impl Params) -> Result<usize>;

    fn query_all<T>(&self, sql: &str, params: impl Params, decode: DecodeRow<T>) -> Result<Vec<T>>;

    fn query_first<T>(
        &self,
        sql: &str,
        params: impl Params,
        decode: DecodeRow<T>,
    ) -> Result<Option<T>>;

    /// Returns the first column of the first row, or `None` if there is no row or it is null.
    fn query_value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.query_first(sql, params, |row| row.get(0))?.flatten())
    }
}

impl CachedSql for Connection {
    fn execute_cached(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    fn query_all<T>(&self, sql: &str, params: impl Params, decode: DecodeRow<T>) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, decode)?.collect()
    }

    fn query_first<T>(
        &self,
        sql: &str,
        params: impl Params,
        decode: DecodeRow<T>,
    ) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, decode).optional()
    }
}

/// Converts a count or limit to a SQL integer, saturating at `i64::MAX`.
pub(crate) fn to_i64(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
