//! The TLS handshake with a receiver.

use std::sync::Arc;

use hooks_core::{FailureKind, InvalidInput};
use hooks_tls::{NameCheck, OnInvalidRoot, ServerVerifier, create_config_builder};
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DEFAULT_VERSIONS};
use tokio_rustls::TlsConnector;

use crate::failure::create_failure;
use crate::origin::Host;
use crate::stream::{BoxedStream, HttpVersion};
use crate::{BuildError, EndpointTls, SendError};

const ALPN_HTTP1: &[u8] = b"http/1.1";
const ALPN_HTTP2: &[u8] = b"h2";
const INVALID_SERVER_NAME: &str = "the URL's host is not a valid TLS server name; use one whose labels \
    have only letters, digits, `_` and `-`, and do not start or end with `-`";

/// The two connectors differ only in the protocols that they offer, and share a session cache.
pub(crate) struct TlsClient {
    http1_only: TlsConnector,
    with_http2: TlsConnector,
    verifier: ServerVerifier,
}

impl TlsClient {
    /// Trusts the system's roots and every certificate in `root_pems`.
    pub(crate) fn new(root_pems: &[Vec<u8>]) -> Result<Self, BuildError> {
        let mut roots = hooks_tls::load_system_roots();
        for pem in root_pems {
            hooks_tls::add_pem_roots(&mut roots, pem, OnInvalidRoot::Fail)
                .map_err(BuildError::InvalidRoot)?;
        }
        if roots.is_empty() {
            return Err(BuildError::NoRoots);
        }
        let verifier = ServerVerifier::new(roots, NameCheck::Https);
        let config =
            create_config_builder(DEFAULT_VERSIONS, verifier.clone()).with_no_client_auth();
        let http1_only = create_connector(config.clone(), HttpVersion::Http1);
        Ok(Self { http1_only, with_http2: create_connector(config, HttpVersion::Http2), verifier })
    }

    /// Builds the configuration of one connection. It resumes no session, because a resumed session
    /// keeps the identity and the verification of the handshake that began it.
    fn build_endpoint_config(&self, tls: &EndpointTls) -> Result<ClientConfig, InvalidInput> {
        let verifier = match tls.parse_roots()? {
            Some(roots) => self.verifier.with_extra_roots(roots),
            None => self.verifier.clone(),
        };
        let builder = create_config_builder(DEFAULT_VERSIONS, verifier);
        let mut config = match tls.parse_identity()? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    /// Returns the stream, and the version that the receiver selected, at most `max_version`.
    pub(crate) async fn handshake(
        &self,
        host: Host,
        stream: BoxedStream,
        tls: Option<&EndpointTls>,
        max_version: HttpVersion,
    ) -> Result<(BoxedStream, HttpVersion), SendError> {
        let name = match host {
            Host::Address(address) => ServerName::from(address),
            Host::Localhost(name) | Host::Name(name) => ServerName::try_from(name)
                .map_err(|_| create_failure(FailureKind::Tls, INVALID_SERVER_NAME))?,
        };
        let connector = match (tls, max_version) {
            (None, HttpVersion::Http1) => self.http1_only.clone(),
            (None, HttpVersion::Http2) => self.with_http2.clone(),
            (Some(tls), _) => {
                let config = self.build_endpoint_config(tls).map_err(|error| {
                    create_failure(FailureKind::Authentication, error.to_string())
                })?;
                create_connector(config, max_version)
            }
        };
        let stream = connector.connect(name, stream).await.map_err(SendError::Handshake)?;
        let version = match stream.get_ref().1.alpn_protocol() {
            Some(ALPN_HTTP2) => HttpVersion::Http2,
            _ => HttpVersion::Http1,
        };
        Ok((Box::new(stream), version))
    }
}

fn create_connector(mut config: ClientConfig, max_version: HttpVersion) -> TlsConnector {
    config.alpn_protocols = match max_version {
        HttpVersion::Http1 => vec![ALPN_HTTP1.to_vec()],
        HttpVersion::Http2 => vec![ALPN_HTTP2.to_vec(), ALPN_HTTP1.to_vec()],
    };
    Arc::new(config).into()
}
