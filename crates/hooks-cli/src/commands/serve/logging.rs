//! The log, on standard error.

use std::io;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
pub(super) struct LogOptions {
    /// The minimum level that is logged: error, warn, info, debug or trace
    #[arg(long, env = "HOOKS_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: Level,

    /// How each entry is written
    #[arg(long, env = "HOOKS_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    pub(super) fn install(&self) {
        // Other crates' verbose logs can contain headers and SQL parameters.
        let dependency_level = self.log_level.min(Level::WARN);
        let filter =
            Targets::new().with_target("hooks", self.log_level).with_default(dependency_level);
        let output =
            fmt::layer().with_writer(io::stderr).with_ansi(false).log_internal_errors(false);
        let output = match self.log_format {
            LogFormat::Text => output.boxed(),
            LogFormat::Json => output.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(output).init();
    }
}
