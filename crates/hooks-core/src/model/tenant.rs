//! Tenants: the owners of endpoints and events.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{TenantId, Timestamp};

/// Application-defined key-value pairs on a tenant or an endpoint.
pub type Metadata = BTreeMap<String, String>;

/// An owner of endpoints and events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    /// The tenant's id, which never changes.
    pub id: TenantId,
    /// The tenant's settings.
    pub config: TenantConfig,
    /// The time at which `config` last changed.
    pub updated_at: Timestamp,
}

/// Identifies a tenant by id or by uid.
///
/// Text always converts to a uid, so a name that a customer chose cannot select another tenant by
/// spelling its id. To use an id that was stored as text, parse it into a [`TenantId`] first.
///
/// ```
/// use hooks_core::{TenantId, TenantRef};
///
/// let id = TenantId(7);
/// assert_eq!(TenantRef::from(id), TenantRef::Id(id));
/// assert!(matches!(TenantRef::from(id.to_string()), TenantRef::Uid(_)));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TenantRef {
    /// The id that the dispatcher generated for the tenant.
    Id(TenantId),
    /// The [uid](TenantConfig::uid) that the application chose for the tenant.
    Uid(Arc<str>),
}

impl TenantRef {
    /// Returns the id, or `None` if this is a uid.
    pub fn as_id(&self) -> Option<TenantId> {
        match self {
            Self::Id(id) => Some(*id),
            Self::Uid(_) => None,
        }
    }

    /// Returns the uid, or `None` if this is an id.
    pub fn as_uid(&self) -> Option<&str> {
        match self {
            Self::Id(_) => None,
            Self::Uid(uid) => Some(uid),
        }
    }
}

impl From<TenantId> for TenantRef {
    fn from(id: TenantId) -> Self {
        Self::Id(id)
    }
}

impl From<&str> for TenantRef {
    fn from(uid: &str) -> Self {
        Self::Uid(uid.into())
    }
}

impl From<String> for TenantRef {
    fn from(uid: String) -> Self {
        Self::Uid(uid.into())
    }
}

impl From<Box<str>> for TenantRef {
    fn from(uid: Box<str>) -> Self {
        Self::Uid(uid.into())
    }
}

impl From<Arc<str>> for TenantRef {
    fn from(uid: Arc<str>) -> Self {
        Self::Uid(uid)
    }
}

impl From<Cow<'_, str>> for TenantRef {
    fn from(uid: Cow<'_, str>) -> Self {
        Self::Uid(uid.into())
    }
}

impl<T: Clone + Into<TenantRef>> From<&T> for TenantRef {
    fn from(tenant: &T) -> Self {
        tenant.clone().into()
    }
}

impl fmt::Display for TenantRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Uid(uid) => uid.fmt(f),
        }
    }
}

/// The settings of a tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TenantConfig {
    /// The application's own id for the tenant. It must be unique, and not parse as a [`TenantId`].
    pub uid: Option<String>,
    /// A display name for the tenant.
    pub label: String,
    /// Application-defined key-value pairs, of at most 64 KiB.
    pub metadata: Metadata,
}

impl TenantConfig {
    /// Creates the settings of a tenant whose application-defined id is `uid`.
    pub fn new(uid: impl Into<String>) -> Self {
        Self { uid: Some(uid.into()), ..Self::default() }
    }
}
