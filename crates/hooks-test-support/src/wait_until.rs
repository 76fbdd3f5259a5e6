//! Blocking polls for state that another process or thread changes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// The timeout of every wait. It allows a lease to expire several times on a loaded machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Blocks until `condition` returns true, and returns the elapsed time. The poll interval is a
/// tenth of the elapsed time, so a long wait uses little CPU.
///
/// # Errors
///
/// The first error of `condition`, or one that names `description` after [`WAIT_TIMEOUT`].
pub fn try_wait_until(
    description: &str,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<Duration> {
    let started_at = Instant::now();
    while !condition()? {
        let elapsed = started_at.elapsed();
        ensure!(elapsed < WAIT_TIMEOUT, "not true within {WAIT_TIMEOUT:?}: {description}");
        std::thread::sleep((elapsed / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
    Ok(started_at.elapsed())
}

/// Blocks until `condition` returns true.
///
/// # Panics
///
/// After [`WAIT_TIMEOUT`], with a message that names `description`.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    if let Err(error) = try_wait_until(description, || Ok(condition())) {
        panic!("{error}");
    }
}
