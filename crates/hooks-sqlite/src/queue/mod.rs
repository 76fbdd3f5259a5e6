//! [`Queue`]: each call runs on the writer thread or on a read connection.

pub(crate) mod append;
mod blocked;
pub(crate) mod count_changes;
mod counters;
pub(crate) mod lease_state;
mod leases;
mod pending;
mod read;
pub(crate) mod repair;
mod settle;
pub(crate) mod staged;

use async_trait::async_trait;
use hooks_core::queue::{
    HealthUpdate, LeaseReply, LeaseRequest, QueueRead, QueuedDelivery, Session, Settlement,
};
use hooks_core::{DeliveryId, EndpointId, EventId, Requeue, TenantId, Timestamp, WorkerId};
use hooks_store::{AppendResult, Queue, Result, RoutedEvent, StoreError};
use rusqlite::Connection;

use self::repair::{cancel_deliveries, requeue_delivery};
use self::settle::apply_settlements;
use crate::connection::statements::CachedSql;
use crate::connection::write_class::WriteClass;
use crate::rows::encode_id;
use crate::store::SqliteStore;

#[async_trait]
impl Queue for SqliteStore {
    async fn append(&self, events: &[RoutedEvent]) -> Result<Vec<AppendResult>> {
        let events = events.to_vec();
        self.writer
            .run_as(WriteClass::from_events(&events), move |db| append::append_events(db, &events))
            .await
    }

    async fn join(&self, worker: WorkerId, until: Timestamp) -> Result<()> {
        let sql = "insert or ignore into hooks_workers (id, until) values (?, ?)";
        let params = (encode_id(worker.0), until.as_micros());
        self.writer.run(move |db| db.execute_cached(sql, params).map(drop)).await
    }

    async fn leave(&self, worker: WorkerId) -> Result<()> {
        self.writer.run(move |db| leases::evict_worker(db, worker)).await
    }

    async fn update_leases(&self, request: &LeaseRequest) -> Result<LeaseReply> {
        let request = request.clone();
        self.run_fenced(WriteClass::Small, request.session, move |db| {
            leases::update_leases(db, &request)
        })
        .await
    }

    async fn read_queues(&self, reads: &[QueueRead]) -> Result<Vec<Vec<QueuedDelivery>>> {
        let reads = reads.to_vec();
        self.readers.run(move |db| read::read_queues(db, &reads)).await
    }

    async fn settle(
        &self,
        session: Session,
        settlements: &[Settlement],
        healths: &[HealthUpdate],
    ) -> Result<Vec<bool>> {
        let class = WriteClass::from_rows(settlements.len() + healths.len());
        let settlements = settlements.to_vec();
        let healths = healths.to_vec();
        let work = move |db: &_| apply_settlements(db, session.worker, &settlements, &healths);
        self.run_fenced(class, session, work).await
    }

    async fn requeue(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        entries: &[Requeue],
    ) -> Result<Vec<bool>> {
        let entries = entries.to_vec();
        let work = move |db: &Connection| {
            staged::flush_staged_deliveries(db)?;
            entries.iter().map(|entry| requeue_delivery(db, tenant, endpoint, *entry)).collect()
        };
        self.writer.run_as(WriteClass::Bulk, work).await
    }

    async fn cancel(
        &self,
        _: TenantId,
        endpoint: EndpointId,
        events: &[EventId],
        now: Timestamp,
    ) -> Result<Vec<bool>> {
        let ids: Vec<_> = events.iter().map(|&event| DeliveryId { event, endpoint }).collect();
        self.writer
            .run_as(WriteClass::Bulk, move |db| {
                cancel_deliveries(db, ids.iter().copied(), false, now)
            })
            .await
    }
}

impl SqliteStore {
    /// Runs `work` on the writer thread, or fails with `LeaseLost` if `session` is fenced.
    async fn run_fenced<T: Send + 'static>(
        &self,
        class: WriteClass,
        session: Session,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let sql = "select true from hooks_workers where id = ? and epoch <= ?";
        let params = (encode_id(session.worker.0), session.epoch);
        let fenced_work = move |db: &Connection| match db.query_value::<bool>(sql, params)? {
            Some(_) => work(db).map(Some),
            None => Ok(None),
        };
        self.writer.run_as(class, fenced_work).await?.ok_or(StoreError::LeaseLost)
    }
}
