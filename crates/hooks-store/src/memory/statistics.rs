//! [`Statistics`] for the in-memory store. Its queries scan every endpoint, so that writes need not
//! maintain indexes for them.

use std::cmp::Reverse;

use async_trait::async_trait;
use hooks_core::queue::Settlement;
use hooks_core::{
    Delivery, DeliveryId, DeliveryStats, DeliveryStatus, EndpointId, Period, StatsKey, TenantId,
    Timestamp,
};

use super::deliveries::EndpointDeliveries;
use super::paging::merge_pages;
use super::state::{MemoryStore, State};
use crate::{EndpointRecord, QueueHead, Result, Seek, Statistics};

#[async_trait]
impl Statistics for MemoryStore {
    async fn count_unfinished(&self) -> Result<u64> {
        Ok(self.state.lock().deliveries.values().map(EndpointDeliveries::count_unfinished).sum())
    }

    async fn list_queue_heads(&self, limit: usize) -> Result<Vec<QueueHead>> {
        let state = self.state.lock();
        let mut heads = Vec::new();
        for (&endpoint, deliveries) in &state.deliveries {
            if let Some(due) = deliveries.get_head_due_time() {
                let not_before = state.leases.get_not_before(endpoint);
                heads.push(QueueHead { endpoint, due, not_before });
            }
        }
        Ok(merge_pages(Seek::oldest(limit), heads, |head| head.endpoint))
    }

    async fn list_failures(
        &self,
        before: Option<(Timestamp, DeliveryId)>,
        limit: usize,
    ) -> Result<Vec<(TenantId, Delivery)>> {
        let state = self.state.lock();
        let get_key =
            |delivery: &Delivery| (delivery.state.ended_at().unwrap_or_default(), delivery.id);
        let mut failures = Vec::new();
        for (&endpoint, deliveries) in &state.deliveries {
            let status = Some(DeliveryStatus::Failed);
            for delivery in deliveries.list_deliveries(endpoint, status, Seek::oldest(usize::MAX)) {
                if before.is_none_or(|before| get_key(&delivery) < before)
                    && let Some(entry) = state.events.get(&delivery.id.event)
                {
                    failures.push((entry.event.tenant, delivery));
                }
            }
        }
        Ok(merge_pages(Seek::newest(limit), failures, |(_, delivery)| get_key(delivery)))
    }

    async fn list_failing_endpoints(
        &self,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<EndpointRecord>> {
        let state = self.state.lock();
        let endpoints = state.tenants.values().flat_map(|tenant| tenant.endpoints.values());
        let mut failing: Vec<_> =
            endpoints.filter(|endpoint| endpoint.health.consecutive_failures() > 0).collect();
        failing
            .sort_by_key(|endpoint| Reverse((endpoint.health.consecutive_failures(), endpoint.id)));
        let mut total_bytes = 0;
        let page = failing.into_iter().take(limit).take_while(|endpoint| {
            let has_capacity = total_bytes < max_bytes;
            total_bytes += endpoint.document.len();
            has_capacity
        });
        Ok(page.cloned().collect())
    }

    async fn get_activity(
        &self,
        endpoint: Option<EndpointId>,
        period: Period,
        starts: &[Timestamp],
    ) -> Result<Vec<DeliveryStats>> {
        let activity = &self.state.lock().activity;
        let get_stats = |&start| match activity.get(&StatsKey { period, start, endpoint }) {
            Some((_, stats)) => *stats,
            None => DeliveryStats::default(),
        };
        Ok(starts.iter().map(get_stats).collect())
    }

    async fn remove_activity(
        &self,
        period: Period,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize> {
        let get_first_key = |start| StatsKey { period, start, endpoint: None };
        let expired = get_first_key(Timestamp::MIN)..get_first_key(before);
        Ok(self.state.lock().activity.extract_if(expired, |_, _| true).take(limit).count())
    }

    async fn remove_tenant_activity(&self, tenant: TenantId, limit: usize) -> Result<usize> {
        let activity = &mut self.state.lock().activity;
        Ok(activity.extract_if(.., |_, (owner, _)| *owner == Some(tenant)).take(limit).count())
    }
}

impl State {
    pub(super) fn add_activity<'a>(&mut self, applied: impl Iterator<Item = &'a Settlement>) {
        for (key, stats) in DeliveryStats::sum_settlements(applied) {
            let tenant = key.endpoint.and_then(|id| self.endpoint_tenants.get(&id).copied());
            if tenant.is_some() || key.endpoint.is_none() {
                self.activity.entry(key).or_insert((tenant, DeliveryStats::default())).1 += stats;
            }
        }
    }
}
