//! The client certificate and the roots of one endpoint.

use std::time::Duration;

use hooks_core::{Endpoint, EndpointId, EndpointUrl, InvalidInput, Pem, Timestamp};
use hooks_tls::{OnInvalidRoot, TrustedRoots};
use rustls::sign::CertifiedKey;

const IDENTITY_FIELD: &str = "client identity";

/// The TLS settings of one endpoint. A connection or a TLS session that is made with them must not
/// be used for any other endpoint, nor after they have changed.
///
/// ```
/// let mut tls = hooks_transport::EndpointTls::new(hooks_core::EndpointId::default());
/// tls.trusted_roots = Some("not a certificate".into());
/// assert!(tls.check(hooks_core::Timestamp::from_micros(0)).is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointTls {
    /// The endpoint that has these settings.
    pub endpoint: EndpointId,
    /// The private key and certificate chain to present.
    pub client_identity: Option<Pem>,
    /// Certificates to trust in addition to the transport's roots.
    pub trusted_roots: Option<Pem>,
}

/// Identifies an [`EndpointTls`] without holding its private key.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct TlsKey {
    endpoint: EndpointId,
    digests: [Option<[u8; 32]>; 2],
}

impl EndpointTls {
    /// Creates settings for `endpoint` with no identity and no roots.
    pub fn new(endpoint: EndpointId) -> Self {
        Self { endpoint, client_identity: None, trusted_roots: None }
    }

    /// Returns the settings of `endpoint` for a request to `url`, if any apply. Its identity
    /// applies only to its own origin, and its roots to that and to the origin of its token URL.
    pub fn select(endpoint: &Endpoint, url: &EndpointUrl) -> Option<Self> {
        let config = &endpoint.config;
        if config.client_identity.is_none() && config.trusted_roots.is_none() {
            return None;
        }
        let mut tls = Self::new(endpoint.id);
        if url.has_same_origin(&config.url) {
            tls.client_identity.clone_from(&config.client_identity);
            tls.trusted_roots.clone_from(&config.trusted_roots);
        } else if url.is_https() && url.has_same_origin(&config.oauth.as_ref()?.token_url) {
            tls.trusted_roots = Some(config.trusted_roots.clone()?);
        } else {
            return None;
        }
        Some(tls)
    }

    /// Rejects an identity or roots that cannot be parsed, and an identity that has expired by
    /// `now`.
    pub fn check(&self, now: Timestamp) -> Result<(), InvalidInput> {
        self.parse_roots()?;
        if let Some(time) = self.parse_identity()?.as_ref().and_then(hooks_tls::read_expiry_time) {
            let expires_at = Timestamp::from_micros(0) + Duration::from_secs(time.as_secs());
            if expires_at < now {
                let problem = format!("its certificate expired at {expires_at}: renew it");
                return Err(InvalidInput::from_problem(IDENTITY_FIELD, problem));
            }
        }
        Ok(())
    }

    pub(crate) fn to_key(&self) -> TlsKey {
        let pems = [&self.client_identity, &self.trusted_roots];
        TlsKey { endpoint: self.endpoint, digests: pems.map(|pem| pem.as_ref().map(Pem::digest)) }
    }

    pub(crate) fn parse_identity(&self) -> Result<Option<CertifiedKey>, InvalidInput> {
        let Some(pem) = &self.client_identity else { return Ok(None) };
        if !pem.expose().contains("PRIVATE KEY-----") {
            let problem = "it has no private key in PEM form: join the key and the certificate";
            return Err(InvalidInput::from_problem(IDENTITY_FIELD, problem));
        }
        let to_error = |error| InvalidInput::from_problem(IDENTITY_FIELD, error);
        let pem = pem.expose().as_bytes();
        let identity = hooks_tls::parse_client_identity(pem, pem).map_err(to_error)?;
        hooks_tls::check_key_size(&*identity.key).map_err(to_error)?;
        Ok(Some(identity))
    }

    pub(crate) fn parse_roots(&self) -> Result<Option<TrustedRoots>, InvalidInput> {
        let Some(pem) = &self.trusted_roots else { return Ok(None) };
        let mut roots = TrustedRoots::default();
        hooks_tls::add_pem_roots(&mut roots, pem.expose().as_bytes(), OnInvalidRoot::Fail)
            .map_err(|error| InvalidInput::from_problem("trusted roots", error))?;
        Ok(Some(roots))
    }
}
