//! A call to one of the schema's functions.
//!
//! It is sent as an unnamed statement with explicit parameter types, which takes one round trip and
//! leaves no state on the connection. The server caches the plans inside the functions.

use hooks_core::{AttemptId, EndpointId, EventId, TenantId};
use hooks_store::Seek;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{GenericClient, Row};

use super::value::SqlValue;

/// A SQL function and its named arguments.
pub(crate) struct SqlCall<'a> {
    /// The statement without its closing parenthesis.
    sql: String,
    arguments: Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>,
}

impl<'a> SqlCall<'a> {
    pub(crate) fn new(function: &'static str) -> Self {
        Self { sql: format!("select * from {function}("), arguments: Vec::new() }
    }

    pub(crate) fn bind<T: SqlValue + 'a>(self, name: &'static str, value: T) -> Self {
        self.add_argument(name, value.encode(), T::TYPE)
    }

    pub(crate) fn bind_array<T: SqlValue + 'a>(
        self,
        name: &'static str,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        let values: Vec<_> = values.into_iter().map(T::encode).collect();
        self.add_argument(name, values, T::ARRAY_TYPE)
    }

    /// Binds an array that is sent empty if all `values` are null. `unnest` pads it with nulls to
    /// the length of the parallel arrays.
    pub(crate) fn bind_sparse<T: SqlValue + 'a>(
        self,
        name: &'static str,
        values: impl IntoIterator<Item = Option<T>>,
    ) -> Self {
        let mut values: Vec<_> = values.into_iter().map(SqlValue::encode).collect();
        if values.iter().all(Option::is_none) {
            values.clear();
        }
        self.add_argument(name, values, T::ARRAY_TYPE)
    }

    /// Binds a uid to look up. Postgres rejects text that contains NUL, and no stored uid does, so
    /// such a `uid` is sent as null, which matches nothing.
    pub(crate) fn bind_lookup_uid(self, uid: &'a str) -> Self {
        self.bind("_uid", if uid.contains('\0') { None } else { Some(uid) })
    }

    /// Binds the four arguments of a paged listing.
    pub(crate) fn bind_seek<Id: SeekId + 'a>(self, seek: Seek<Id>) -> Self {
        let (low, high) = Id::get_bounds(seek);
        self.bind("_low", low)
            .bind("_high", high)
            .bind("_descending", seek.newest_first)
            .bind("_limit", seek.limit)
    }

    fn add_argument(mut self, name: &str, value: impl ToSql + Send + Sync + 'a, ty: Type) -> Self {
        let separator = if self.arguments.is_empty() { "" } else { "," };
        self.arguments.push((Box::new(value), ty));
        self.sql += &format!("{separator}{name}=>${}", self.arguments.len());
        self
    }

    pub(crate) async fn execute(
        &self,
        client: &impl GenericClient,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let arguments: Vec<(&(dyn ToSql + Sync), Type)> =
            self.arguments.iter().map(|(value, ty)| (&**value as _, ty.clone())).collect();
        client.query_typed(&format!("{})", self.sql), &arguments).await
    }
}

/// An id by which a listing is paged.
pub(crate) trait SeekId: SqlValue + Copy {
    /// Returns the inclusive bounds of `seek`. One that overflows is `None`, which matches nothing.
    fn get_bounds(seek: Seek<Self>) -> (Option<Self>, Option<Self>);
}

macro_rules! impl_seek_id {
    ($($id:ident($integer:ty)),*) => {$(
        impl SeekId for $id {
            fn get_bounds(seek: Seek<Self>) -> (Option<Self>, Option<Self>) {
                let low = seek.after.map_or(Some(<$integer>::MIN), |id| id.0.checked_add(1));
                let high = seek.before.map_or(Some(<$integer>::MAX), |id| id.0.checked_sub(1));
                (low.map(Self), high.map(Self))
            }
        }
    )*};
}

impl_seek_id!(TenantId(i64), EndpointId(i64), EventId(u128), AttemptId(u128));
