//! The settings that every scheme verifies against, and what a valid signature establishes.

use core::time::Duration;

use crate::Error;
use crate::limits::DEFAULT_TOLERANCE;
use crate::url::{PublicUrl, UrlParts};

/// A verifier's settings, apart from its scheme and keys.
#[derive(Clone, Debug)]
pub(crate) struct VerifyPolicy {
    pub(crate) past_tolerance_secs: u64,
    pub(crate) future_tolerance_secs: u64,
    pub(crate) public_url: Option<PublicUrl>,
    pub(crate) allow_unsigned_body: bool,
}

impl VerifyPolicy {
    /// Only clock skew puts a timestamp in the future, so `max_age` does not apply there.
    pub(crate) fn new(max_age: Duration) -> Self {
        Self {
            past_tolerance_secs: max_age.as_secs(),
            future_tolerance_secs: DEFAULT_TOLERANCE.as_secs(),
            public_url: None,
            allow_unsigned_body: false,
        }
    }

    /// Returns the tolerance that applies to `timestamp` at the time `now`.
    #[inline]
    pub(crate) fn select_tolerance_secs(&self, timestamp: i64, now: i64) -> u64 {
        if timestamp <= now { self.past_tolerance_secs } else { self.future_tolerance_secs }
    }

    /// Returns `timestamp` if it is within the tolerance of `now`.
    #[inline]
    pub(crate) fn check_timestamp(&self, timestamp: i64, now: i64) -> Result<i64, Error> {
        if now.abs_diff(timestamp) > self.select_tolerance_secs(timestamp, now) {
            return Err(Error::Stale { age_secs: now.saturating_sub(timestamp) });
        }
        Ok(timestamp)
    }

    pub(crate) fn split_public_url(&self) -> Option<UrlParts<'_>> {
        self.public_url.as_ref().map(PublicUrl::split)
    }

    /// Returns the absolute URL that the sender requested, given the `received` one.
    pub(crate) fn resolve_url<'a>(&'a self, received: &'a str) -> Option<UrlParts<'a>> {
        UrlParts::resolve(received, self.split_public_url()).map(UrlParts::to_target)
    }
}

/// What a valid signature establishes, besides the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VerifiedClaims {
    pub(crate) timestamp: Option<i64>,
    pub(crate) covers_id: bool,
}
