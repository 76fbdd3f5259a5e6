//! Tenants and their endpoints.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use hooks_core::{EndpointId, Health, RecordVersion, TenantId};

use crate::{Result, Seek};

/// The version of a tenant together with its endpoints, or of a [`Document`](crate::Document).
///
/// A new tenant has revision 1, and every write to it or to one of its endpoints increases the
/// revision. A node that has cached a tenant at its current revision can route its events.
///
/// A store that can revert to an earlier state, by a failover or a restore, increases a tenant's
/// revision by a random step of up to 2³¹, so that two different states do not share a revision.
pub type Revision = i64;

/// A stored tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TenantRecord {
    /// The tenant's id.
    pub id: TenantId,
    /// The application's identifier for the tenant, unique among tenants.
    pub uid: Option<String>,
    /// The tenant's revision. In a write, the expected revision, or 0 to create the tenant.
    pub revision: Revision,
    /// All other settings, opaque to the store.
    pub document: Bytes,
}

/// A stored endpoint.
#[derive(Clone, PartialEq, Eq)]
pub struct EndpointRecord {
    /// The endpoint's id, unique across tenants.
    pub id: EndpointId,
    /// The tenant that owns the endpoint.
    pub tenant: TenantId,
    /// The application's identifier for the endpoint, unique within the tenant.
    pub uid: Option<String>,
    /// The tenant's revision just after this record was last written, or an unavailable health was
    /// last saved. In a write, the expected value, or 0 to create the endpoint.
    pub revision: Revision,
    /// All other settings, opaque to the store. They include secrets.
    pub document: Bytes,
    /// The health that [`Queue::settle`](crate::Queue::settle) last saved, or the default if there
    /// is none or it cannot be decoded. [`Catalog::put_endpoint`] ignores this field.
    pub health: Health,
}

impl EndpointRecord {
    /// Returns the record's revision and the size of its document.
    pub fn version(&self) -> RecordVersion {
        RecordVersion { revision: self.revision, size_bytes: self.document.len() }
    }
}

impl fmt::Debug for EndpointRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointRecord")
            .field("id", &self.id)
            .field("revision", &self.revision)
            .finish_non_exhaustive()
    }
}

/// The changes to a tenant since a revision that the caller knows, read at one point in time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Snapshot {
    /// The tenant is at the known revision.
    Unchanged,
    /// The tenant does not exist.
    Missing,
    /// The tenant is at another revision, which after a restore may be lower.
    Changed {
        /// The current record.
        tenant: TenantRecord,
        /// The endpoints whose revision is above the known one, except `omitted`, sorted by id.
        endpoints: Vec<EndpointRecord>,
        /// The changed endpoints that did not fit in the call's `max_bytes`, sorted by id.
        omitted: Vec<(EndpointId, RecordVersion)>,
        /// The sorted ids of all its endpoints, if one was removed after the known revision.
        remaining: Option<Vec<EndpointId>>,
        /// The [checksum](Self::compute_checksum) of all its endpoints' revisions. If the caller's
        /// updated copy has another checksum, the store has lost writes that the copy contains.
        checksum: i64,
    },
}

impl Snapshot {
    /// Returns the sum of the low 32 bits of each of `revisions`.
    pub fn compute_checksum(revisions: impl IntoIterator<Item = Revision>) -> i64 {
        revisions.into_iter().map(|revision| revision & 0xffff_ffff).sum()
    }
}

/// The result of a conditional write to the [`Catalog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteResult {
    /// The record was written, and the tenant now has this revision.
    Written(Revision),
    /// Nothing was written, because the stored revision is not the expected one. For an endpoint,
    /// this also means that its tenant does not exist, or that another tenant owns its id.
    Stale,
    /// Nothing was written, because another record has the same uid.
    UidTaken,
}

/// Tenants and their endpoints. Every successful write increases the tenant's [`Revision`].
///
/// Writes also change the [lease state](crate::Queue#lease-state) of endpoints, in the same
/// transaction:
///
/// - Writing an endpoint [invalidates](crate::Queue#invalidation) it.
/// - Removing an endpoint, or its tenant, invalidates it and then lowers its scheduled watermark
///   to 0. A worker then ends its deliveries at once, however late they were due.
#[async_trait]
pub trait Catalog: Sync {
    /// Returns whether stored data outlives the process. If so, a dispatcher requires a master key.
    fn is_durable(&self) -> bool {
        true
    }

    /// Creates or replaces a tenant, if its stored revision equals `tenant.revision`.
    async fn put_tenant(&self, tenant: &TenantRecord) -> Result<WriteResult>;

    /// Removes `tenant` and its endpoints, and returns whether it existed. Its events and
    /// deliveries remain, for workers to remove in batches.
    ///
    /// A store may first remove some of the endpoints in transactions of their own, as by
    /// `remove_endpoint`, if they are too large for one.
    async fn remove_tenant(&self, tenant: TenantId) -> Result<bool>;

    /// Returns the id of the tenant with `uid`.
    async fn find_tenant(&self, uid: &str) -> Result<Option<TenantId>>;

    /// Returns a page of tenants.
    async fn list_tenants(&self, seek: Seek<TenantId>) -> Result<Vec<TenantRecord>>;

    /// Returns one snapshot for each tenant and revision in `known`, in the same order. A known
    /// revision of 0 requests the tenant with all its endpoints.
    ///
    /// Once the endpoints' documents in the result total `max_bytes`, the other changed endpoints
    /// should be `omitted`. A store that ignores `max_bytes` is correct, but lets one tenant use
    /// any amount of the caller's memory.
    async fn get_snapshots(
        &self,
        known: &[(TenantId, Revision)],
        max_bytes: usize,
    ) -> Result<Vec<Snapshot>>;

    /// Creates or replaces an endpoint, if its stored revision equals `endpoint.revision`. The
    /// endpoint takes the tenant's new revision, and keeps its stored health.
    async fn put_endpoint(&self, endpoint: &EndpointRecord) -> Result<WriteResult>;

    /// Removes `endpoint` and its health if `tenant` owns it, and returns whether it did. Its
    /// deliveries remain, for a worker to end in batches.
    async fn remove_endpoint(&self, tenant: TenantId, endpoint: EndpointId) -> Result<bool>;

    /// Returns a page of the endpoints of `tenant`.
    async fn list_endpoints(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointRecord>>;

    /// Returns a page of the ids of the endpoints of `tenant`.
    ///
    /// The provided implementation calls `list_endpoints`, and so loads their documents.
    async fn list_endpoint_ids(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointId>> {
        Ok(self.list_endpoints(tenant, seek).await?.iter().map(|endpoint| endpoint.id).collect())
    }

    /// Returns the endpoint for each of `ids`, in order: `None` if that tenant has no such endpoint.
    /// The result ends early, with the record at which the documents total `max_bytes`.
    ///
    /// The provided implementation calls `list_endpoints` for each id.
    async fn get_endpoints(
        &self,
        ids: &[(TenantId, EndpointId)],
        max_bytes: usize,
    ) -> Result<Vec<Option<EndpointRecord>>> {
        let mut records = Vec::new();
        let mut total_bytes = 0;
        for &(tenant, id) in ids {
            if total_bytes >= max_bytes {
                break;
            }
            let record = self.list_endpoints(tenant, Seek::only(id)).await?.pop();
            total_bytes += record.as_ref().map_or(0, |record| record.document.len());
            records.push(record);
        }
        Ok(records)
    }

    /// Returns the id of the endpoint of `tenant` with `uid`.
    ///
    /// The provided implementation lists all the tenant's endpoints.
    async fn find_endpoint(&self, tenant: TenantId, uid: &str) -> Result<Option<EndpointId>> {
        let endpoints = self.list_endpoints(tenant, Seek::oldest(usize::MAX)).await?;
        let found = endpoints.iter().find(|endpoint| endpoint.uid.as_deref() == Some(uid));
        Ok(found.map(|endpoint| endpoint.id))
    }

    /// Returns the number of endpoints of `tenant`.
    ///
    /// The provided implementation lists all the tenant's endpoints.
    async fn count_endpoints(&self, tenant: TenantId) -> Result<u64> {
        Ok(self.list_endpoints(tenant, Seek::oldest(usize::MAX)).await?.len() as u64)
    }
}
