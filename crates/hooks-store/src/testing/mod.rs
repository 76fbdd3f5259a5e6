//! Test support: the conformance suite for stores, and fault injection for their callers.

pub mod conformance;
mod faults;

pub use self::faults::{Fault, FaultyStore};
