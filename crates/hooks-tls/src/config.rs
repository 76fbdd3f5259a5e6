//! The client configuration.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, ConfigBuilder, SupportedProtocolVersion};

use crate::leaf::NameCheck;
use crate::p521::Secp521r1;
use crate::roots::TrustedRoots;
use crate::verifier::ServerVerifier;

/// Starts a client configuration for `versions`, leaving the client certificate to the caller.
///
/// The provider is always aws-lc-rs, whichever default the host program installs.
///
/// # Panics
///
/// If `versions` is empty.
pub fn create_config_builder(
    versions: &[&'static SupportedProtocolVersion],
    verifier: ServerVerifier,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    ClientConfig::builder_with_provider(Arc::new(create_provider()))
        .with_protocol_versions(versions)
        .expect("`versions` is not empty, and aws-lc-rs supports every version")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
}

/// Builds a TLS 1.2 and 1.3 configuration that verifies an HTTPS server against `roots`.
pub fn build_client_config(roots: TrustedRoots) -> ClientConfig {
    let verifier = ServerVerifier::new(roots, NameCheck::Https);
    create_config_builder(rustls::DEFAULT_VERSIONS, verifier).with_no_client_auth()
}

fn create_provider() -> CryptoProvider {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.kx_groups.push(&Secp521r1);
    provider
}
