//! The step that changes a request before it is signed.

use async_trait::async_trait;
use hooks_core::{Endpoint, InvalidInput, StoredEvent, TenantId, Transformation, UnsignedRequest};

/// Changes or cancels the requests of the endpoints that have a [`Transformation`].
///
/// It runs before each attempt, and the signature covers its result. Other endpoints never reach it.
///
/// ```
/// use hooks_dispatch::{TransformContext, TransformError, Transformer, UnsignedRequest};
///
/// struct Slack;
///
/// #[hooks_dispatch::async_trait]
/// impl Transformer for Slack {
///     async fn transform(
///         &self,
///         context: TransformContext<'_>,
///         mut request: UnsignedRequest,
///     ) -> Result<Option<UnsignedRequest>, TransformError> {
///         let event_type = &context.event.event.event_type;
///         if event_type == "heartbeat" {
///             return Ok(None);
///         }
///         request.body = serde_json::json!({"text": event_type}).to_string().into();
///         Ok(Some(request))
///     }
/// }
/// ```
#[async_trait]
pub trait Transformer: Send + Sync + 'static {
    /// Returns the request to send in place of `request`, or `None` to cancel the delivery.
    ///
    /// The call must not block its thread, and has the dispatcher's
    /// [timeout](crate::Builder::timeout). If it fails or panics, nothing is sent.
    async fn transform(
        &self,
        context: TransformContext<'_>,
        request: UnsignedRequest,
    ) -> Result<Option<UnsignedRequest>, TransformError>;

    /// Rejects a `transformation` of `tenant` that can never work, such as a script with a syntax
    /// error. By default every one is accepted.
    async fn check(
        &self,
        tenant: TenantId,
        transformation: &Transformation,
    ) -> Result<(), TransformError> {
        let _ = (tenant, transformation);
        Ok(())
    }
}

/// What a [`Transformer`] knows about a request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TransformContext<'a> {
    /// The endpoint, which also names the tenant. Do not rely on its filter, which may be omitted.
    pub endpoint: &'a Endpoint,
    /// The settings to apply.
    pub transformation: &'a Transformation,
    /// The event as it was published.
    pub event: &'a StoredEvent,
    /// The maximum size of the new body, which is the dispatcher's payload limit.
    pub max_body_bytes: usize,
}

/// Why a [`Transformer`] returned no request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TransformError {
    /// The transformation is at fault. The attempt records this message, which the tenant can read,
    /// and is retried by the endpoint's policy.
    #[error("the transformation failed: {0}")]
    Failed(String),
    /// The sender is at fault. No attempt is spent, and the delivery is tried again shortly.
    #[error("transformations cannot run now: {0}")]
    Unavailable(String),
}

impl From<InvalidInput> for TransformError {
    fn from(error: InvalidInput) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The transformer of a dispatcher that was given none. It fails every request, since sending the
/// payload unchanged could disclose what the transformation removes.
pub(crate) struct MissingTransformer;

impl MissingTransformer {
    fn create_error() -> TransformError {
        TransformError::Failed("this node has no transformer: set `Builder::transformer`".into())
    }
}

#[async_trait]
impl Transformer for MissingTransformer {
    async fn transform(
        &self,
        _: TransformContext<'_>,
        _: UnsignedRequest,
    ) -> Result<Option<UnsignedRequest>, TransformError> {
        Err(Self::create_error())
    }

    async fn check(&self, _: TenantId, _: &Transformation) -> Result<(), TransformError> {
        Err(Self::create_error())
    }
}
