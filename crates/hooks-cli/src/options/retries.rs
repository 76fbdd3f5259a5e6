//! The delays between attempts.

use std::str::FromStr;
use std::time::Duration;

/// Comma-separated durations, or `none`.
#[derive(Clone)]
pub(crate) struct RetrySchedule(pub(crate) Vec<Duration>);

impl FromStr for RetrySchedule {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim() == "none" {
            return Ok(Self(Vec::new()));
        }
        text.split(',').map(humantime::parse_duration).collect::<Result<_, _>>().map(Self)
    }
}
