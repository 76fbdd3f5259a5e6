//! Reads and decodes endpoints in pages that are bounded in bytes. One endpoint can hold megabytes,
//! so a limit on their number bounds nothing.

use std::sync::Arc;

use hooks_core::{Endpoint, EndpointId, RecordVersion, TenantId};
use hooks_store::{EndpointRecord, Result, Store, StoreError};

use crate::encryption::{DataKeys, KeyManager};
use crate::records::decode_endpoint_with_keys;
use crate::store_turns::StoreTurns;
use crate::{Resources, ShareKey};

/// A read ends with the record at which the documents total this.
pub(crate) const MAX_READ_BYTES: usize = 1 << 20;
pub(crate) const MAX_READ_COUNT: usize = 2048;
/// Decoding this takes about a millisecond. More is decoded outside the runtime's threads.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// Whom a read is for.
#[derive(Clone, Copy)]
pub(crate) enum Requester {
    /// A tenant's call, which waits for its turns.
    Tenant(ShareKey),
    /// A worker. It makes one bounded read at a time, and takes no turns, because the deliveries of
    /// all tenants would wait with it.
    Worker,
}

/// The result of reading one endpoint.
pub(crate) enum EndpointLookup<T> {
    Found(T),
    Unreadable(RecordVersion),
    Missing,
}

/// Converts a decoded endpoint, on the thread that decoded it.
type ConvertEndpoint<T> = fn(Endpoint, RecordVersion) -> T;

#[derive(Clone)]
pub(crate) struct EndpointReader {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) key_manager: Arc<KeyManager>,
    pub(crate) resources: Resources,
    pub(crate) read_turns: Arc<StoreTurns>,
}

impl EndpointReader {
    /// Runs `read`, in a turn if `requester` takes turns.
    pub(crate) async fn run_read<T>(
        &self,
        requester: Requester,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match requester {
            Requester::Tenant(key) => self.read_turns.run_call(key, read).await,
            Requester::Worker => read.await,
        }
    }

    /// Returns a result for each of the first of `ids`, and at least one. `ids` must not be empty.
    pub(crate) async fn read_endpoints<T: Send + 'static>(
        &self,
        requester: Requester,
        ids: &[(TenantId, EndpointId)],
        convert: ConvertEndpoint<T>,
    ) -> Result<Vec<EndpointLookup<T>>> {
        let ids = &ids[..ids.len().min(MAX_READ_COUNT)];
        let records =
            self.run_read(requester, self.store.get_endpoints(ids, MAX_READ_BYTES)).await?;
        if !(1..=ids.len()).contains(&records.len()) {
            return Err(StoreError::Unavailable(format!(
                "Store::get_endpoints returned {} results for {} ids",
                records.len(),
                ids.len()
            )));
        }
        self.decode_records(requester, records, convert).await
    }

    /// Only a damaged record is unreadable. One that this node has no key for fails the whole call.
    pub(crate) async fn decode_records<T: Send + 'static>(
        &self,
        requester: Requester,
        records: Vec<Option<EndpointRecord>>,
        convert: ConvertEndpoint<T>,
    ) -> Result<Vec<EndpointLookup<T>>> {
        let records = Arc::from(records);
        let keys = self.key_manager.get_last_read_keys();
        let lookups = self.decode_with_keys(requester, &records, keys, convert).await?;
        if !lookups.iter().any(|lookup| matches!(lookup, EndpointLookup::Unreadable(_))) {
            return Ok(lookups);
        }
        drop(lookups);
        let keys = self.key_manager.read_current_keys().await?;
        self.decode_with_keys(requester, &records, keys, convert).await
    }

    async fn decode_with_keys<T: Send + 'static>(
        &self,
        requester: Requester,
        records: &Arc<[Option<EndpointRecord>]>,
        keys: Arc<DataKeys>,
        convert: ConvertEndpoint<T>,
    ) -> Result<Vec<EndpointLookup<T>>> {
        let total_bytes: usize = records.iter().flatten().map(|record| record.document.len()).sum();
        let records = records.clone();
        let decode_record = move |record: &Option<EndpointRecord>| {
            let Some(record) = record else { return EndpointLookup::Missing };
            match decode_endpoint_with_keys(&keys, record) {
                Some(endpoint) => EndpointLookup::Found(convert(endpoint, record.version())),
                None => EndpointLookup::Unreadable(record.version()),
            }
        };
        let decode_all = move || Vec::from_iter(records.iter().map(decode_record));
        match requester {
            _ if total_bytes <= MAX_INLINE_BYTES => Ok(decode_all()),
            Requester::Tenant(key) => Ok(self.resources.run_blocking(key, decode_all).await),
            Requester::Worker => tokio::task::spawn_blocking(decode_all)
                .await
                .map_err(|error| StoreError::unavailable(&error)),
        }
    }
}
