//! Diagnoses a failed verification by retrying it with each common mistake undone.

mod cause;
mod url;

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

pub use self::cause::{BodyChange, Cause, SecretReading};
use crate::key::KeyPurpose;
use crate::policy::VerifyPolicy;
use crate::scheme::SchemeKind;
use crate::url::UrlParts;
use crate::{Error, Field, Headers, Request, Scheme, Verifier, headers};

/// For a scheme's name, the header of an older signature that its provider also sends.
const LEGACY_HEADERS: [(&str, &str); 3] = [
    ("github", "x-hub-signature"),
    ("hubspot", "x-hubspot-signature"),
    ("square", "x-square-signature"),
];

/// Why a request failed verification. For the developer only: in a response it would help an
/// attacker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The error that [`Verifier::verify`] returns.
    pub error: Error,
    /// The likely causes.
    pub causes: Vec<Cause>,
}

/// The error, then each cause on a line of its own.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.error)?;
        self.causes.iter().try_for_each(|cause| write!(f, "\n  {cause}"))
    }
}

impl Verifier {
    /// Diagnoses why [`verify`](Self::verify) rejects `request`, or returns `None` if it is valid.
    /// This hashes `body` a dozen times or more, so use it for debugging, not on every failure.
    ///
    /// ```
    /// use hooks_verify::{Cause, Scheme, Verifier};
    ///
    /// let verifier = Verifier::new(Scheme::stripe(), ["whsec_example"])?;
    /// let headers = [("X-Hub-Signature-256", "sha256=00ff")];
    /// let explanation = verifier.explain(&headers, b"{}", 1_700_000_000).unwrap();
    /// assert_eq!(explanation.causes, [Cause::OtherScheme("github")]);
    /// # Ok::<(), hooks_verify::SetupError>(())
    /// ```
    pub fn explain<'r, H: Headers + ?Sized + 'r>(
        &self,
        request: impl Into<Request<'r, H>>,
        body: &[u8],
        now: i64,
    ) -> Option<Explanation> {
        let request = request.into();
        let error = self.verify(request, body, now).err()?;
        Some(self.diagnose(error, request, Some(body), now))
    }

    /// `body` is `None` for a request that was rejected before its body was read.
    pub(crate) fn diagnose<H: Headers + ?Sized>(
        &self,
        error: Error,
        request: Request<'_, H>,
        body: Option<&[u8]>,
        now: i64,
    ) -> Explanation {
        // Disables the timestamp check, so that it does not hide other errors.
        let failed =
            FailedRequest { verifier: self.clone().tolerance(Duration::MAX), request, body, now };
        let clock_cause = diagnose_clock(error, &self.policy, now);
        Explanation { error, causes: clock_cause.into_iter().chain(failed.find_cause()).collect() }
    }
}

fn diagnose_clock(error: Error, policy: &VerifyPolicy, now: i64) -> Option<Cause> {
    let Error::Stale { age_secs } = error else { return None };
    let timestamp = now.saturating_sub(age_secs);
    if policy.check_timestamp(timestamp / 1000, now).is_ok() {
        return Some(Cause::Milliseconds);
    }
    Some(Cause::ClockSkew {
        age_secs,
        tolerance_secs: policy.select_tolerance_secs(timestamp, now),
    })
}

/// A rejected request, and a verifier to retry it with.
struct FailedRequest<'a, H: ?Sized> {
    verifier: Verifier,
    request: Request<'a, H>,
    body: Option<&'a [u8]>,
    now: i64,
}

impl<H: Headers + ?Sized> FailedRequest<'_, H> {
    fn find_cause(&self) -> Option<Cause> {
        let Err(error) = self.try_verify(&self.verifier, self.request) else {
            // Without the body, only the headers were checked.
            return if self.body.is_some() { Some(Cause::OtherwiseValid) } else { None };
        };
        self.detect_other_scheme().or_else(|| match error {
            Error::Missing(Field::Url) => Some(Cause::NoUrl),
            Error::Missing(field) => self
                .detect_legacy_signature()
                .or_else(|| self.find_header_name(field).map(Cause::MissingHeader)),
            Error::Malformed(Field::Timestamp) => Some(Cause::TimestampFormat),
            Error::DigestMismatch => self.detect_body_change(),
            Error::Mismatch => self
                .detect_other_version()
                .or_else(|| self.detect_secret_reading())
                .or_else(|| self.detect_body_change())
                .or_else(|| self.detect_other_url())
                .or(Some(Cause::Unknown)),
            _ => None,
        })
    }

    fn try_verify(&self, verifier: &Verifier, request: Request<'_, H>) -> Result<(), Error> {
        match self.body {
            Some(body) => verifier.verify(request, body, self.now).map(drop),
            None => verifier.check_headers(request, self.now),
        }
    }

    fn detect_other_scheme(&self) -> Option<Cause> {
        let is_used = |scheme: &Scheme| match &scheme.0 {
            SchemeKind::Recipe(engine) => !engine.list_prefixes(self.request.headers).is_empty(),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(_) => {
                let name = crate::rfc9421::SIGNATURE_INPUT.as_str();
                headers::contains(self.request.headers, name)
            }
        };
        let configured = &self.verifier.scheme;
        let other =
            Scheme::all().filter(|other| other.name() != configured.name()).find(is_used)?;
        if is_used(configured) { None } else { Some(Cause::OtherScheme(other.name())) }
    }

    fn detect_legacy_signature(&self) -> Option<Cause> {
        let recipe = self.verifier.scheme.recipe()?;
        let (_, sent) = LEGACY_HEADERS.into_iter().find(|(name, _)| *name == recipe.name)?;
        let checked = recipe.signature_header;
        let is_present = |name| headers::contains(self.request.headers, name);
        if !is_present(sent) || is_present(checked) {
            return None;
        }
        Some(Cause::LegacySignature { sent, checked })
    }

    fn find_header_name(&self, field: Field) -> Option<String> {
        let names = self.verifier.scheme.engine()?.select_names(self.request.headers);
        let name = match field {
            Field::Signature => &names.signature,
            Field::Timestamp => names.timestamp.as_ref()?,
            Field::Id => names.id.as_ref()?,
            _ => return None,
        };
        Some(name.as_str().into())
    }

    fn detect_other_version(&self) -> Option<Cause> {
        let engine = self.verifier.scheme.engine()?;
        let sent = engine.list_prefixes(self.request.headers);
        let versions = self.verifier.keys.iter().filter_map(|key| engine.find_version(key));
        let checked: Vec<_> = versions.map(|version| version.prefix).collect();
        if checked.iter().any(|prefix| sent.contains(prefix)) {
            return None;
        }
        Some(Cause::OtherVersion { sent: sent.first()?, checked: checked.first()? })
    }

    fn detect_secret_reading(&self) -> Option<Cause> {
        let Verifier { scheme, secrets, .. } = &self.verifier;
        let reading = SecretReading::ALL.into_iter().find(|reading| {
            let materials = secrets.0.iter().filter_map(|text| reading.apply(text));
            let keys = materials
                .flat_map(|material| {
                    scheme.prepare_materials([Ok(material)].into_iter(), KeyPurpose::Verify)
                })
                .flatten()
                .collect();
            self.try_verify(&Verifier { keys, ..self.verifier.clone() }, self.request).is_ok()
        });
        reading.map(Cause::Secret)
    }

    fn detect_body_change(&self) -> Option<Cause> {
        let body = self.body?;
        let is_valid = |body: &Vec<u8>| self.verifier.verify(self.request, body, self.now).is_ok();
        let change =
            BodyChange::ALL.into_iter().find(|change| change.undo(body).iter().any(is_valid));
        change.map(Cause::Body)
    }

    fn detect_other_url(&self) -> Option<Cause> {
        if !self.verifier.scheme.can_sign_url() {
            return None;
        }
        let resolved = self.verifier.policy.resolve_url(self.request.url)?;
        let mut verifier = self.verifier.clone();
        verifier.policy.public_url = None;
        let signed = url::list_candidates(resolved, self.request)
            .into_iter()
            .find(|url| self.try_verify(&verifier, Request { url, ..self.request }).is_ok())?;
        // Omits the query, which may contain a token and is the same in every candidate.
        Some(Cause::Url(UrlParts { query: "", ..UrlParts::split(&signed) }.to_segments().concat()))
    }
}
