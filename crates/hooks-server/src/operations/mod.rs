//! Operational webhooks, which notify the operator of failed deliveries and unavailable endpoints.
//!
//! They are derived from the store's list of failed deliveries, so a crash cannot lose one. A scan
//! reads that list from the newest entry back to a stored low watermark, and publishes an event for
//! each entry under an idempotency key. The watermark lags well behind the clock, since a failure
//! can be committed long after its timestamp. An endpoint that becomes unavailable always leaves a
//! failed delivery too.

mod cursor;
mod events;
mod scanner;

pub(crate) use self::scanner::FailureScanner;
