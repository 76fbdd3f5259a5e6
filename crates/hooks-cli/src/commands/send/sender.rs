//! Delivers the input one chunk at a time, so that memory use does not grow with its size.

use std::io::Read;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hooks_dispatch::{DeliveryId, Dispatcher, EndpointId, Event};

use super::report::{EventResult, SendReport};
use super::values::{JsonValue, JsonValueReader};

/// Small, so that a wrong URL fails quickly.
const INITIAL_CHUNK_EVENTS: usize = 32;
const MAX_CHUNK_EVENTS: usize = 4096;
const MAX_CHUNK_BYTES: usize = 16 << 20;

pub(super) struct FileSender {
    pub(super) dispatcher: Dispatcher,
    pub(super) endpoint: EndpointId,
    pub(super) event_type: String,
}

impl FileSender {
    /// Records the result of every value in `report`. Stops sending at Ctrl-C, if the worker stops,
    /// or after a chunk in which no event's last attempt got a response.
    pub(super) async fn deliver_all(
        &self,
        mut values: JsonValueReader<impl Read>,
        report: &mut SendReport,
    ) -> Result<()> {
        let worker = self.dispatcher.start_worker();
        let mut interrupted = pin!(tokio::signal::ctrl_c());
        // The first poll installs the handler.
        interrupted.as_mut().now_or_never().transpose()?;
        let mut max_events = INITIAL_CHUNK_EVENTS;
        let mut stop_reason = None;
        while stop_reason.is_none()
            && let Some(chunk) = read_chunk(&mut values, max_events)?
        {
            let mut results = vec![EventResult::Unknown; chunk.len()];
            stop_reason = tokio::select! {
                _ = &mut interrupted => Some("interrupted"),
                reason = worker.stopped() => {
                    report.print_error(&reason.to_string());
                    Some("the worker stopped")
                }
                delivered = self.deliver_chunk(&chunk, &mut results, report) => {
                    delivered?;
                    if results.iter().all(EventResult::has_no_response) {
                        Some("the URL does not respond")
                    } else {
                        None
                    }
                }
            };
            for (value, result) in chunk.iter().zip(&results) {
                report.record_result(value, result)?;
            }
            self.dispatcher.prune(self.dispatcher.now()).await?;
            max_events = MAX_CHUNK_EVENTS;
        }
        // Requests are still in flight only after an interruption, which must not wait for them.
        if !worker.shutdown(Duration::ZERO).await.all_saved {
            report.print_error("the worker could not save every outcome");
        }
        while let Some(reason) = stop_reason
            && let Some(value) = values.next()?
        {
            report.record_result(&value, &EventResult::NotSent(reason))?;
        }
        Ok(())
    }

    async fn deliver_chunk(
        &self,
        chunk: &[JsonValue],
        results: &mut [EventResult],
        report: &SendReport,
    ) -> Result<()> {
        let events = chunk.iter().map(|value| Event::new(&self.event_type, value.json.clone()));
        let mut pending = FuturesUnordered::new();
        for (published, result) in
            self.dispatcher.publish_all(events).await.into_iter().zip(results)
        {
            let id = DeliveryId { event: published?.id, endpoint: self.endpoint };
            pending.push(async move {
                *result = self.wait_for_result(id).await?;
                anyhow::Ok(())
            });
        }
        while pending.next().await.transpose()?.is_some() {
            report.advance_progress();
        }
        Ok(())
    }

    async fn wait_for_result(&self, id: DeliveryId) -> Result<EventResult> {
        let delivery = self.dispatcher.outcome(id).await?;
        let Some(reason) = delivery.state.reason() else { return Ok(EventResult::Delivered) };
        let last_outcome = self.dispatcher.attempts(id).await?.pop().map(|attempt| attempt.outcome);
        let cause = match &last_outcome {
            Some(outcome) => format!("{outcome}, at attempt {}", delivery.attempts),
            None => reason.to_string(),
        };
        let has_response = last_outcome.is_some_and(|outcome| outcome.status().is_some());
        Ok(EventResult::Failed { cause, has_response })
    }
}

fn read_chunk(
    values: &mut JsonValueReader<impl Read>,
    max_events: usize,
) -> Result<Option<Vec<JsonValue>>> {
    let mut chunk = Vec::new();
    let mut chunk_bytes = 0;
    while chunk.len() < max_events
        && chunk_bytes < MAX_CHUNK_BYTES
        && let Some(value) = values.next()?
    {
        chunk_bytes += value.json.len();
        chunk.push(value);
    }
    Ok(if chunk.is_empty() { None } else { Some(chunk) })
}
