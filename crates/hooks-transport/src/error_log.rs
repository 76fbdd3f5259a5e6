//! Logs the causes that stored attempts omit, at a rate that no tenant can raise.

use std::mem;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::SendError;
use crate::origin::Origin;

const WINDOW_DURATION: Duration = Duration::from_secs(10);
const MAX_LOCAL_ENTRIES_PER_WINDOW: u32 = 1;
const MAX_RECEIVER_ENTRIES_PER_WINDOW: u32 = 10;

/// The two limits are separate, so that receivers' errors cannot suppress the sender's own.
#[derive(Default)]
pub(crate) struct ErrorLog {
    local: LogRateLimit,
    receiver: LogRateLimit,
}

impl ErrorLog {
    /// Logs a local fault at `warn`, any other error at `info`, and the excess at `debug`.
    pub(crate) fn log_error(&self, origin: &Origin, error: &SendError) {
        let host = origin.format_host_and_port();
        if error.is_local() {
            if let Some(suppressed) = self.local.try_acquire(MAX_LOCAL_ENTRIES_PER_WINDOW) {
                tracing::warn!(host, %error, suppressed, "request not sent; no attempt is used");
                return;
            }
        } else if let Some(suppressed) = self.receiver.try_acquire(MAX_RECEIVER_ENTRIES_PER_WINDOW)
        {
            tracing::info!(host, %error, suppressed, "cannot connect to a receiver");
            return;
        }
        tracing::debug!(host, %error, "cannot connect to a receiver");
    }
}

/// A fixed-window rate limit.
#[derive(Default)]
struct LogRateLimit(Mutex<LogWindow>);

#[derive(Default)]
struct LogWindow {
    started_at: Option<Instant>,
    entry_count: u32,
    suppressed_count: u64,
}

impl LogRateLimit {
    /// Returns the number of entries suppressed since the last one, or `None` to suppress this one.
    fn try_acquire(&self, max_entries: u32) -> Option<u64> {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if window.started_at.is_none_or(|started_at| started_at.elapsed() >= WINDOW_DURATION) {
            window.started_at = Some(Instant::now());
            window.entry_count = 0;
        }
        if window.entry_count >= max_entries {
            window.suppressed_count += 1;
            return None;
        }
        window.entry_count += 1;
        Some(mem::take(&mut window.suppressed_count))
    }
}
