//! Limits on what a portal token may store. The admin token has only the dispatcher's limits.

use hooks_dispatch::{EndpointConfig, Filter, InvalidInput};

use super::caller::Caller;
use super::tenant::TenantService;
use crate::error::{Error, Result};

/// An endpoint is decoded by every request about it, and cached by every node.
const MAX_ENDPOINT_BYTES: usize = 128 << 10;
/// A task is written again at each of its steps, and kept for a week.
const MAX_REPLAY_FILTER_BYTES: usize = 32 << 10;
const MAX_RUNNING_REPLAYS: usize = 100;
/// The memory that a string takes beside its text, so that many short ones count too.
const STRING_OVERHEAD_BYTES: usize = 24;

/// An endpoint that is over the limit already stays editable, as long as it does not grow.
pub(super) fn check_endpoint_size(
    caller: &Caller,
    config: &EndpointConfig,
    previous: &EndpointConfig,
) -> Result<(), InvalidInput> {
    let size_bytes = count_endpoint_bytes(config);
    if caller.tenant().is_some()
        && size_bytes > MAX_ENDPOINT_BYTES.max(count_endpoint_bytes(previous))
    {
        let rule = "be at most 128 KiB together, counting 24 bytes more for each string";
        return Err(InvalidInput::from_size("filter and metadata", rule, size_bytes));
    }
    Ok(())
}

impl TenantService {
    /// Concurrent requests can pass the count together, and so exceed the limit by a few.
    pub(super) async fn check_replay_quota(&self, filter: &Filter) -> Result<()> {
        if self.caller.tenant().is_none() {
            return Ok(());
        }
        let size_bytes = count_filter_bytes(filter);
        if size_bytes > MAX_REPLAY_FILTER_BYTES {
            let rule = "be at most 32 KiB in a replay, counting 24 bytes more for each entry";
            return Err(InvalidInput::from_size("event type filter", rule, size_bytes).into());
        }
        if self.dispatcher.count_open_tasks(MAX_RUNNING_REPLAYS).await? == MAX_RUNNING_REPLAYS {
            let subject = "running replays";
            return Err(Error::TooManyInProgress { subject, limit: MAX_RUNNING_REPLAYS });
        }
        Ok(())
    }
}

fn count_endpoint_bytes(config: &EndpointConfig) -> usize {
    let metadata = &config.metadata;
    count_filter_bytes(&config.filter) + count_bytes(metadata.keys().chain(metadata.values()))
}

fn count_filter_bytes(filter: &Filter) -> usize {
    count_bytes(filter.event_types.iter().chain(&filter.topics))
}

fn count_bytes<'a>(strings: impl Iterator<Item = &'a String>) -> usize {
    strings.map(|string| string.len() + STRING_OVERHEAD_BYTES).sum()
}
