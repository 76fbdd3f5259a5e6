//! The configurable header names of the wire contract.

use http::HeaderName;

/// The names of the wire contract's headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderNames {
    /// `Webhook-Signature`: the time and the signatures.
    pub signature: HeaderName,
    /// `Webhook-Event`: the event type. It is omitted for a batch of mixed types.
    pub event: HeaderName,
    /// `Webhook-Delivery`: the id of the delivery or batch.
    pub delivery: HeaderName,
    /// `Webhook-Batch`: each member's delivery id and length.
    pub batch: HeaderName,
}

impl Default for HeaderNames {
    fn default() -> Self {
        Self {
            signature: HeaderName::from_static("webhook-signature"),
            event: HeaderName::from_static("webhook-event"),
            delivery: HeaderName::from_static("webhook-delivery"),
            batch: HeaderName::from_static("webhook-batch"),
        }
    }
}

impl HeaderNames {
    pub(super) fn all(&self) -> [&HeaderName; 4] {
        [&self.signature, &self.event, &self.delivery, &self.batch]
    }
}
