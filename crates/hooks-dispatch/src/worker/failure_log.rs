//! Logs dropped and dead-lettered deliveries at a limited rate, since they can come by the million.

use std::time::Duration;

use hooks_core::{Notice, Reason, Timestamp};

const WINDOW: Duration = Duration::from_secs(10);
const MAX_LINES_PER_WINDOW: u32 = 20;

/// Logs the first failures of each window at warn and the others at debug, and then the number of
/// suppressed warnings: when the window has ended, or when this is dropped.
#[derive(Default)]
pub(super) struct FailureLog {
    /// The time of the window's first line.
    window_start: Timestamp,
    line_count: u32,
    suppressed_count: u64,
}

impl FailureLog {
    /// Logs `notice` if it reports a dropped or dead-lettered delivery.
    pub(super) fn log_notice(&mut self, notice: &Notice, now: Timestamp) {
        let (state, tenant, delivery, reason) = match notice {
            Notice::Dropped { reason: Reason::CancelledByTransformation, .. } => return,
            Notice::Dropped { tenant, delivery, reason } => ("dropped", tenant, delivery, reason),
            Notice::DeadLettered { tenant, delivery, reason } => {
                ("dead-lettered", tenant, delivery, reason)
            }
            _ => return,
        };
        self.close_expired_window(now);
        if self.line_count == MAX_LINES_PER_WINDOW {
            self.suppressed_count += 1;
            tracing::debug!(%tenant, %delivery, ?reason, "delivery {state}");
            return;
        }
        if self.line_count == 0 {
            self.window_start = now;
        }
        self.line_count += 1;
        let endpoint = delivery.endpoint;
        let event = delivery.event;
        tracing::warn!(%tenant, %endpoint, %event, %delivery, ?reason, "delivery {state}");
    }

    /// Closes the window if `now` is outside it, which includes a clock that went back. The driver
    /// calls this at least once a second.
    pub(super) fn close_expired_window(&mut self, now: Timestamp) {
        if self.line_count > 0 && !(self.window_start..self.window_start + WINDOW).contains(&now) {
            self.close_window();
        }
    }

    fn close_window(&mut self) {
        self.line_count = 0;
        let suppressed_count = std::mem::take(&mut self.suppressed_count);
        if suppressed_count > 0 {
            tracing::warn!(
                suppressed_count,
                "more deliveries were dropped or dead-lettered than the log's rate limit allows"
            );
        }
    }
}

impl Drop for FailureLog {
    fn drop(&mut self) {
        self.close_window();
    }
}
