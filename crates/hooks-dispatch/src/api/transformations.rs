//! Checking and trying a transformation before it is saved.

use hooks_core::{EndpointId, Event, EventId, StoredEvent, Transformation, UnsignedRequest};

use crate::{Dispatcher, Result, TransformContext};

impl Dispatcher {
    /// Rejects a `transformation` that is too large, or that the
    /// [transformer](crate::Transformer::check) can never run.
    pub async fn check_transformation(&self, transformation: &Transformation) -> Result<()> {
        transformation.check()?;
        let transformer = &self.shared.config.transformer;
        Ok(transformer.check(self.tenant_id().await?, transformation).await?)
    }

    /// Returns the request that `transformation` would make of `event` for the endpoint `id`, or
    /// `None` if it would cancel it. Nothing is stored or sent.
    pub async fn try_transformation(
        &self,
        id: EndpointId,
        transformation: &Transformation,
        event: Event,
    ) -> Result<Option<UnsignedRequest>> {
        let config = &self.shared.config;
        transformation.check()?;
        config.request_builder.check_event(&event, config.payload_limit)?;
        let endpoint = &self.endpoint(id).await?;
        let created_at = self.now();
        let id = EventId::first_at(created_at);
        let event = &StoredEvent { id, tenant: endpoint.tenant, created_at, event };
        let context = TransformContext {
            endpoint,
            transformation,
            event,
            max_body_bytes: config.payload_limit,
        };
        let request = config.transform_request(context).await?;
        if let Some(request) = &request {
            self.shared.transport.check_scheme(request.url.uri())?;
            self.shared.transport.check(request.url.uri())?;
        }
        Ok(request)
    }
}
