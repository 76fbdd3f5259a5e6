//! A worker's background tasks. Each runs in its own Tokio task, in bounded steps, and is safe to
//! run on any number of workers at once.

pub(crate) mod archive;
pub(crate) mod erasure;
mod key_rotation;
mod outbox_relay;
pub(crate) mod repair;
pub(crate) mod retention;
mod runner;
mod statistics;
mod task;

pub(crate) use self::runner::MaintenanceTasks;
pub(crate) use self::task::MaintenanceTask;
