//! The SQL that `hooks-postgres` runs. A package cannot include files outside its own directory,
//! so this directory is a package.
//!
//! An upgrade is one transaction: [`DROP_FUNCTIONS`], the missing [`MIGRATIONS`], [`FUNCTIONS`].

#![no_std]

/// The table migration of each schema version, starting at 1.
///
/// A change to a function also needs a new version, even if its script is empty.
pub const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_initial.sql"),
    include_str!("migrations/0002_statistics_and_routing.sql"),
];

/// Drops the functions and views of any version.
pub const DROP_FUNCTIONS: &str = include_str!("functions/drop_all.sql");

/// Creates the functions and views of the latest version, in this order.
pub const FUNCTIONS: &[&str] = &[
    include_str!("functions/locks.sql"),
    include_str!("functions/catalog.sql"),
    include_str!("functions/documents.sql"),
    include_str!("functions/event_keys.sql"),
    include_str!("functions/blocked_queues.sql"),
    include_str!("functions/append.sql"),
    include_str!("functions/outbox_writer.sql"),
    include_str!("functions/outbox_relay.sql"),
    include_str!("functions/event_log.sql"),
    include_str!("functions/queue_changes.sql"),
    include_str!("functions/staged_deliveries.sql"),
    include_str!("functions/statistics.sql"),
    include_str!("functions/lease.sql"),
    include_str!("functions/settle.sql"),
    include_str!("functions/history.sql"),
    include_str!("functions/retention.sql"),
    include_str!("functions/repair.sql"),
    include_str!("functions/planner_settings.sql"),
    include_str!("functions/privileges.sql"),
];

/// The tables that the migrations produce, with comments. Only tests run it.
pub const SCHEMA: &str = include_str!("schema.sql");
