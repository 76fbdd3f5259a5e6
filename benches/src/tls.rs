//! The certificate of an HTTPS receiver, which is its own root.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use rcgen::{CertifiedKey, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed(["127.0.0.1".into()]).expect("an address is a valid name")
});

#[allow(deprecated, reason = "the same as the transport's")]
fn get_crypto_provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

pub(crate) fn root_pem() -> String {
    IDENTITY.cert.pem()
}

pub(crate) fn create_acceptor(is_http2: bool) -> Result<TlsAcceptor> {
    let key = PrivateKeyDer::Pkcs8(IDENTITY.signing_key.serialize_der().into());
    let mut config = ServerConfig::builder_with_provider(get_crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![IDENTITY.cert.der().clone()], key)?;
    if is_http2 {
        config.alpn_protocols = vec![b"h2".to_vec()];
    }
    Ok(Arc::new(config).into())
}

pub(crate) fn create_client_config() -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(IDENTITY.cert.der().clone())?;
    Ok(ClientConfig::builder_with_provider(get_crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}
