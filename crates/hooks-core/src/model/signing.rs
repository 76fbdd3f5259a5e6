//! The signature scheme of an endpoint.

use serde::{Deserialize, Serialize};

/// The signature scheme of an endpoint's requests. Under every scheme, requests also have the wire
/// contract's headers for the event type and the delivery id.
///
/// ```
/// use hooks_core::{EndpointConfig, Signing, StandardVersion};
///
/// let config = EndpointConfig::new("https://example.com/hooks")?
///     .signing(Signing::Standard(StandardVersion::V1));
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Signing {
    /// The wire contract: `Webhook-Signature: t=…,v1=…`.
    #[default]
    Native,
    /// Standard Webhooks. `webhook-id` is the event's id, or the batch's.
    Standard(StandardVersion),
    /// HTTP Message Signatures, with a `Content-Digest`. The id is the event's, or the batch's.
    Rfc9421(Box<MessageSignature>),
    /// No signature. The receiver cannot distinguish these requests from forged ones.
    DangerousUnsigned,
}

/// The kinds of Standard Webhooks signature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StandardVersion {
    /// HMAC-SHA256, with a `whsec_` secret.
    #[default]
    V1,
    /// Ed25519, with a `whsk_` key.
    V1a,
    /// Ed25519, with a `whsk_` key, over the endpoint's id as well.
    V2a,
}

/// The settings of an RFC 9421 signature.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageSignature {
    /// Whether to use HMAC-SHA256 and a `whsec_` secret instead of Ed25519 and a `whsk_` key.
    pub hmac: bool,
    /// The signature's label. The default is `sig`.
    pub label: Option<String>,
    /// The covered components. The default is `@method`, `@target-uri`, `content-type`,
    /// `content-digest` and the id header. If `date` is covered, a `Date` header is sent.
    pub components: Option<Vec<String>>,
    /// The header that holds the id. The default is `webhook-id`.
    pub id_header: Option<String>,
    /// The `keyid` of each signature. The default is the key's fingerprint.
    pub key_id: Option<String>,
    /// Whether to omit the parameter `tag="webhook"`.
    pub untagged: bool,
}

impl From<MessageSignature> for Signing {
    fn from(settings: MessageSignature) -> Self {
        Self::Rfc9421(Box::new(settings))
    }
}

impl Signing {
    /// Returns whether the scheme signs with a private key, so that receivers get a public key.
    pub fn is_asymmetric(&self) -> bool {
        match self {
            Self::Standard(version) => *version != StandardVersion::V1,
            Self::Rfc9421(settings) => !settings.hmac,
            Self::Native | Self::DangerousUnsigned => false,
        }
    }

    pub(crate) fn covers_date(&self) -> bool {
        let Self::Rfc9421(settings) = self else { return false };
        settings.components.iter().flatten().any(|name| name.eq_ignore_ascii_case("date"))
    }
}
