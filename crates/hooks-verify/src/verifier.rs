//! Verifying requests.

use alloc::vec::Vec;
use core::ops::Deref;
use core::time::Duration;

use crate::key::{KeyPurpose, PreparedKey};
use crate::policy::{VerifiedClaims, VerifyPolicy};
use crate::scheme::SchemeKind;
use crate::secret::SecretTexts;
use crate::url::PublicUrl;
use crate::{Error, Headers, Request, Scheme, SetupError, headers};

/// Checks that requests come from the holder of a key, unchanged and recently.
///
/// Its keys are prepared once, so build it once and share it.
///
/// ```
/// use hooks_verify::{Error, Scheme, Verifier};
///
/// let verifier = Verifier::new(Scheme::native(), ["whsec_example"])?;
/// let headers = [("Webhook-Signature", "t=1700000000,v1=0123")];
/// assert_eq!(verifier.verify(&headers, b"{}", 1_700_000_000), Err(Error::Mismatch));
/// # Ok::<(), hooks_verify::SetupError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Verifier {
    pub(crate) scheme: Scheme,
    pub(crate) keys: Vec<PreparedKey>,
    /// Kept so that `explain` can try decoding them in other ways.
    pub(crate) secrets: SecretTexts,
    pub(crate) policy: VerifyPolicy,
}

impl Verifier {
    /// The maximum number of signatures in a request, which bounds the work that it can cause.
    pub const MAX_SIGNATURES: usize = crate::limits::MAX_SIGNATURES;

    /// Takes one secret or public key, or several during a rotation, newest first.
    /// White space around a secret is ignored. An Ed25519 or P-256 key can also be PEM.
    ///
    /// Quotes, `NAME=` or JSON around a secret are [an error](crate::check_secret_syntax). If they
    /// really are part of the key, use [`from_raw_keys`](Self::from_raw_keys).
    pub fn new(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, SetupError> {
        let secrets = SecretTexts::new(secrets);
        secrets.check_syntax(scheme.key_format())?;
        let keys = scheme.prepare_keys(&secrets, KeyPurpose::Verify)?;
        Ok(Self { policy: VerifyPolicy::new(scheme.max_age()), scheme, keys, secrets })
    }

    /// Takes HMAC keys exactly as they are: neither trimmed nor decoded.
    pub fn from_raw_keys(
        scheme: Scheme,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, SetupError> {
        let keys = scheme.prepare_raw_keys(keys, KeyPurpose::Verify)?;
        let policy = VerifyPolicy::new(scheme.max_age());
        Ok(Self { scheme, keys, secrets: SecretTexts::default(), policy })
    }

    /// Sets how far a timestamp may be from now, in either direction. By default it may be as old
    /// as [`Scheme::max_age`], or five minutes in the future.
    #[must_use]
    pub fn tolerance(mut self, tolerance: Duration) -> Self {
        self.policy.past_tolerance_secs = tolerance.as_secs();
        self.policy.future_tolerance_secs = tolerance.as_secs();
        self
    }

    /// Sets the `url` that senders use, for schemes that sign it. Behind a proxy, the request's own
    /// URL differs.
    ///
    /// An origin (`https://example.com`) keeps the request's path. A URL with a path replaces it,
    /// for proxies that rewrite paths. The query is the request's, if it has one.
    pub fn public_url(mut self, url: &str) -> Result<Self, SetupError> {
        self.policy.public_url = Some(PublicUrl::new(url.trim()).ok_or(SetupError::PublicUrl)?);
        Ok(self)
    }

    /// Accepts RFC 9421 signatures that do not cover `Content-Digest`. Anyone who captures such a
    /// request can then replay it with any body, and that body is treated as verified.
    #[must_use]
    pub fn dangerous_allow_unsigned_body(mut self) -> Self {
        self.policy.allow_unsigned_body = true;
        self
    }

    /// Verifies a request at the time `now`, in Unix seconds.
    ///
    /// `request` is a reference to the headers, or a [`Request`] if the scheme signs the URL.
    /// `body` must be the bytes that arrived, before any parsing.
    pub fn verify<'r, 'b, H: Headers + ?Sized + 'r>(
        &self,
        request: impl Into<Request<'r, H>>,
        body: &'b [u8],
        now: i64,
    ) -> Result<Verified<&'b [u8]>, Error> {
        let Self { keys, policy, .. } = self;
        let claims = match &self.scheme.0 {
            SchemeKind::Recipe(engine) => engine.verify(keys, request.into(), body, policy, now),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => {
                settings.verify(keys, request.into(), body, policy, now)
            }
        }?;
        Ok(Verified { payload: body, claims })
    }

    /// Runs the checks that need no body, so that an invalid request can be rejected before its
    /// body is read. Success does not authenticate the request: call [`verify`](Self::verify)
    /// afterwards.
    pub fn check_headers<'r, H: Headers + ?Sized + 'r>(
        &self,
        request: impl Into<Request<'r, H>>,
        now: i64,
    ) -> Result<(), Error> {
        match &self.scheme.0 {
            SchemeKind::Recipe(engine) => engine.check_headers(request.into(), &self.policy, now),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => {
                settings.authenticate(&self.keys, request.into(), &self.policy, now).map(drop)
            }
        }
    }

    /// Returns the delivery's id, which stays the same when the sender retries. It is authenticated
    /// only if [`Verified::covers_id`].
    pub fn id<'a>(&self, headers: &'a (impl Headers + ?Sized)) -> Option<&'a str> {
        let name = self.scheme.select_id_header(headers)?;
        str::from_utf8(headers::find_single_value(headers, name.as_str())?).ok()
    }

    /// The verifier's scheme.
    pub fn scheme(&self) -> &Scheme {
        &self.scheme
    }
}

/// A payload whose signature has been verified. Only this crate can construct one, so a function
/// that takes it cannot receive unverified data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified<T> {
    pub(crate) payload: T,
    pub(crate) claims: VerifiedClaims,
}

impl<T> Verified<T> {
    /// The payload.
    pub fn into_inner(self) -> T {
        self.payload
    }

    /// The signing time in Unix seconds, if the scheme signs one.
    pub fn timestamp(&self) -> Option<i64> {
        self.claims.timestamp
    }

    /// Whether the signature also covers the [delivery's id](Verifier::id).
    pub fn covers_id(&self) -> bool {
        self.claims.covers_id
    }
}

impl<T> Deref for Verified<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.payload
    }
}
