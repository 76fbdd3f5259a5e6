//! Reseals endpoints and documents under the newest data key, after a change of master key.
//!
//! Every write is conditional, including that of the cursor, so any number of workers can run this
//! at once and be cancelled at any point.

use std::time::Duration;

use async_trait::async_trait;
use hooks_core::{EndpointId, TenantId};
use hooks_store::{Document, EndpointRecord, Seek, Store, WriteResult};

use super::archive::ARCHIVE_KIND;
use super::task::MaintenanceTask;
use crate::encryption::{AssociatedData, DataKeys, DocumentKey, ResealCursor};
use crate::records::SEALED_KIND;
use crate::{Dispatcher, Result};

/// The number of records that one step reads.
const RESEAL_BATCH_SIZE: usize = 100;
/// The delay after a change of key, in which other nodes load it and finish writes with the old key.
const START_DELAY: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct ResealRecords;

#[async_trait]
impl MaintenanceTask for ResealRecords {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let (Some(mut keyring), keys) = dispatcher.shared.key_manager.read_keyring().await? else {
            return Ok(POLL_INTERVAL);
        };
        let Some(cursor) = &keyring.resealing else { return Ok(POLL_INTERVAL) };
        let store = dispatcher.store();
        let now = dispatcher.now();
        if keyring.changed_at.is_ahead_of(now) {
            // The clock has gone back, so the delay starts again.
            keyring.changed_at = now;
            keyring.save(store).await?;
            return Ok(START_DELAY);
        }
        let delay = (keyring.changed_at + START_DELAY).since(now);
        if !delay.is_zero() {
            return Ok(delay);
        }
        keyring.resealing = match cursor {
            ResealCursor::Endpoints { tenant, after } => {
                Some(reseal_endpoints(store, &keys, *tenant, *after).await?)
            }
            ResealCursor::Documents { after } => {
                match reseal_documents(store, &keys, SEALED_KIND, after).await? {
                    None => Some(ResealCursor::Archive { after: None }),
                    after => Some(ResealCursor::Documents { after }),
                }
            }
            ResealCursor::Archive { after } => {
                let last = reseal_documents(store, &keys, ARCHIVE_KIND, after).await?;
                last.map(|last| ResealCursor::Archive { after: Some(last) })
            }
        };
        // If another worker saved first, the next step continues from its cursor.
        keyring.save(store).await?;
        Ok(Duration::ZERO)
    }
}

/// Reseals a batch of endpoints, starting in `first_tenant` after the endpoint `after`. Returns the
/// cursor for the next step.
async fn reseal_endpoints(
    store: &dyn Store,
    keys: &DataKeys,
    first_tenant: i64,
    mut after: Option<i64>,
) -> Result<ResealCursor> {
    let mut cursor = ResealCursor::Documents { after: None };
    let mut remaining = RESEAL_BATCH_SIZE;
    let seek = Seek::oldest(RESEAL_BATCH_SIZE).after(TenantId(first_tenant - 1));
    for record in store.list_tenants(seek).await? {
        let tenant = record.id.0;
        if tenant != first_tenant {
            after = None;
        }
        let seek = Seek { after: after.map(EndpointId), ..Seek::oldest(remaining) };
        for endpoint in store.list_endpoints(record.id, seek).await? {
            let id = endpoint.id;
            if !reseal_endpoint(store, keys, endpoint).await? {
                return Ok(ResealCursor::Endpoints { tenant, after });
            }
            after = Some(id.0);
            remaining -= 1;
        }
        if remaining == 0 {
            return Ok(ResealCursor::Endpoints { tenant, after });
        }
        cursor = ResealCursor::Endpoints { tenant: tenant.saturating_add(1), after: None };
    }
    Ok(cursor)
}

/// Returns false if the endpoint changed since `record` was read, and must be read again.
async fn reseal_endpoint(
    store: &dyn Store,
    keys: &DataKeys,
    record: EndpointRecord,
) -> Result<bool> {
    let associated_data = AssociatedData::endpoint(record.tenant, record.id);
    let Some(sealed) = keys.reseal(&associated_data, &record.document) else { return Ok(true) };
    let record = EndpointRecord { document: sealed.into(), ..record };
    Ok(store.put_endpoint(&record).await? != WriteResult::Stale)
}

/// Reseals a page of the documents of `kind`. Returns the last key, or `None` for an empty page.
async fn reseal_documents(
    store: &dyn Store,
    keys: &DataKeys,
    kind: &'static str,
    after: &Option<DocumentKey>,
) -> Result<Option<DocumentKey>> {
    let after = after.as_ref().map(|(tenant, key)| (tenant.map(TenantId), key.as_str()));
    let page = store.list_all_documents(kind, after, RESEAL_BATCH_SIZE).await?;
    for document in &page {
        if let Some(sealed) = keys.reseal(&AssociatedData::document(document), &document.body) {
            // If this write is stale, the concurrent writer has used the newest key.
            store.put_document(&Document { body: sealed.into(), ..document.clone() }).await?;
        }
    }
    Ok(page.last().map(|Document { id, .. }| (id.tenant.map(|id| id.0), id.key.clone())))
}
