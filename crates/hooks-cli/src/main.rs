//! The `hooks` command: a thin shell over the library crates.

mod allocator;
mod client;
mod commands;
mod options;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// The exit status for a usage error, as in clap. 1 means an invalid request or a failed delivery.
const EXIT_USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    allocator::configure();
    commands::Cli::parse().run().unwrap_or_else(|error| {
        eprintln!("error: {}", terminal::escape_bytes(format!("{error:#}").as_bytes()));
        ExitCode::from(EXIT_USAGE_ERROR)
    })
}
