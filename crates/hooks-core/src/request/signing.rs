//! Prepares the signers of an endpoint from its scheme and secrets.

use std::sync::OnceLock;

use hooks_verify::rfc9421::Rfc9421;
use hooks_verify::{Scheme, SetupError, Signer};

use crate::{
    Endpoint, HeaderNames, InvalidInput, MessageSignature, Signing, StandardVersion, Timestamp,
};

impl MessageSignature {
    fn create_scheme(&self, key_count: usize) -> Result<Scheme, SetupError> {
        let mut settings = Rfc9421::default();
        if let Some(label) = &self.label {
            settings = settings.label(label)?;
        }
        if let Some(components) = &self.components {
            settings = settings.components(components)?;
        }
        if let Some(id) = &self.key_id {
            settings = settings.key_ids(std::iter::repeat_n(id, key_count))?;
        }
        let scheme = Scheme::from(if self.untagged { settings.untagged() } else { settings });
        match &self.id_header {
            Some(name) => scheme.id_header(name),
            None => Ok(scheme),
        }
    }
}

impl Endpoint {
    /// Returns the public key that receivers verify with, or `None` if the scheme is symmetric.
    pub fn public_key(&self) -> Option<String> {
        let signer = self.create_signer(&HeaderNames::default(), &[self.secret()]).ok()??;
        signer.public_keys().next()
    }

    /// Creates a signer with the current secret, and each retired one that signs up to `until`.
    fn create_signer_until(
        &self,
        names: &HeaderNames,
        until: Timestamp,
    ) -> Result<Option<Signer>, SetupError> {
        let unexpired = self.retired_secrets.iter().filter(|retired| retired.until >= until);
        let mut keys = vec![self.secret()];
        keys.extend(unexpired.map(|retired| retired.secret.expose()));
        self.create_signer(names, &keys)
    }

    fn create_signer(
        &self,
        names: &HeaderNames,
        keys: &[&str],
    ) -> Result<Option<Signer>, SetupError> {
        let scheme = match &self.config.signing {
            Signing::Native => Scheme::native()
                .signature_header(names.signature.as_str())?
                .id_header(names.delivery.as_str())?,
            Signing::Standard(StandardVersion::V1 | StandardVersion::V1a) => Scheme::standard(),
            Signing::Standard(StandardVersion::V2a) => {
                Scheme::standard().endpoint_id(&self.id.to_string())?
            }
            Signing::Rfc9421(settings) => settings.create_scheme(keys.len())?,
            Signing::DangerousUnsigned => return Ok(None),
        };
        Signer::from_stored_secrets(scheme, keys).map(Some)
    }
}

/// The signers of an endpoint, prepared once for each lease.
#[derive(Debug)]
pub(crate) struct Signers {
    current: Option<Signer>,
    /// Boxed, because few endpoints have retired secrets.
    rotation: Option<Box<Rotation>>,
}

impl Signers {
    pub(crate) fn new(endpoint: &Endpoint, names: &HeaderNames) -> Result<Self, InvalidInput> {
        let current =
            endpoint.create_signer(names, &[endpoint.secret()]).map_err(map_setup_error)?;
        let is_private =
            current.as_ref().is_some_and(|signer| signer.public_keys().next().is_some());
        match (endpoint.config.signing.is_asymmetric(), is_private) {
            (true, false) => {
                return Err(InvalidInput::Secret("this scheme takes a `whsk_` key".into()));
            }
            (false, true) => {
                return Err(InvalidInput::Secret("this scheme takes a `whsec_` secret".into()));
            }
            _ => {}
        }
        let rotation = Rotation::new(endpoint, names).map_err(map_setup_error)?;
        Ok(Self { current, rotation })
    }

    /// Returns the signer to use at `now`, or `None` for an unsigned endpoint.
    pub(crate) fn get_signer(&self, now: Timestamp) -> Option<&Signer> {
        let rotating = self.rotation.as_ref().and_then(|rotation| rotation.get_signer(now));
        rotating.or(self.current.as_ref())
    }
}

fn map_setup_error(error: SetupError) -> InvalidInput {
    match error {
        SetupError::Secret { problem, .. } => InvalidInput::Secret(format!("it {problem}")),
        other => InvalidInput::Signing(other.to_string()),
    }
}

/// The signers of an endpoint that has retired secrets.
#[derive(Debug)]
struct Rotation {
    endpoint: Endpoint,
    names: HeaderNames,
    /// Each retired secret's expiry, earliest first, and the signer that applies until then.
    /// Signers are prepared on first use: together they would hold a quadratic number of keys.
    stages: Vec<(Timestamp, OnceLock<Option<Signer>>)>,
}

impl Rotation {
    /// Returns `None` if `endpoint` has no retired secret.
    fn new(endpoint: &Endpoint, names: &HeaderNames) -> Result<Option<Box<Self>>, SetupError> {
        let expiries = endpoint.retired_secrets.iter().map(|retired| retired.until);
        let mut stages: Vec<_> = expiries.map(|until| (until, OnceLock::new())).collect();
        stages.sort_by_key(|(until, _)| *until);
        let Some((until, signer)) = stages.first_mut() else { return Ok(None) };
        // The first stage has every secret, so if it can be prepared, so can the others.
        *signer = OnceLock::from(endpoint.create_signer_until(names, *until)?);
        Ok(Some(Box::new(Self { endpoint: endpoint.clone(), names: names.clone(), stages })))
    }

    /// Returns `None` once every retired secret has expired.
    fn get_signer(&self, now: Timestamp) -> Option<&Signer> {
        let (until, signer) = self.stages.iter().find(|(until, _)| now < *until)?;
        signer.get_or_init(|| self.endpoint.create_signer_until(&self.names, *until).ok()?).as_ref()
    }
}
