//! The SQL that `hooks-sqlite` runs. A package cannot reach files outside its own directory, so
//! this directory is a package.

#![no_std]

/// The migration script for each schema version, starting at 1. Opening a file runs the missing
/// scripts in order, in one transaction.
pub const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_initial.sql"),
    include_str!("migrations/0002_statistics_and_routing.sql"),
];

/// The tables that the migrations produce, with comments. Only tests run it.
pub const SCHEMA: &str = include_str!("schema.sql");
