//! Selects the verifier for a request: the only one, or its tenant's.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::pin::Pin;

use http::request::Parts;

use super::refusal::BoxError;
use crate::Verifier;

type LookupFuture = Pin<Box<dyn Future<Output = Result<Option<TenantVerifier>, BoxError>> + Send>>;

/// A tenant and its verifier: the result of a [lookup](crate::VerifyLayer::with_lookup).
#[derive(Clone, Debug)]
pub struct TenantVerifier {
    tenant: Arc<str>,
    verifier: Arc<Verifier>,
}

impl TenantVerifier {
    /// `tenant` scopes the de-duplication keys, so it must be the tenant's one stable id: not the
    /// request's spelling of it, if the lookup accepts several. To prepare keys only once, cache
    /// this value; cloning it is cheap.
    pub fn new(tenant: impl Into<Arc<str>>, verifier: impl Into<Arc<Verifier>>) -> Self {
        Self { tenant: tenant.into(), verifier: verifier.into() }
    }
}

/// The tenant whose key verified a request. A layer with a
/// [lookup](crate::VerifyLayer::with_lookup) adds it to the request's extensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VerifiedTenant(pub(super) Arc<str>);

impl VerifiedTenant {
    /// The id that was given to [`TenantVerifier::new`].
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone)]
pub(super) enum VerifierSource {
    Fixed(Arc<Verifier>),
    Lookup(Arc<dyn Fn(Parts) -> LookupFuture + Send + Sync>),
}

/// The verifier for one request.
pub(super) struct SelectedVerifier {
    pub(super) verifier: Arc<Verifier>,
    /// `None` if the layer has no lookup.
    pub(super) tenant: Option<Arc<str>>,
}

impl VerifierSource {
    /// Returns `None` if the request's tenant is unknown.
    pub(super) async fn select(&self, parts: &Parts) -> Result<Option<SelectedVerifier>, BoxError> {
        Ok(match self {
            Self::Fixed(verifier) => {
                Some(SelectedVerifier { verifier: verifier.clone(), tenant: None })
            }
            Self::Lookup(lookup) => lookup(parts.clone()).await?.map(|found| SelectedVerifier {
                verifier: found.verifier,
                tenant: Some(found.tenant),
            }),
        })
    }
}

impl fmt::Debug for VerifierSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(verifier) => verifier.fmt(f),
            Self::Lookup(_) => f.write_str("Lookup(..)"),
        }
    }
}
