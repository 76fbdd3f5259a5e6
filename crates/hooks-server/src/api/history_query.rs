//! The query that listings of messages and attempts share.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use hooks_dispatch::{Dispatcher, EventId, EventSummary, Filter, Page, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::{ApiError, Paging, Result};
use crate::service::parse_selection;
use crate::wire::{MessageStatus, Time};

/// An event's summary can have hundreds of kilobytes, so few are read at a time.
const SUMMARY_BATCH_SIZE: usize = 32;
/// A read of a listing ends early once its entries' summaries have this size.
const MAX_SUMMARY_BYTES_PER_READ: usize = 1 << 20;

/// A row's id, and the row with its event unless a filter excludes it.
type JoinedRow<Id, T> = (Id, Option<(T, EventSummary)>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HistoryQuery {
    #[schemars(range(min = 1, max = 250))]
    limit: Option<usize>,
    iterator: Option<String>,
    before: Option<Time>,
    after: Option<Time>,
    channel: Option<String>,
    /// Comma-separated types or patterns.
    event_types: Option<String>,
    /// Include payloads and responses. The default is true.
    with_content: Option<bool>,
    /// Not for an application's messages.
    pub(super) status: Option<MessageStatus>,
    /// Report `canceled` separately from `fail`.
    #[serde(default)]
    pub(super) expanded_statuses: bool,
    /// For attempts: 100, 200 and so on, or 0 for no response.
    pub(super) status_code_class: Option<u16>,
    /// For attempts: include each one's message.
    #[serde(default)]
    pub(super) with_msg: bool,
    /// For a message's attempts.
    pub(super) endpoint_id: Option<String>,
}

impl HistoryQuery {
    pub(super) fn to_paging<Id: Clone + Display + FromStr>(&self) -> Result<Paging<Id>> {
        Paging::new(self.limit, self.iterator.as_deref(), None)
    }

    /// Returns a 422 if the query has one of the parameters in `names`.
    pub(super) fn reject_parameters(&self, names: &[&str]) -> Result<()> {
        let parameters = [
            ("status", self.status.is_some()),
            ("status_code_class", self.status_code_class.is_some()),
            ("with_msg", self.with_msg),
            ("endpoint_id", self.endpoint_id.is_some()),
        ];
        match parameters.into_iter().find(|(name, is_present)| *is_present && names.contains(name))
        {
            Some((name, _)) => Err(ApiError::invalid(
                ["query", name],
                format_args!("this listing does not accept {name}"),
            )),
            None => Ok(()),
        }
    }

    /// The inclusive start of the time range. Times in listings are whole milliseconds.
    pub(super) fn start_time(&self) -> Timestamp {
        self.after.map_or(Timestamp::MIN, |after| after.0 + Duration::from_millis(1))
    }

    /// The exclusive end of the time range.
    pub(super) fn end_time(&self) -> Timestamp {
        self.before.map_or(Timestamp::MAX, |before| before.0 + Duration::from_micros(999))
    }

    pub(super) fn with_content(&self) -> bool {
        self.with_content.unwrap_or(true)
    }

    /// Returns the size that `event`'s channels and payload add to a page.
    pub(super) fn count_message_bytes(&self, event: &EventSummary) -> usize {
        count_topic_bytes(event)
            + if self.with_content() { event.payload_bytes as usize } else { 0 }
    }

    pub(super) fn to_filter(&self) -> Result<Filter> {
        let selection = self.event_types.as_ref().map(|list| {
            list.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect()
        });
        let event_types = parse_selection("event type filter", selection).map_err(|_| {
            let list = self.event_types.as_deref().unwrap_or_default();
            let problem = format_args!("event_types {list:?} names no event type: omit it for all");
            ApiError::invalid(["query", "event_types"], problem)
        })?;
        Ok(Filter { event_types, topics: self.channel.iter().cloned().collect() })
    }

    /// Pairs each of `rows`, which were read with `limit`, with its event if that matches the
    /// query's event types and channel. `get_ids` returns a row's own id and its event's. The
    /// result omits the last rows if the events are large.
    pub(super) async fn join_matching_events<Id: Copy, T>(
        &self,
        tenant: &Dispatcher,
        rows: Vec<T>,
        limit: usize,
        get_ids: fn(&T) -> (Id, EventId),
    ) -> Result<Page<JoinedRow<Id, T>, Id>> {
        let filter = self.to_filter()?;
        let resume = rows.get(limit - 1).map(|last| get_ids(last).0);
        let mut items = Vec::new();
        let mut byte_count = 0;
        let mut rows = rows.into_iter();
        while let batch @ [_, ..] = &rows.as_slice()[..rows.len().min(SUMMARY_BATCH_SIZE)] {
            let event_ids = BTreeSet::from_iter(batch.iter().map(|row| get_ids(row).1));
            let mut events = tenant.event_summaries(&Vec::from_iter(event_ids)).await?;
            events.retain(|event| event.matches(&filter));
            events.iter_mut().for_each(discard_skipped_endpoints);
            for row in rows.by_ref().take(SUMMARY_BATCH_SIZE) {
                let (id, event_id) = get_ids(&row);
                let event = events.iter().find(|event| event.id == event_id).cloned();
                byte_count += event.as_ref().map_or(0, count_topic_bytes);
                items.push((id, event.map(|event| (row, event))));
                if byte_count > MAX_SUMMARY_BYTES_PER_READ {
                    return Ok(Page { items, resume: Some(id) });
                }
            }
        }
        Ok(Page { items, resume })
    }
}

/// No listing shows the skipped endpoints, of which an event may have thousands.
pub(super) fn discard_skipped_endpoints(event: &mut EventSummary) {
    if let Some(routing) = &mut event.routing {
        routing.skipped = Default::default();
        routing.filter_misses = Default::default();
    }
}

fn count_topic_bytes(event: &EventSummary) -> usize {
    event.topics.iter().map(String::len).sum()
}
