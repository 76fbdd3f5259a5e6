//! Generated requests, signed and verified by each provider's own library and by this crate.
//!
//! A request that the library accepts must pass here too, or else fail at a documented limit, with
//! an explanation that names it. A forged request must fail in both.

mod generator;
mod library;
mod requests;
mod urls;
