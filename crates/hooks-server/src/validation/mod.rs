//! JSON Schema validation of payloads, in bounded time and memory.
//!
//! The cost of validation can be exponential in the size of a schema or a payload, and no check of
//! the schema alone finds every such case. So each validation has a budget of steps ([`meter`]),
//! which also covers regular expressions ([`pattern`]).

mod cache;
mod meter;
mod nfa;
mod pattern;
mod schema;

pub(crate) use self::cache::{CachedSchema, SchemaCache};
pub(crate) use self::schema::CompiledSchema;
