//! Reports the result of each event, and a summary.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::values::JsonValue;
use crate::terminal::{create_progress_bar, escape_line, print};

#[derive(Clone)]
pub(super) enum EventResult {
    Delivered,
    Failed {
        cause: String,
        has_response: bool,
    },
    /// The event was queued or in flight when the run was interrupted.
    Unknown,
    NotSent(&'static str),
}

impl EventResult {
    pub(super) fn has_no_response(&self) -> bool {
        matches!(self, Self::Failed { has_response: false, .. })
    }
}

pub(super) struct SendReport {
    bar: ProgressBar,
    undelivered: Option<BufWriter<File>>,
    delivered: u64,
    failed: u64,
    unknown: u64,
    not_sent: u64,
}

impl SendReport {
    /// Undelivered events are written to `undelivered_path`. That file must not exist, since it
    /// could be the input.
    pub(super) fn new(event_count: u64, undelivered_path: Option<&Path>) -> Result<Self> {
        let create_file = |path: &Path| {
            File::create_new(path).with_context(|| format!("cannot create {}", path.display()))
        };
        let undelivered = undelivered_path.map(create_file).transpose()?.map(BufWriter::new);
        let bar = create_progress_bar(event_count);
        Ok(Self { bar, undelivered, delivered: 0, failed: 0, unknown: 0, not_sent: 0 })
    }

    /// Advances the progress bar by one event.
    pub(super) fn advance_progress(&self) {
        self.bar.inc(1);
    }

    /// Prints an error that is not about one event.
    pub(super) fn print_error(&self, message: &str) {
        self.bar.suspend(|| eprintln!("error: {}", escape_line(message)));
    }

    pub(super) fn record_result(&mut self, value: &JsonValue, result: &EventResult) -> Result<()> {
        match result {
            EventResult::Delivered => {
                self.delivered += 1;
                return Ok(());
            }
            EventResult::Failed { cause, .. } => {
                self.failed += 1;
                self.bar.set_message(format!("{} failed", self.failed));
                self.print_event_error(value, cause);
            }
            EventResult::Unknown => self.unknown += 1,
            EventResult::NotSent(reason) => {
                if self.not_sent == 0 {
                    self.print_event_error(
                        value,
                        &format!("nothing was sent from here on: {reason}"),
                    );
                }
                self.not_sent += 1;
            }
        }
        if let Some(file) = &mut self.undelivered {
            file.write_all(&value.json)?;
            file.write_all(b"\n")?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<ExitCode> {
        self.bar.finish_and_clear();
        if let Some(mut file) = self.undelivered {
            file.flush()?;
        }
        let undelivered_counts =
            [(self.failed, "failed"), (self.unknown, "interrupted"), (self.not_sent, "not sent")];
        let total =
            undelivered_counts.iter().fold(self.delivered, |total, (count, _)| total + count);
        let mut summary = format!("delivered {} of {}", self.delivered, format_event_count(total));
        for (count, label) in undelivered_counts.iter().filter(|(count, _)| *count > 0) {
            summary += &format!(", {count} {label}");
        }
        print(summary + "\n")?;
        Ok(if self.delivered == total { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn print_event_error(&self, value: &JsonValue, text: &str) {
        self.bar.suspend(|| eprintln!("line {}: {}", value.line, escape_line(text)));
    }
}

pub(super) fn format_event_count(count: u64) -> String {
    format!("{count} event{}", if count == 1 { "" } else { "s" })
}
