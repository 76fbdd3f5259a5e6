//! Operations on an endpoint's transformation.

use hooks_dispatch::{EndpointId, Event, Transformation, UnsignedRequest};

use super::caller::Capability;
use super::tenant::TenantService;
use crate::error::Result;

impl TenantService {
    /// Returns the transformation of the endpoint `id`, or an empty, disabled one if it has none.
    pub async fn get_transformation(&self, id: EndpointId) -> Result<Transformation> {
        self.caller.require_capability(Capability::ManageTransformations)?;
        Ok(*self.dispatcher.endpoint(id).await?.config.transformation.unwrap_or_default())
    }

    /// Applies `edit` to the transformation of the endpoint `id`, and again after a concurrent
    /// update. New code must load. A transformation without code is disabled.
    pub async fn update_transformation(
        &self,
        id: EndpointId,
        edit: impl Fn(&mut Transformation),
    ) -> Result<()> {
        let stored = self.get_transformation(id).await?;
        let mut edited = stored.clone();
        edit(&mut edited);
        if edited.code != stored.code && !edited.code.is_empty() {
            self.dispatcher.check_transformation(&edited).await?;
        }
        let update = self.dispatcher.update_endpoint(id, |config| {
            let mut transformation = config.transformation.take().unwrap_or_default();
            edit(&mut transformation);
            transformation.enabled &= !transformation.code.is_empty();
            if *transformation != Transformation::default() {
                config.transformation = Some(transformation);
            }
            Ok(())
        });
        Ok(update.await.map(drop)?)
    }

    /// Returns the request that the endpoint `id` would get for `event` if `edit` were applied to
    /// its transformation, or `None` if that would cancel it. Nothing is saved or sent.
    pub async fn try_transformation(
        &self,
        id: EndpointId,
        edit: impl FnOnce(&mut Transformation),
        event: Event,
    ) -> Result<Option<UnsignedRequest>> {
        let mut transformation = self.get_transformation(id).await?;
        edit(&mut transformation);
        Ok(self.dispatcher.try_transformation(id, &transformation, event).await?)
    }
}
