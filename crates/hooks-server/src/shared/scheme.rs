//! Signature schemes by name.

use hooks_dispatch::{EndpointConfig, MessageSignature, Signing, StandardVersion};
use serde::{Deserialize, Serialize};

/// A signature scheme, with its default settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// `Webhook-Signature: t=…,v1=…`.
    Native,
    /// Standard Webhooks, with HMAC.
    Standard,
    /// HTTP Message Signatures, with Ed25519.
    Rfc9421,
}

impl Scheme {
    /// Returns the scheme of `signing`, or `None` if requests are unsigned.
    pub fn from_signing(signing: &Signing) -> Option<Self> {
        match signing {
            Signing::Native => Some(Self::Native),
            Signing::Standard(_) => Some(Self::Standard),
            Signing::Rfc9421(_) => Some(Self::Rfc9421),
            _ => None,
        }
    }

    /// Switches `config` to this scheme. If the scheme needs another kind of key, the secret is
    /// cleared so that the dispatcher generates one.
    pub fn apply_to(self, config: &mut EndpointConfig) {
        if Self::from_signing(&config.signing) == Some(self) {
            return;
        }
        let signing = match self {
            Self::Native => Signing::Native,
            Self::Standard => Signing::Standard(StandardVersion::V1),
            Self::Rfc9421 => MessageSignature::default().into(),
        };
        if signing.is_asymmetric() != config.signing.is_asymmetric() {
            config.secret = None;
        }
        config.signing = signing;
    }
}
