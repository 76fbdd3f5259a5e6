//! Runs operations on one store, and formats each result without what the contract leaves
//! unspecified: sequence numbers, and the order of lease updates.

use std::collections::BTreeMap;
use std::time::Duration;

use hooks_core::queue::{
    AttemptState, Eviction, HealthUpdate, LeaseClaim, LeaseRelease, LeaseReply, LeaseRequest,
    LeaseUpdate, LowWatermarks, Peer, QueueKey, QueueKind, QueueRead, QueuedDelivery, Renewal,
    Session, Settlement, TenantSweep, Transition,
};
use hooks_core::{
    Attempt, AttemptId, DeliveryId, DeliveryStatus, EndpointId, Event, EventId, Health, Outcome,
    Period, StoredEvent, TenantId, TerminalState, Timestamp, Unavailable, UnavailableReason,
    WorkerId,
};
use hooks_store::{
    AppendResult, AttemptScope, EndpointRecord, Result, Revision, RoutedEvent, Seek, Snapshot,
    Store, TenantRecord, WriteResult,
};

use super::operations::{
    LeasePlan, NewEvent, Operation, SettlementPlan, TransitionPlan, get_tenant_id,
};

const LEASE_SECONDS: u64 = 40;

pub(super) struct ScriptRunner<'a> {
    store: &'a dyn Store,
    now: Timestamp,
    /// From the last lease reply, so some have renewed or left since.
    peers: Vec<Peer>,
    last_id: u128,
    sessions: [Session; 2],
    /// The revisions that each tenant has been seen at, from 0. Their values differ between stores.
    revisions: BTreeMap<i64, Vec<Revision>>,
}

macro_rules! describe {
    ($($result:expr),+) => { format!("{:?}", ($($result,)+)) };
}

impl<'a> ScriptRunner<'a> {
    pub(super) fn new(store: &'a dyn Store) -> Self {
        let sessions = [Session { worker: WorkerId(0), epoch: 0 }; 2];
        Self {
            store,
            now: Timestamp::from_micros(1 << 50),
            peers: Vec::new(),
            last_id: 0,
            sessions,
            revisions: BTreeMap::new(),
        }
    }

    pub(super) async fn run(&mut self, operation: &Operation) -> Result<String> {
        for tenant in 1..=3 {
            let current = self.get_revision(tenant).await?;
            let revisions = self.revisions.entry(tenant).or_insert(vec![0]);
            if current == 0 {
                revisions.clear();
            }
            if revisions.last() != Some(&current) {
                revisions.push(current);
            }
        }
        match *operation {
            Operation::PutTenant { tenant, uid, stale } => {
                self.put_tenant(tenant, uid, stale).await
            }
            Operation::RemoveTenant(id) => {
                Ok(describe!(self.store.remove_tenant(TenantId(id)).await?))
            }
            Operation::PutEndpoint { endpoint, uid, stale } => {
                self.put_endpoint(endpoint, uid, stale).await
            }
            Operation::RemoveEndpoint(id) => Ok(describe!(
                self.store.remove_endpoint(TenantId(get_tenant_id(id)), EndpointId(id)).await?
            )),
            Operation::Append(ref events) => self.append(events).await,
            Operation::AppendBulk => self.append_bulk().await,
            Operation::Wait { seconds } => {
                self.now = self.get_time_after(seconds);
                Ok(String::new())
            }
            Operation::Restart { worker } => self.restart_worker(worker).await,
            Operation::Lease(ref lease) => self.update_leases(lease).await,
            Operation::Settle { worker, endpoint, ref plans, unavailable } => {
                self.settle(self.sessions[worker], endpoint, plans, unavailable).await
            }
            Operation::ReadAll { endpoint, known, newest_first, limit } => {
                self.read_all(endpoint, known, newest_first, limit).await
            }
        }
    }

    fn get_time_after(&self, seconds: u64) -> Timestamp {
        self.now + Duration::from_secs(seconds)
    }

    /// Unique, and out of order.
    fn generate_id(&mut self) -> u128 {
        self.last_id += 1;
        self.last_id ^ 0b1010
    }

    async fn get_revision(&self, tenant: i64) -> Result<Revision> {
        Ok(match self.store.get_snapshots(&[(TenantId(tenant), 0)], usize::MAX).await?.pop() {
            Some(Snapshot::Changed { tenant, .. }) => tenant.revision,
            _ => 0,
        })
    }

    async fn put_tenant(&mut self, id: i64, uid: Option<u8>, stale: bool) -> Result<String> {
        let revision = self.get_revision(id).await? + i64::from(stale);
        let document = self.generate_id().to_string().into();
        let tenant = TenantRecord { id: TenantId(id), uid: to_name(uid), revision, document };
        let written = self.store.put_tenant(&tenant).await?;
        Ok(describe!(without_revision(written)))
    }

    async fn put_endpoint(&mut self, id: i64, uid: Option<u8>, stale: bool) -> Result<String> {
        // Unlike a dispatcher, a script can settle for an id before it creates that endpoint. This
        // removes nothing, but makes Postgres merge such activity while the endpoint is absent.
        self.store.statistics()?.remove_activity(Period::Minute, Timestamp::MIN, 0).await?;
        let tenant = TenantId(get_tenant_id(id));
        let id = EndpointId(id);
        let stored = self.store.list_endpoints(tenant, Seek::only(id)).await?.pop();
        let revision = stored.map_or(0, |stored| stored.revision) + i64::from(stale);
        let document = self.generate_id().to_string().into();
        let health = Health::default();
        let endpoint = EndpointRecord { id, tenant, uid: to_name(uid), revision, document, health };
        let written = self.store.put_endpoint(&endpoint).await?;
        Ok(describe!(without_revision(written)))
    }

    fn build_routed_event(
        &mut self,
        tenant: i64,
        revision: Revision,
        event: Event,
        endpoints: Vec<EndpointId>,
    ) -> RoutedEvent {
        let id = EventId(self.generate_id());
        let tenant = TenantId(tenant);
        let event = StoredEvent { id, tenant, created_at: self.now, event };
        RoutedEvent { event: event.into(), revision, endpoints, routing: Default::default() }
    }

    async fn append(&mut self, events: &[NewEvent]) -> Result<String> {
        let mut call = Vec::new();
        for new in events {
            let mut event = Event::new("a", self.last_id.to_string());
            (event.idempotency_key, event.uid) = (to_name(new.key), to_name(new.uid));
            event.deliver_at = new.delay.map(|seconds| self.get_time_after(seconds));
            let tenant = get_tenant_id(new.endpoint);
            let revision = self.get_revision(tenant).await? + i64::from(new.stale);
            let existing = self.store.list_endpoints(TenantId(tenant), Seek::oldest(2)).await?;
            let endpoints = existing.iter().map(|item| item.id).filter(|id| id.0 >= new.endpoint);
            call.push(self.build_routed_event(
                tenant,
                revision,
                event,
                endpoints.take(new.fan_out).collect(),
            ));
        }
        let to_rejection = |result| match result {
            AppendResult::Stored(_) => None,
            rejection => Some(rejection),
        };
        Ok(describe!(Vec::from_iter(self.store.append(&call).await?.into_iter().map(to_rejection))))
    }

    async fn append_bulk(&mut self) -> Result<String> {
        let revision = self.get_revision(3).await?;
        let event = Event::new("a", "");
        let call = Vec::from_iter(
            (0..4096).map(|_| self.build_routed_event(3, revision, event.clone(), vec![])),
        );
        Ok(describe!(self.store.append(&call).await?.contains(&AppendResult::Stale)))
    }

    async fn restart_worker(&mut self, worker: usize) -> Result<String> {
        self.store.leave(self.sessions[worker].worker).await?;
        self.sessions[worker] = Session { worker: WorkerId(self.generate_id() << 1 | 1), epoch: 0 };
        Ok(describe!(
            self.store
                .join(self.sessions[worker].worker, self.get_time_after(LEASE_SECONDS))
                .await?
        ))
    }

    async fn update_leases(&mut self, lease: &LeasePlan) -> Result<String> {
        self.sessions[lease.worker].epoch += u32::from(lease.new_epoch);
        let release = |(endpoint, has_work, seconds)| LeaseRelease {
            endpoint: EndpointId(endpoint),
            watermarks: if has_work { LowWatermarks::START } else { LowWatermarks::default() },
            not_before: self.get_time_after(seconds),
        };
        let renewal =
            Renewal { until: self.get_time_after(LEASE_SECONDS), load: self.last_id as u32 };
        let expired = self.peers.iter().filter(|peer| peer.until <= self.now);
        let request = LeaseRequest {
            evict: expired.map(|&Peer { worker, until, .. }| Eviction { worker, until }).collect(),
            clock_bound: self.now,
            session: self.sessions[lease.worker],
            now: self.now,
            renewal: lease.renew.then_some(renewal),
            release: Vec::from_iter(lease.release.map(release)),
            claim: LeaseClaim {
                oldest: lease.oldest,
                sweep: lease
                    .sweep
                    .map(|(after, tenants)| TenantSweep { after: TenantId(after), tenants }),
                skip: Vec::from_iter(lease.skip.map(EndpointId)),
            },
        };
        let mut reply = self.store.update_leases(&request).await?;
        reply.peers.sort();
        self.peers.clone_from(&reply.peers);
        let may_omit_health = !lease.new_epoch && reply.granted_count < reply.updates.len();
        for update in &mut reply.updates {
            // Only a grant or a new epoch must report an endpoint's health.
            if may_omit_health {
                update.health = Health::default();
            }
            // A worker reloads an endpoint whose watermarks are `START`, so `changed` adds nothing.
            update.changed &= update.watermarks != LowWatermarks::START;
        }
        self.describe_leases(reply).await
    }

    async fn describe_leases(&self, mut reply: LeaseReply) -> Result<String> {
        reply.updates.sort_by_key(|update| update.endpoint);
        let mut deliveries_from_watermarks = Vec::new();
        for LeaseUpdate { endpoint, watermarks, .. } in &mut reply.updates {
            let Some(watermark) = watermarks.ready.take() else { continue };
            deliveries_from_watermarks.push((
                *endpoint,
                clear_sequence_numbers(
                    self.read_queue(*endpoint, QueueKind::Ready, watermark).await?,
                ),
            ));
        }
        let next_due = reply.next_due.map(|due| due.max(self.now));
        Ok(describe!(
            LeaseReply { max_sequence_number: 0, next_due, ..reply },
            deliveries_from_watermarks
        ))
    }

    async fn read_queue(
        &self,
        endpoint: EndpointId,
        queue: QueueKind,
        from: i64,
    ) -> Result<Vec<QueuedDelivery>> {
        let read = QueueRead {
            endpoint,
            queue,
            from: QueueKey::first_at(from),
            limit: 999,
            reverse: false,
            ordering_key: None,
        };
        Ok(self.store.read_queues(&[read]).await?.concat())
    }

    async fn read_both_queues(&self, endpoint: EndpointId) -> Result<Vec<QueuedDelivery>> {
        let scheduled = self.read_queue(endpoint, QueueKind::Scheduled, 0).await?;
        Ok([scheduled, self.read_queue(endpoint, QueueKind::Ready, 0).await?].concat())
    }

    async fn settle(
        &mut self,
        session: Session,
        endpoint: i64,
        plans: &[SettlementPlan],
        unavailable: Option<bool>,
    ) -> Result<String> {
        let tenant = TenantId(get_tenant_id(endpoint));
        let endpoint = EndpointId(endpoint);
        let work = self.read_both_queues(endpoint).await?.into_iter().zip(plans);
        let settlements = Vec::from_iter(
            work.map(|(queued, plan)| self.build_settlement(endpoint, queued, plan)),
        );
        let gone = Unavailable { since: self.now, reason: UnavailableReason::Gone };
        let healths = Vec::from_iter(unavailable.map(|is_gone| {
            let unavailable = is_gone.then_some(gone);
            let health = Health { paused_until: self.now, unavailable, ..Health::default() };
            HealthUpdate { endpoint, tenant, health }
        }));
        let applied = self.store.settle(session, &settlements, &healths).await?;
        let ends = |(settlement, applied): (&Settlement, _)| {
            applied && matches!(settlement.transition, Transition::Finish(..))
        };
        if settlements.iter().zip(applied.clone()).any(ends) {
            // Watermarks for ended deliveries are optional, so discard the next updates.
            self.store.update_leases(&LeaseRequest::new(session, self.now)).await?;
        }
        Ok(describe!(applied))
    }

    fn build_settlement(
        &mut self,
        endpoint: EndpointId,
        mut queued: QueuedDelivery,
        plan: &SettlementPlan,
    ) -> Settlement {
        queued.state.attempts += u32::from(plan.stale);
        let attempt = plan.status.map(|status| Attempt {
            id: AttemptId(self.generate_id()),
            delivery: DeliveryId { event: queued.key.event, endpoint },
            at: self.now,
            duration: Duration::from_micros(status.into()),
            outcome: Outcome::answered(status.try_into().expect("a status code")),
            manual: false,
            url_version: Some(status.into()),
        });
        let attempts = queued.state.attempts + u32::from(attempt.is_some());
        let state = AttemptState { attempts, send_intent: attempt.is_none(), ..queued.state };
        let transition = match plan.step {
            TransitionPlan::KeepPosition => Transition::KeepPosition(state),
            TransitionPlan::Reschedule(seconds) => Transition::Reschedule(AttemptState {
                due: self.get_time_after(seconds),
                waiting_since: Some(self.now),
                ..state
            }),
            TransitionPlan::Requeue => Transition::Requeue(state),
            TransitionPlan::Finish(code) => {
                Transition::Finish(TerminalState::from_code(code), self.now)
            }
        };
        Settlement { endpoint, expected: queued, attempt, transition }
    }

    /// The snapshot since the tenant's `known`th revision, with each revision replaced by its
    /// index.
    async fn read_snapshot(&self, tenant: TenantId, known: i64) -> Result<Vec<Snapshot>> {
        let revisions = &self.revisions[&tenant.0];
        let known = revisions[(known as usize).min(revisions.len() - 1)];
        let get_index = |revision| revisions.partition_point(|seen| *seen < revision) as i64;
        let mut snapshots = self.store.get_snapshots(&[(tenant, known)], usize::MAX).await?;
        if let [Snapshot::Changed { tenant, endpoints, checksum, .. }] = &mut snapshots[..] {
            tenant.revision = get_index(tenant.revision);
            for record in endpoints {
                record.revision = get_index(record.revision);
            }
            *checksum = 0;
        }
        Ok(snapshots)
    }

    async fn read_all(
        &self,
        id: i64,
        known: i64,
        newest_first: bool,
        limit: usize,
    ) -> Result<String> {
        use DeliveryStatus::{Delivered, Failed, Unfinished};
        let store = self.store;
        let tenant = TenantId(get_tenant_id(id));
        let endpoint = EndpointId(id);
        let events = Seek { newest_first, ..Seek::oldest(limit) };
        let attempts = Seek { newest_first, ..Seek::oldest(limit) };
        let mut text = describe!(
            self.read_snapshot(tenant, known).await?,
            store.count_deliveries(endpoint, EventId(3)..EventId(u128::MAX)).await?,
            store.statistics()?.count_unfinished().await?,
            // Endpoint 0 would select the total.
            store
                .statistics()?
                .get_activity(
                    Some(EndpointId(id.max(1))),
                    Period::Minute,
                    &[Period::Minute.start_of(self.now)]
                )
                .await?,
            store.list_events(tenant, events).await?,
            clear_sequence_numbers(self.read_both_queues(endpoint).await?)
        );
        for status in [None, Some(Unfinished), Some(Delivered), Some(Failed)] {
            text += &describe!(store.list_endpoint_deliveries(endpoint, status, events).await?);
        }
        let mut scopes = vec![AttemptScope::Endpoint(endpoint)];
        if let Some(last) = store.list_endpoint_deliveries(endpoint, None, events).await?.pop() {
            text += &describe!(store.list_event_deliveries(last.id.event, Seek::oldest(9)).await?);
            scopes.extend([AttemptScope::Delivery(last.id), AttemptScope::Event(last.id.event)]);
        }
        for scope in scopes {
            for succeeded in [None, Some(true), Some(false)] {
                text += &describe!(store.list_attempts(scope, succeeded, attempts).await?);
            }
        }
        Ok(text)
    }
}

fn without_revision(written: WriteResult) -> WriteResult {
    if let WriteResult::Written(_) = written { WriteResult::Written(0) } else { written }
}

fn to_name(number: Option<u8>) -> Option<String> {
    number.map(|number| number.to_string())
}

fn clear_sequence_numbers(mut deliveries: Vec<QueuedDelivery>) -> Vec<QueuedDelivery> {
    for delivery in &mut deliveries {
        if delivery.queue == QueueKind::Ready {
            delivery.key.position = 0;
        }
    }
    deliveries
}
