//! Differential tests: `psql` 18 and the store get the same connection string, environment and
//! files, and must reach the same session or both fail.
//!
//! Each test starts its own servers, since it changes their certificates and `pg_hba.conf`.

mod certificates;
mod generated;
mod harness;
mod hosts;
mod parameters;
