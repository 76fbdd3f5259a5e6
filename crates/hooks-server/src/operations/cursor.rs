//! The stored low watermark of the failure scan, and the lease on scanning.

use std::time::Duration;

use hooks_dispatch::{Dispatcher, SealedDocument, Timestamp};
use serde::{Deserialize, Serialize};

use crate::documents::{decode_document, encode_json, generate_random_id};
use crate::error::Result;

const DOCUMENT_KIND: &str = "operations";
const DOCUMENT_KEY: &str = "cursor";
/// Concurrent scans only waste work, so the lease needs no fence.
const LEASE_DURATION: Duration = Duration::from_secs(20);
/// The lag of a new watermark behind the clock, which allows for clock skew and slow commits.
const WATERMARK_LAG: Duration = Duration::from_mins(2);
/// A watermark takes effect this many scans after it was chosen. Counting scans rather than time
/// allows for an outage of any length, after which workers commit the outcomes that they buffered.
const SCANS_PER_WATERMARK: u32 = 30;

#[derive(Default, Serialize, Deserialize)]
struct ScanState {
    /// Scans skip failures that ended before this time.
    #[serde(rename = "floor")]
    low_watermark: Timestamp,
    #[serde(rename = "next_floor")]
    next_low_watermark: Timestamp,
    #[serde(rename = "sweeps")]
    scan_count: u32,
    #[serde(rename = "holder")]
    lease_owner: String,
    #[serde(rename = "held_until")]
    lease_expires_at: Timestamp,
}

/// One server's part in the lease on scanning.
pub(super) struct LeaseContender {
    id: String,
    /// The revision of the cursor that another owner last stored, and when this server first saw it.
    observed: Option<(i64, Timestamp)>,
}

impl LeaseContender {
    pub(super) fn new() -> Self {
        Self { id: generate_random_id(), observed: None }
    }

    /// Returns how long the cursor has had `revision`. Unlike the stored expiry, that does not
    /// depend on the owner's clock, which may be ahead or may have gone back since.
    fn observe_revision(&mut self, revision: i64, now: Timestamp) -> Duration {
        let seen_at = match self.observed {
            Some((observed, seen_at)) if observed == revision => seen_at.min(now),
            _ => now,
        };
        self.observed = Some((revision, seen_at));
        now.since(seen_at)
    }
}

pub(super) struct ScanCursor {
    dispatcher: Dispatcher,
    state: ScanState,
    revision: i64,
}

impl ScanCursor {
    /// Returns the cursor for `contender`, or `None` if another owner holds its lease.
    pub(super) async fn acquire(
        dispatcher: Dispatcher,
        contender: &mut LeaseContender,
    ) -> Result<Option<Self>> {
        let stored = dispatcher.global_documents(DOCUMENT_KIND).get(DOCUMENT_KEY).await?;
        let state = stored.as_ref().map(decode_document).transpose()?.unwrap_or_default();
        let revision = stored.map_or(0, |document| document.revision);
        let mut cursor = Self { dispatcher, state, revision };
        let now = cursor.dispatcher.now();
        if cursor.state.lease_owner != contender.id {
            let is_leased = cursor.state.lease_expires_at > now
                && contender.observe_revision(revision, now) < LEASE_DURATION;
            cursor.state.lease_owner.clone_from(&contender.id);
            if is_leased || !cursor.renew_lease().await? {
                return Ok(None);
            }
        }
        // A watermark from a clock that was ahead would hide the failures after its correction.
        let state = &mut cursor.state;
        state.low_watermark = state.low_watermark.min(now - WATERMARK_LAG);
        state.next_low_watermark = state.next_low_watermark.min(now - WATERMARK_LAG);
        Ok(Some(cursor))
    }

    pub(super) fn low_watermark(&self) -> Timestamp {
        self.state.low_watermark
    }

    /// Stores the state with an extended lease. Returns false if another server has taken over.
    pub(super) async fn renew_lease(&mut self) -> Result<bool> {
        self.state.lease_expires_at = self.dispatcher.now() + LEASE_DURATION;
        let mut document = SealedDocument::new(DOCUMENT_KEY, encode_json(&self.state));
        document.revision = self.revision;
        let revision = self.dispatcher.global_documents(DOCUMENT_KIND).put(&document).await?;
        self.revision = revision.unwrap_or(self.revision);
        Ok(revision.is_some())
    }

    pub(super) async fn finish_scan(mut self) -> Result<()> {
        let state = &mut self.state;
        state.scan_count = (state.scan_count + 1) % SCANS_PER_WATERMARK;
        if state.scan_count == 0 {
            state.low_watermark = state.next_low_watermark;
            state.next_low_watermark = self.dispatcher.now() - WATERMARK_LAG;
        }
        self.renew_lease().await?;
        Ok(())
    }
}
