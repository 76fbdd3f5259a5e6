//! Payload filters in [CEL](https://cel.dev) for a `hooks-dispatch` dispatcher. Pass [`Cel`] to
//! `Builder::filter_engine`.
//!
//! ```
//! use hooks_cel::Cel;
//! use hooks_core::{Event, FilterEngine, FilterMiss};
//!
//! let large = Cel.compile("payload.amount > 100")?;
//! let in_dollars = Cel.compile(r#"payload.currency == "USD""#)?;
//! let event = Event::new("order.paid", r#"{"amount": 100.5, "currency": "EUR"}"#);
//! let evaluation = Cel.evaluate(&[&*large, &*in_dollars], &event);
//! assert_eq!(evaluation.results, [Ok(()), Err(FilterMiss::False)]);
//! # Ok::<_, hooks_core::InvalidInput>(())
//! ```
//!
//! Expressions are untrusted. Their limits count steps and not time, so a filter has the same
//! result on every node and under any load.

#![forbid(unsafe_code)]

mod compiler;
mod engine;
mod environment;
mod errors;
mod meter;
mod payload;
mod syntax;

pub use self::engine::Cel;
