//! Workloads in which noisy tenants overload `hooks serve` while a quiet tenant publishes at a
//! constant rate. The benchmark prints their figures, and the fault runs assert that no guarantee
//! is violated. This crate is not published.
//!
//! A run uses only the binary's command line and HTTP API, with default settings, so it can compare
//! any two versions. It needs Linux, because the memory watchdog reads `/proc`.
//!
//! To add a workload, write a function in `workloads` and list it in [`WORKLOADS`].

mod client;
mod fixture;
mod noisy_tenants;
mod options;
mod quiet_tenant;
mod receiver;
mod report;
mod server;
mod workloads;

pub use self::options::RunOptions;
pub use self::report::Report;
pub use self::workloads::{WORKLOADS, Workload};
