//! Conversion between Rust types and SQL types.

use std::convert::identity;
use std::fmt::Display;

use hooks_core::{AttemptId, EndpointId, EventId, TenantId, Timestamp, WorkerId};
use hooks_store::Result;
use tokio_postgres::Row;
use tokio_postgres::row::RowIndex;
use tokio_postgres::types::{FromSql, ToSql, Type};
use uuid::Uuid;

use crate::error::to_store_error;

/// A type that can be an argument or a column, and has exactly one SQL type.
pub(crate) trait SqlValue {
    /// The representation that tokio-postgres encodes.
    type Sql: ToSql + Send + Sync;
    const TYPE: Type;
    const ARRAY_TYPE: Type;

    fn encode(self) -> Self::Sql;
    fn decode(sql: Self::Sql) -> Self;
}

/// Each row is `type => representation, SQL type, SQL array type, encode, decode`.
macro_rules! impl_sql_value {
    ($($rust:ty => $sql:ty, $scalar:ident, $array:ident, $encode:expr, $decode:expr;)*) => {$(
        impl SqlValue for $rust {
            type Sql = $sql;
            const TYPE: Type = Type::$scalar;
            const ARRAY_TYPE: Type = Type::$array;

            fn encode(self) -> $sql {
                let encode: fn(Self) -> $sql = $encode;
                encode(self)
            }

            fn decode(sql: $sql) -> Self {
                let decode: fn($sql) -> Self = $decode;
                decode(sql)
            }
        }
    )*};
}

impl_sql_value! {
    bool => Self, BOOL, BOOL_ARRAY, identity, identity;
    i16 => Self, INT2, INT2_ARRAY, identity, identity;
    i32 => Self, INT4, INT4_ARRAY, identity, identity;
    i64 => Self, INT8, INT8_ARRAY, identity, identity;
    &str => Self, TEXT, TEXT_ARRAY, identity, identity;
    String => Self, TEXT, TEXT_ARRAY, identity, identity;
    &[u8] => Self, BYTEA, BYTEA_ARRAY, identity, identity;
    Vec<u8> => Self, BYTEA, BYTEA_ARRAY, identity, identity;
    u32 => i32, INT4, INT4_ARRAY, u32::cast_signed, i32::cast_unsigned;
    u64 => i64, INT8, INT8_ARRAY, |n| n.try_into().unwrap_or(i64::MAX), i64::cast_unsigned;
    usize => i64, INT8, INT8_ARRAY, |n| (n as u64).encode(), |n| n.try_into().unwrap_or(0);
    Timestamp => i64, INT8, INT8_ARRAY, Timestamp::as_micros, Timestamp::from_micros;
    TenantId => i64, INT8, INT8_ARRAY, |id| id.0, TenantId;
    EndpointId => i64, INT8, INT8_ARRAY, |id| id.0, EndpointId;
    EventId => Uuid, UUID, UUID_ARRAY, |id| Uuid::from_u128(id.0), |id| Self(id.as_u128());
    AttemptId => Uuid, UUID, UUID_ARRAY, |id| Uuid::from_u128(id.0), |id| Self(id.as_u128());
    WorkerId => Uuid, UUID, UUID_ARRAY, |id| Uuid::from_u128(id.0), |id| Self(id.as_u128());
}

impl<T: SqlValue> SqlValue for Option<T> {
    type Sql = Option<T::Sql>;
    const TYPE: Type = T::TYPE;
    const ARRAY_TYPE: Type = T::ARRAY_TYPE;

    fn encode(self) -> Self::Sql {
        self.map(T::encode)
    }

    fn decode(sql: Self::Sql) -> Self {
        sql.map(T::decode)
    }
}

/// Reads `column`. Fails if it is missing or has another SQL type.
pub(crate) fn get_column<'a, T>(row: &'a Row, column: impl RowIndex + Display) -> Result<T>
where
    T: SqlValue<Sql: FromSql<'a>>,
{
    row.try_get(column).map(T::decode).map_err(to_store_error)
}

/// Reads an array column. Null, which `array_agg` returns for no rows, is an empty array.
pub(crate) fn get_array<'a, T>(row: &'a Row, column: impl RowIndex + Display) -> Result<Vec<T>>
where
    T: SqlValue<Sql: FromSql<'a>>,
{
    let values: Option<Vec<T::Sql>> = row.try_get(column).map_err(to_store_error)?;
    Ok(values.unwrap_or_default().into_iter().map(T::decode).collect())
}
