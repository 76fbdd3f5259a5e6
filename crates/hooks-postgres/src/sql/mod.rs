//! Calling the schema's functions, and decoding their results.

mod call;
pub(crate) mod rows;
mod value;

pub(crate) use self::call::SqlCall;
pub(crate) use self::value::{SqlValue, get_array, get_column};
