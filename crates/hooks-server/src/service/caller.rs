//! Authenticated callers and their permissions.

use std::collections::BTreeSet;

use hooks_dispatch::{ShareKey, TenantId, TenantRef};
use serde::{Deserialize, Serialize};

use super::event_type::EventType;
use crate::error::{Error, Result};

/// The bearer of a valid token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The bearer of the admin token, who has every permission.
    Admin,
    /// A portal session opened with the admin token. It has every capability for every tenant, but
    /// cannot publish or issue tokens through the API.
    Operator,
    /// The bearer of a portal token.
    Customer {
        /// The only tenant that the token can access.
        tenant: TenantId,
        /// The token's permissions in that tenant.
        grant: Grant,
    },
}

/// The permissions of a portal token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The capabilities in addition to [`Capability::ViewBase`], which every token has.
    pub capabilities: BTreeSet<Capability>,
    /// The flags that reveal flagged event types in the catalog.
    pub feature_flags: BTreeSet<String>,
    /// An identifier by which a group of tokens can be revoked.
    pub session_id: Option<String>,
}

/// A permission of a portal token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(schemars::JsonSchema))]
pub enum Capability {
    /// View endpoints, events, attempts and event types. Every token has this.
    ViewBase,
    /// View signing secrets, URLs beyond their origin, and the values of non-sensitive headers.
    ViewEndpointSecret,
    /// Rotate and view secrets.
    ManageEndpointSecret,
    /// View, change and try transformations. A script can read its endpoint's whole URL.
    ManageTransformations,
    /// Resend, replay, send examples and reset breakers.
    CreateAttempts,
    /// Add, change and remove endpoints, including their secrets and transformations.
    ManageEndpoint,
}

impl Grant {
    /// Returns a grant that can view everything except secrets, and change nothing.
    pub fn read_only() -> Self {
        Self::default()
    }

    /// Returns a grant with every permission that a customer can have.
    pub fn full() -> Self {
        let capabilities = [Capability::ManageEndpoint, Capability::CreateAttempts].into();
        Self { capabilities, ..Self::default() }
    }

    fn has_capability(&self, capability: Capability) -> bool {
        use Capability::{
            ManageEndpoint, ManageEndpointSecret, ManageTransformations, ViewBase,
            ViewEndpointSecret,
        };
        self.capabilities.contains(&capability)
            || match capability {
                ViewBase => true,
                ViewEndpointSecret => self.has_capability(ManageEndpointSecret),
                ManageEndpointSecret | ManageTransformations => self.has_capability(ManageEndpoint),
                _ => false,
            }
    }
}

impl Caller {
    /// Returns whether the caller has `capability` in the tenants that they can access.
    pub fn has_capability(&self, capability: Capability) -> bool {
        match self {
            Self::Admin | Self::Operator => true,
            Self::Customer { grant, .. } => grant.has_capability(capability),
        }
    }

    /// Fails with [`Error::Forbidden`] unless the caller has `capability`.
    pub fn require_capability(&self, capability: Capability) -> Result<()> {
        if self.has_capability(capability) {
            return Ok(());
        }
        Err(Error::forbidden(format_args!("a token with {capability:?}")))
    }

    /// Fails with [`Error::Forbidden`] unless the caller is [`Caller::Admin`].
    pub fn require_admin(&self) -> Result<()> {
        if *self == Self::Admin { Ok(()) } else { Err(Error::forbidden("the admin token")) }
    }

    /// Returns the only tenant that the caller can access, or `None` if they can access all.
    pub fn tenant(&self) -> Option<TenantId> {
        match self {
            Self::Admin | Self::Operator => None,
            Self::Customer { tenant, .. } => Some(*tenant),
        }
    }

    /// Returns whether `event_type` has no feature flag, or one that the caller has.
    pub fn can_view_event_type(&self, event_type: &EventType) -> bool {
        let Self::Customer { grant, .. } = self else { return true };
        let flags = &event_type.feature_flags;
        flags.is_empty() || !flags.is_disjoint(&grant.feature_flags)
    }

    /// Returns the key of the caller's share of memory and CPU time, in a request about `tenant`.
    /// Customers have their own, so that they do not delay the messages that are sent to them.
    pub(crate) fn get_share_key(&self, tenant: Option<&TenantRef>) -> ShareKey {
        match (self.tenant(), tenant) {
            (Some(own_id), _) => ShareKey::new(("customer", own_id)),
            (None, Some(tenant)) => tenant.into(),
            (None, None) => ShareKey::new("admin"),
        }
    }
}
