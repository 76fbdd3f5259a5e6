//! Subscriptions, and publishing one change to them.

use hooks_core::MessageSignature;
use hooks_dispatch::{
    Delivery, Dispatcher, Endpoint, EndpointConfig, EndpointId, EndpointStatus, Event, Policy,
    Published, Secret, Seek, Signing,
};

use super::activity::{BaseUrl, Change, EVENT_TYPES, ID_HEADER, encode_topic};
use crate::Result;

const SOLID_COMPONENTS: [&str; 6] =
    ["@method", "@target-uri", "content-type", "content-digest", "date", ID_HEADER];

/// Manages the subscriptions of a dispatcher's tenant, and notifies them.
#[derive(Clone, Debug)]
pub struct Notifier {
    pub(super) dispatcher: Dispatcher,
    base: BaseUrl,
    policy: Policy,
    signing: Signing,
    secret: Option<Secret>,
}

impl Notifier {
    /// Creates a notifier for the resources under `base`. Subscribers get the `standard` policy,
    /// and the wire contract's signature with a secret of their own.
    pub fn new(dispatcher: Dispatcher, base: BaseUrl) -> Self {
        Self {
            dispatcher,
            base,
            policy: Policy::standard(),
            signing: Signing::default(),
            secret: None,
        }
    }

    /// Applies the preset for Solid receivers: later subscribers get the `exponential` policy, and
    /// an RFC 9421 signature `sig1` by the Ed25519 `private_key` (`whsk_…`), identified as
    /// `key_id`.
    #[must_use]
    pub fn solid(self, key_id: impl Into<String>, private_key: impl Into<Secret>) -> Self {
        let signature = MessageSignature {
            label: Some("sig1".into()),
            components: Some(SOLID_COMPONENTS.map(String::from).into()),
            key_id: Some(key_id.into()),
            untagged: true,
            ..MessageSignature::default()
        };
        let secret = Some(private_key.into());
        Self { policy: Policy::exponential(), signing: signature.into(), secret, ..self }
    }

    /// Sets the `policy` of later subscribers. Under any policy, a 410 ends a subscription.
    #[must_use]
    pub fn policy(self, mut policy: Policy) -> Self {
        policy.gone_is_final = true;
        Self { policy, ..self }
    }

    /// Sends `url` every change to the resource at the path `topic`, and to those under it.
    pub async fn subscribe(&self, topic: &str, url: &str) -> Result<Endpoint> {
        Ok(self.dispatcher.register(self.subscription(topic, url)?).await?)
    }

    /// Returns the configuration that [`subscribe`](Self::subscribe) registers, for the caller to
    /// adjust and register.
    pub fn subscription(&self, path: &str, url: &str) -> Result<EndpointConfig> {
        let mut config =
            EndpointConfig::new(url)?.event_types([EVENT_TYPES]).topics([encode_topic(path)]);
        config.secret = self.secret.clone();
        Ok(config.policy(self.policy.clone()).signing(self.signing.clone()))
    }

    /// Ends the subscription `id` and drops its queued deliveries. Returns whether it existed.
    pub async fn unsubscribe(&self, id: EndpointId) -> Result<bool> {
        let found = self.dispatcher.endpoints(Seek::only(id)).await?;
        if !found.iter().any(is_subscription) {
            return Ok(false);
        }
        match self.dispatcher.remove_endpoint(id).await {
            Err(hooks_dispatch::Error::UnknownEndpoint(_)) => Ok(false),
            removed => Ok(removed.map(|()| true)?),
        }
    }

    /// Counts the enabled subscriptions, by reading all of the tenant's endpoints.
    pub async fn active_subscriptions(&self) -> Result<usize> {
        let is_active = |endpoint: &&Endpoint| {
            is_subscription(endpoint) && endpoint.status() == EndpointStatus::Enabled
        };
        let mut seek = Seek::oldest(1000);
        let mut count = 0;
        loop {
            let page = match self.dispatcher.endpoints(seek).await {
                // The tenant does not exist until its first subscription.
                Err(hooks_dispatch::Error::UnknownTenant(_)) => Vec::new(),
                page => page?,
            };
            let Some(last) = page.last() else { return Ok(count) };
            count += page.iter().filter(is_active).count();
            seek = seek.after(last.id);
        }
    }

    /// Publishes one notification to every matching subscriber, and returns once it is durable.
    pub async fn notify(&self, change: &Change) -> Result<Published> {
        Ok(self.dispatcher.publish(self.notification(change)?).await?)
    }

    /// Like [`notify`](Self::notify), but only to the subscribers for which `predicate` is true.
    pub async fn notify_where(
        &self,
        change: &Change,
        predicate: impl Fn(&Endpoint) -> bool + Sync,
    ) -> Result<Published> {
        Ok(self.dispatcher.publish_where(self.notification(change)?, predicate).await?)
    }

    /// Waits until a notification has ended for each of its subscribers, retries included.
    pub async fn outcomes(&self, published: &Published) -> Result<Vec<Delivery>> {
        Ok(self.dispatcher.outcomes(published).await?)
    }

    /// Builds the event that [`notify`](Self::notify) publishes, for example as a processor's
    /// output.
    pub fn notification(&self, change: &Change) -> Result<Event> {
        Ok(change.to_event(&self.base, self.dispatcher.now())?)
    }
}

fn is_subscription(endpoint: &Endpoint) -> bool {
    endpoint.config.filter.event_types == [EVENT_TYPES]
}
