//! Verify and sign webhooks.
//!
//! Select the sender's [`Scheme`], build a [`Verifier`] once, and pass it each request's headers
//! and unmodified body. A [`Signer`] produces such requests, for senders and for receivers' tests.
//!
//! ```
//! use hooks_verify::{Message, Scheme, Signer, Verifier};
//!
//! let now = 1_700_000_000;
//! let body = br#"{"order":7}"#;
//! let mut headers = Vec::new();
//! let signer = Signer::new(Scheme::native(), ["whsec_new", "whsec_old"])?;
//! signer.sign(&Message::new("dlv_1", now, body), &mut headers)?;
//!
//! let verifier = Verifier::new(Scheme::native(), ["whsec_old"])?;
//! assert_eq!(*verifier.verify(&headers, body, now)?, body);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! When a request is rejected, [`Verifier::explain`] looks for the cause. For a sender that is not
//! built in, write a [`recipe`].
//!
//! # Features
//!
//! The default build is `no_std` (with `alloc`) and has the schemes that need only HMAC-SHA256.
//!
//! | feature | adds |
//! |---|---|
//! | `std` | `now()`, headers in a `HashMap`, in-memory de-duplication |
//! | `http` | headers in an `http::HeaderMap` |
//! | `tower` | `VerifyLayer` |
//! | `axum` | the layer, and [`Verified`] as an extractor |
//! | `ed25519` | Standard Webhooks `v1a` and `v2a` |
//! | `rfc9421`, `discord`, `linear`, `sendgrid`, `twilio`, `twitch` | that scheme; `all-schemes` is all of them |
//! | `ecdsa`, `form`, `json`, `rfc3339`, `sha1` | building blocks for custom recipes |
//! | `full` | everything |

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod challenge;
pub mod dedup;
mod error;
mod explain;
#[cfg(feature = "axum")]
mod extract;
mod headers;
mod key;
#[cfg(feature = "tower")]
mod layer;
mod limits;
mod policy;
mod providers;
pub mod recipe;
mod request;
#[cfg(feature = "rfc9421")]
pub mod rfc9421;
mod scheme;
mod secret;
mod signer;
mod url;
mod verifier;

pub use error::{Error, Field, SecretProblem, SetupError, SignError};
pub use explain::{BodyChange, Cause, Explanation, SecretReading};
pub use headers::{Headers, HeadersMut, Name};
#[cfg(feature = "tower")]
pub use layer::{Refusal, TenantVerifier, Unverified, VerifiedTenant, Verify, VerifyLayer};
pub use request::{Message, Request};
pub use scheme::Scheme;
pub use secret::check_secret_syntax;
pub use signer::Signer;
pub use verifier::{Verified, Verifier};

/// Returns the system time, in Unix seconds.
#[cfg(feature = "std")]
#[allow(clippy::disallowed_methods, reason = "this is the crate's one clock")]
pub fn now() -> i64 {
    let elapsed = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH);
    elapsed.unwrap_or_default().as_secs().try_into().unwrap_or(i64::MAX)
}
