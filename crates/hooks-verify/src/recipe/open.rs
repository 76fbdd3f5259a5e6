//! The recipes of open specifications: the native contract and Standard Webhooks.

#[cfg(feature = "ed25519")]
use super::Algorithm;
use super::Part::{self, Body, Id, Text};
use super::{Encoding, KeyFormat, Recipe, TimeFormat, Timestamp, Version};

pub(crate) const NATIVE: Recipe = Recipe {
    separator: Some(b','),
    versions: &[Version::hmac("v1=", &[Part::Timestamp, Text("."), Body])],
    timestamp: Some((Timestamp::Item("t="), TimeFormat::Seconds)),
    id_header: Some("webhook-delivery"),
    ..Recipe::new("native", "webhook-signature")
};

const STANDARD_CONTENT: &[Part] = &[Id, Text("."), Part::Timestamp, Text("."), Body];

pub(crate) const STANDARD: Recipe = Recipe {
    separator: Some(b' '),
    versions: &[
        Version::hmac("v1,", STANDARD_CONTENT),
        // Before `v1a`, so that a receiver with an endpoint id cannot be downgraded to it.
        #[cfg(feature = "ed25519")]
        Version {
            prefix: "v2a,",
            algorithm: Algorithm::Ed25519OfSha256,
            signed: &[Part::EndpointId, Text("."), Id, Text("."), Part::Timestamp, Text("."), Body],
        },
        #[cfg(feature = "ed25519")]
        Version { prefix: "v1a,", algorithm: Algorithm::Ed25519, signed: STANDARD_CONTENT },
    ],
    encoding: Encoding::Base64,
    key_format: KeyFormat::Standard,
    timestamp: Some((Timestamp::Header("webhook-timestamp"), TimeFormat::Seconds)),
    id_header: Some("webhook-id"),
    ..Recipe::new("standard", "webhook-signature")
};

pub(crate) const SVIX: Recipe = Recipe {
    name: "svix",
    signature_header: "svix-signature",
    timestamp: Some((Timestamp::Header("svix-timestamp"), TimeFormat::Seconds)),
    id_header: Some("svix-id"),
    ..STANDARD
};
