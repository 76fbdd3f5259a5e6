//! The built-in providers, each as a recipe, and the list of all schemes.

use core::str::FromStr;
use core::time::Duration;

use crate::recipe::Part::{self, Body, Text};
use crate::recipe::TimeFormat::{Milliseconds, Seconds};
use crate::recipe::Timestamp::{Header, Item};
use crate::recipe::{Encoding, EventId, Recipe, UrlFormat, Version, open};
use crate::{Scheme, SetupError};

/// Slack's signature, which Zoom adopted.
const V0: &[Version] = &[Version::hmac("v0=", &[Text("v0:"), Part::Timestamp, Text(":"), Body])];

impl Scheme {
    /// Yields every built-in scheme whose feature is enabled. Each parses from its name.
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.iter().map(|scheme| scheme())
    }

    /// Stripe. The secret is the endpoint's `whsec_…` signing secret.
    pub fn stripe() -> Self {
        Self::from_built_in_recipe(Recipe {
            name: "stripe",
            signature_header: "stripe-signature",
            id_header: None,
            unique_bodies: true,
            // `pending_webhooks` changes between attempts.
            event_id: Some(EventId::JsonField { name: "id", prefix: "evt_" }),
            ..open::NATIVE
        })
    }

    /// GitHub, which signs no time.
    pub fn github() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: const { &[Version::hmac("sha256=", &[Body])] },
            id_header: Some("x-github-delivery"),
            max_body_bytes: 25 << 20,
            ..Recipe::new("github", "x-hub-signature-256")
        })
    }

    /// Slack. The secret is the app's signing secret.
    pub fn slack() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: V0,
            timestamp: Some((Header("x-slack-request-timestamp"), Seconds)),
            unique_bodies: true,
            // Slash commands and interactions have no `event_id`.
            event_id: Some(EventId::JsonField { name: "event_id", prefix: "" }),
            ..Recipe::new("slack", "x-slack-signature")
        })
    }

    /// Shopify, which signs no time. The secret is the app's client secret.
    ///
    /// Signs under the `X-Shopify-*` headers of webhooks, and also verifies the `Shopify-*` headers
    /// of Events.
    pub fn shopify() -> Self {
        let webhooks = Recipe {
            encoding: Encoding::Base64,
            id_header: Some("x-shopify-webhook-id"),
            // Different topics of one event can share its id and its body.
            event_id: Some(EventId::HeadersAndBody(&["x-shopify-event-id", "x-shopify-topic"])),
            ..Recipe::new("shopify", "x-shopify-hmac-sha256")
        };
        let events = Recipe {
            signature_header: "shopify-hmac-sha256",
            id_header: Some("shopify-webhook-id"),
            ..webhooks
        };
        Self::with_fallback_names(webhooks, Some(&events))
    }

    /// Twilio, which signs the URL and no time. The secret is the account's auth token, or the
    /// secret of a shared key. Signs with HMAC-SHA1, and also verifies HMAC-SHA256.
    #[cfg(feature = "twilio")]
    pub fn twilio() -> Self {
        const SHA256: Version = Version::hmac("", &[Part::Url, Body]);
        Self::from_built_in_recipe(Recipe {
            versions: &[
                Version { algorithm: crate::recipe::Algorithm::HmacSha1, ..SHA256 },
                SHA256,
            ],
            encoding: Encoding::Base64,
            url: UrlFormat::AnyPortOrEncoding,
            body: crate::recipe::BodyFormat::SortedForm { hash_parameter: "bodySHA256" },
            id_header: Some("i-twilio-idempotency-token"),
            ..Recipe::new("twilio", "x-twilio-signature")
        })
    }

    /// Paddle Billing. The secret is the notification destination's `pdl_ntfset_…` key.
    pub fn paddle() -> Self {
        Self::from_built_in_recipe(Recipe {
            separator: Some(b';'),
            versions: const { &[Version::hmac("h1=", &[Part::Timestamp, Text(":"), Body])] },
            timestamp: Some((Item("ts="), Seconds)),
            unique_bodies: true,
            // `notification_id` identifies a delivery, not the event.
            event_id: Some(EventId::JsonField { name: "event_id", prefix: "" }),
            ..Recipe::new("paddle", "paddle-signature")
        })
    }

    /// Discord. Verify with the application's public key, and sign with a seed; both are hex.
    #[cfg(feature = "discord")]
    pub fn discord() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: &[Version {
                prefix: "",
                algorithm: crate::recipe::Algorithm::Ed25519,
                signed: &[Part::Timestamp, Body],
            }],
            key_format: crate::recipe::KeyFormat::Hex,
            timestamp: Some((Header("x-signature-timestamp"), Seconds)),
            // Discord's library checks no time. An interaction expires after 15 minutes.
            max_age: Duration::from_mins(15),
            unique_bodies: true,
            // Interactions have an `id`; webhook events do not.
            event_id: Some(EventId::JsonField { name: "id", prefix: "" }),
            ..Recipe::new("discord", "x-signature-ed25519")
        })
    }

    /// Linear. The time is the body's `webhookTimestamp`, which a signer leaves to its caller.
    #[cfg(feature = "linear")]
    pub fn linear() -> Self {
        Self::from_built_in_recipe(Recipe {
            timestamp: Some((
                crate::recipe::Timestamp::JsonField("webhookTimestamp"),
                Milliseconds,
            )),
            // Retries follow after 1 minute, 1 hour and 6 hours, with the same body.
            max_age: Duration::from_hours(8),
            max_body_bytes: 5 << 20,
            id_header: Some("linear-delivery"),
            // `webhookId` identifies the subscription, not the event.
            event_id: Some(EventId::HeaderAndJsonContent {
                header: "linear-delivery",
                ignored_field: "webhookTimestamp",
            }),
            ..Recipe::new("linear", "linear-signature")
        })
    }

    /// Zoom. The secret is the app's secret token.
    pub fn zoom() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: V0,
            timestamp: Some((Header("x-zm-request-timestamp"), Seconds)),
            // Zoom's library checks no time, and its retries span about 90 minutes.
            max_age: Duration::from_hours(2),
            unique_bodies: true,
            ..Recipe::new("zoom", "x-zm-signature")
        })
    }

    /// Square, which signs the URL and no time. The secret is the subscription's signature key.
    pub fn square() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: const { &[Version::hmac("", &[Part::Url, Body])] },
            encoding: Encoding::Base64,
            unique_bodies: true,
            event_id: Some(EventId::JsonField { name: "event_id", prefix: "" }),
            ..Recipe::new("square", "x-square-hmacsha256-signature")
        })
    }

    /// Twitch EventSub.
    #[cfg(feature = "twitch")]
    pub fn twitch() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: const { &[Version::hmac("sha256=", &[Part::Id, Part::Timestamp, Body])] },
            timestamp: Some((
                Header("twitch-eventsub-message-timestamp"),
                crate::recipe::TimeFormat::Rfc3339,
            )),
            max_age: Duration::from_mins(10),
            id_header: Some("twitch-eventsub-message-id"),
            ..Recipe::new("twitch", "twitch-eventsub-message-signature")
        })
    }

    /// HubSpot's v3 signature, which covers the URL. The secret is the app's client secret.
    pub fn hubspot() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: const { &[Version::hmac("", &[Part::Method, Part::Url, Body, Part::Timestamp])] },
            encoding: Encoding::Base64,
            url: UrlFormat::Unescape(":/?@!$'()*,;"),
            timestamp: Some((Header("x-hubspot-request-timestamp"), Milliseconds)),
            // `eventId` is not guaranteed to be unique.
            event_id: Some(EventId::JsonBatchContent {
                id_field: "eventId",
                ignored_field: "attemptNumber",
            }),
            ..Recipe::new("hubspot", "x-hubspot-signature-v3")
        })
    }

    /// GoCardless, which signs no time.
    pub fn gocardless() -> Self {
        Self::from_built_in_recipe(Recipe {
            unique_bodies: true,
            event_id: Some(EventId::JsonBatch { array_field: Some("events"), id_field: "id" }),
            ..Recipe::new("gocardless", "webhook-signature")
        })
    }

    /// SendGrid's Event Webhook. Verify with its verification key, and sign with a PKCS #8 one.
    #[cfg(feature = "sendgrid")]
    pub fn sendgrid() -> Self {
        Self::from_built_in_recipe(Recipe {
            versions: &[Version {
                prefix: "",
                algorithm: crate::recipe::Algorithm::EcdsaP256,
                signed: &[Part::Timestamp, Body],
            }],
            encoding: Encoding::Base64,
            key_format: crate::recipe::KeyFormat::Base64,
            timestamp: Some((Header("x-twilio-email-event-webhook-timestamp"), Seconds)),
            // SendGrid's library checks no time, and its retries span 24 hours.
            max_age: Duration::from_hours(25),
            unique_bodies: true,
            event_id: Some(EventId::JsonBatch { array_field: None, id_field: "sg_event_id" }),
            ..Recipe::new("sendgrid", "x-twilio-email-event-webhook-signature")
        })
    }
}

impl FromStr for Scheme {
    type Err = SetupError;

    fn from_str(name: &str) -> Result<Self, SetupError> {
        Self::all().find(|scheme| scheme.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            SetupError::invalid_setting(
                "scheme",
                name,
                "the name of a scheme whose feature is enabled",
            )
        })
    }
}

const ALL: &[fn() -> Scheme] = &[
    Scheme::native,
    Scheme::standard,
    Scheme::svix,
    #[cfg(feature = "rfc9421")]
    Scheme::rfc9421,
    #[cfg(feature = "discord")]
    Scheme::discord,
    Scheme::github,
    Scheme::gocardless,
    Scheme::hubspot,
    #[cfg(feature = "linear")]
    Scheme::linear,
    Scheme::paddle,
    #[cfg(feature = "sendgrid")]
    Scheme::sendgrid,
    Scheme::shopify,
    Scheme::slack,
    Scheme::square,
    Scheme::stripe,
    #[cfg(feature = "twilio")]
    Scheme::twilio,
    #[cfg(feature = "twitch")]
    Scheme::twitch,
    Scheme::zoom,
];
