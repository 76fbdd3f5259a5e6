//! The compact form of an endpoint in a node's route cache.

use std::fmt;
use std::sync::{Arc, OnceLock};

use zeroize::Zeroizing;

use super::filter_fingerprints::{EventFingerprints, FilterFingerprints};
use super::payload_filter::CachedFilter;
use crate::{Endpoint, EndpointId, EndpointStatus, Filter, Health, TenantId};

/// A filter and metadata above this size together are not cached as text.
const MAX_FILTER_AND_METADATA_BYTES: usize = 4 << 10;

/// Identifies one write of an endpoint's stored record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordVersion {
    /// The record's revision.
    pub revision: i64,
    /// The size of the record's document, which is the cost of reading it.
    pub size_bytes: usize,
}

/// An endpoint with only the fields that routing reads decoded. A node caches one for every
/// endpoint that it has used, and an [`Endpoint`] is large even if its settings are defaults.
pub struct CachedEndpoint {
    id: EndpointId,
    tenant: TenantId,
    version: RecordVersion,
    filter: FilterFingerprints,
    payload_filter: Option<Arc<CachedFilter>>,
    status: EndpointStatus,
    /// The other fields, as JSON. They include the secrets.
    packed: Zeroizing<Box<[u8]>>,
    /// Whether `packed` includes the filter and the metadata.
    is_complete: bool,
    unpacked: OnceLock<Option<Box<Endpoint>>>,
}

impl CachedEndpoint {
    /// Packs `endpoint`, which was decoded from the record at `version`.
    pub fn new(endpoint: Endpoint, version: RecordVersion) -> Self {
        let status = endpoint.status();
        let Endpoint { id, tenant, mut config, retired_secrets, url_version, updated_at, health } =
            endpoint;
        let filter = FilterFingerprints::new(&config.filter);
        let payload_filter = config.payload_filter.as_deref().map(CachedFilter::new).map(Arc::new);
        let is_complete = config.count_filter_and_metadata_bytes() <= MAX_FILTER_AND_METADATA_BYTES;
        if !is_complete {
            config.filter = Filter::default();
            // A transformer may read the metadata.
            if config.get_enabled_transformation().is_none() {
                config.payload_filter = None;
                config.metadata.clear();
            }
        }
        let health = if health == Health::default() { None } else { Some(health) };
        let json = serde_json::to_vec(&(config, retired_secrets, url_version, updated_at, health));
        let json = Zeroizing::new(json.unwrap_or_default());
        let packed = Zeroizing::new(json[..].into());
        Self {
            id,
            tenant,
            version,
            filter,
            payload_filter,
            status,
            packed,
            is_complete,
            unpacked: OnceLock::new(),
        }
    }

    /// Returns whether the endpoint gets deliveries.
    pub fn is_enabled(&self) -> bool {
        self.status == EndpointStatus::Enabled
    }

    pub(crate) fn status(&self) -> EndpointStatus {
        self.status
    }

    pub(crate) fn version(&self) -> RecordVersion {
        self.version
    }

    /// The memory that this takes, without the result of [`endpoint`](Self::endpoint).
    pub(crate) fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + self.filter.heap_bytes()
            + self.payload_filter_bytes()
            + self.packed.len()
    }

    pub(super) fn payload_filter(&self) -> Option<&Arc<CachedFilter>> {
        self.payload_filter.as_ref()
    }

    pub(super) fn payload_filter_bytes(&self) -> usize {
        self.payload_filter.as_ref().map_or(0, |filter| filter.size_bytes)
    }

    /// Returns the full endpoint, which is decoded once. Returns `None` if its filter and metadata
    /// were too large to cache. In its health, only `unavailable` is kept up to date.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        if !self.is_complete {
            return None;
        }
        self.unpacked.get_or_init(|| self.unpack().map(Box::new)).as_deref()
    }

    pub(super) fn matches_filter(&self, event: &EventFingerprints<'_>) -> bool {
        self.filter.matches(event)
    }

    /// Decodes the settings that requests need. The filter may be missing, and so may the metadata
    /// of an endpoint without an enabled transformation.
    pub(crate) fn unpack(&self) -> Option<Endpoint> {
        let Self { id, tenant, .. } = *self;
        let (config, retired_secrets, url_version, updated_at, health) =
            serde_json::from_slice(&self.packed).ok()?;
        let health = Option::unwrap_or_default(health);
        Some(Endpoint { id, tenant, config, retired_secrets, url_version, updated_at, health })
    }
}

impl fmt::Debug for CachedEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachedEndpoint").field(&self.unpack()).finish()
    }
}
