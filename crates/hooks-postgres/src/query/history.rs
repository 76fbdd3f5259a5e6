//! Reading, pruning and erasing events, deliveries and attempts.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryCounts, DeliveryId, DeliveryStatus, EndpointId, EventId,
    EventSummary, Reason, StoredEvent, TenantId, TerminalState, Timestamp,
};
use hooks_store::{AttemptScope, History, PruneResult, PruneStep, Result, Seek, StoreError};

use crate::sql::rows::{decode_attempt, decode_delivery, decode_event, decode_summary};
use crate::sql::{SqlCall, get_column};
use crate::store::PostgresStore;

/// `erase_payload` retries while a settlement has locked one of the event's deliveries.
const MAX_ERASURE_ATTEMPTS: usize = 200;
const ERASURE_RETRY_INTERVAL: Duration = Duration::from_millis(25);

#[async_trait]
impl History for PostgresStore {
    async fn get_events(&self, ids: &[EventId]) -> Result<Vec<Option<Arc<StoredEvent>>>> {
        let call = SqlCall::new("hooks.get_events").bind_array("_ids", ids.iter().copied());
        let mut events = HashMap::with_capacity(ids.len());
        for row in self.worker_pool.query_rows(&call).await? {
            events.extend(decode_event(&row)?.map(|event| (event.id, event)));
        }
        Ok(ids.iter().map(|id| events.get(id).cloned()).collect())
    }

    /// Overridden to leave the workers' connections free.
    async fn get_event(&self, tenant: TenantId, id: EventId) -> Result<Option<Arc<StoredEvent>>> {
        let call = SqlCall::new("hooks.get_events").bind_array("_ids", [id]);
        let event = self.general_pool.query_list(&call, decode_event).await?.pop().flatten();
        Ok(event.filter(|event| event.tenant == tenant))
    }

    async fn get_summaries(&self, ids: &[EventId]) -> Result<Vec<EventSummary>> {
        let call = SqlCall::new("hooks.get_summaries").bind_array("_ids", ids.iter().copied());
        let mut summaries = HashMap::with_capacity(ids.len());
        for row in self.general_pool.query_rows(&call).await? {
            summaries.extend(decode_summary(&row)?.map(|summary| (summary.id, summary)));
        }
        Ok(ids.iter().filter_map(|id| summaries.get(id).cloned()).collect())
    }

    async fn find_event(&self, tenant: TenantId, uid: &str) -> Result<Option<EventId>> {
        let call = SqlCall::new("hooks.find_event").bind("_tenant", tenant).bind_lookup_uid(uid);
        self.general_pool.query_value(&call).await
    }

    async fn list_events(
        &self,
        tenant: TenantId,
        mut seek: Seek<EventId>,
    ) -> Result<Vec<Arc<StoredEvent>>> {
        // A short page means the end of the listing, so read on to replace undecodable events.
        let page_size = seek.limit;
        let mut page = Vec::new();
        loop {
            let call = SqlCall::new("hooks.list_events").bind("_tenant", tenant).bind_seek(seek);
            let rows = self.general_pool.query_rows(&call).await?;
            for row in &rows {
                page.extend(decode_event(row)?);
            }
            let Some(last_row) = rows.last() else { return Ok(page) };
            if rows.len() < seek.limit || page.len() == page_size {
                return Ok(page);
            }
            let last_id = get_column(last_row, "id")?;
            seek = if seek.newest_first { seek.before(last_id) } else { seek.after(last_id) };
            seek.limit = page_size - page.len();
        }
    }

    async fn list_event_ids(&self, tenant: TenantId, seek: Seek<EventId>) -> Result<Vec<EventId>> {
        let call = SqlCall::new("hooks.list_event_ids").bind("_tenant", tenant).bind_seek(seek);
        self.general_pool.query_list(&call, |row| get_column(row, "id")).await
    }

    async fn list_event_deliveries(
        &self,
        event: EventId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<Delivery>> {
        let call = SqlCall::new("hooks.list_event_deliveries").bind("_event", event);
        self.general_pool.query_list(&call.bind_seek(seek), decode_delivery).await
    }

    async fn list_deliveries_of_events(
        &self,
        events: &[EventId],
        seek: Seek<DeliveryId>,
    ) -> Result<Vec<Delivery>> {
        let call = SqlCall::new("hooks.list_deliveries_of_events")
            .bind_array("_events", events.iter().copied())
            .bind("_after_event", seek.after.map(|id| id.event))
            .bind("_after_endpoint", seek.after.map(|id| id.endpoint))
            .bind("_before_event", seek.before.map(|id| id.event))
            .bind("_before_endpoint", seek.before.map(|id| id.endpoint))
            .bind("_descending", seek.newest_first)
            .bind("_limit", seek.limit);
        self.general_pool.query_list(&call, decode_delivery).await
    }

    async fn list_endpoint_deliveries(
        &self,
        endpoint: EndpointId,
        status: Option<DeliveryStatus>,
        seek: Seek<EventId>,
    ) -> Result<Vec<Delivery>> {
        let status_classes = match status {
            Some(DeliveryStatus::Unfinished) => 0..=0_i16,
            Some(DeliveryStatus::Delivered) => 1..=1,
            Some(DeliveryStatus::Failed) => 2..=2,
            None => 0..=2,
        };
        let call = SqlCall::new("hooks.list_endpoint_deliveries")
            .bind("_endpoint", endpoint)
            .bind_array("_status_classes", status_classes)
            .bind_seek(seek);
        self.general_pool.query_list(&call, decode_delivery).await
    }

    async fn count_deliveries(
        &self,
        endpoint: EndpointId,
        events: Range<EventId>,
    ) -> Result<DeliveryCounts> {
        let call = SqlCall::new("hooks.count_deliveries")
            .bind("_endpoint", endpoint)
            .bind("_low", events.start)
            .bind("_before", events.end);
        let row = self.general_pool.query_row(&call).await?;
        Ok(DeliveryCounts {
            unfinished: get_column(&row, "unfinished")?,
            delivered: get_column(&row, "delivered")?,
            failed: get_column(&row, "failed")?,
        })
    }

    async fn list_attempts(
        &self,
        scope: AttemptScope,
        succeeded: Option<bool>,
        seek: Seek<AttemptId>,
    ) -> Result<Vec<Attempt>> {
        let build_event_call = |event: EventId, endpoint: Option<EndpointId>| {
            SqlCall::new("hooks.list_event_attempts")
                .bind("_event", event)
                .bind("_endpoint", endpoint)
        };
        let call = match scope {
            AttemptScope::Delivery(id) => build_event_call(id.event, Some(id.endpoint)),
            AttemptScope::Event(event) => build_event_call(event, None),
            AttemptScope::Endpoint(endpoint) => {
                SqlCall::new("hooks.list_endpoint_attempts").bind("_endpoint", endpoint)
            }
        };
        let succeeded = succeeded.map_or(vec![false, true], |succeeded| vec![succeeded]);
        let call = call.bind_array("_succeeded", succeeded).bind_seek(seek);
        self.general_pool.query_list(&call, decode_attempt).await
    }

    async fn prune(&self, step: PruneStep) -> Result<PruneResult> {
        let call = SqlCall::new("hooks.prune_events")
            .bind("_tenant", step.tenant)
            .bind("_from", step.from)
            .bind("_before", step.before)
            .bind("_ended_by", step.ended_by)
            .bind("_abandon_unfinished", step.abandon_unfinished)
            .bind("_budget", step.budget);
        let row = self.general_pool.query_row(&call).await?;
        let stopped_at: Option<EventId> = get_column(&row, "stopped_at")?;
        Ok(PruneResult {
            removed: get_column(&row, "removed_count")?,
            kept: get_column(&row, "kept_count")?,
            earliest_end: get_column(&row, "earliest_end")?,
            resume: stopped_at.map(|id| EventId(id.0 + 1)),
        })
    }

    async fn erase_payload(
        &self,
        tenant: TenantId,
        event: EventId,
        now: Timestamp,
    ) -> Result<bool> {
        let call = SqlCall::new("hooks.erase_payload")
            .bind("_tenant", tenant)
            .bind("_event", event)
            .bind("_now", now)
            .bind("_terminal_state", TerminalState::Failed(Reason::Cancelled).code());
        for _ in 0..MAX_ERASURE_ATTEMPTS {
            match self.general_pool.query_value(&call).await? {
                None => return Ok(false),
                Some(true) => return Ok(true),
                Some(false) => tokio::time::sleep(ERASURE_RETRY_INTERVAL).await,
            }
        }
        Err(StoreError::Unavailable(format!(
            "the payload of {event} is erased, but one of its deliveries is still locked"
        )))
    }
}
