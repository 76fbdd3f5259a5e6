//! A client's certificate and its private keys.

use std::sync::Arc;

use der::Encode;
use rustls::SignatureScheme;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, Signer, SigningKey};

use crate::certificate::Certificate;
use crate::pem::read_sections;

/// Exceeds the public key info of RSA with 4096 bits, which has 550 bytes.
const MAX_PUBLIC_KEY_BYTES: usize = 560;

/// Why a client certificate and key cannot be used. No variant contains a part of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// The certificate chain is empty or corrupt.
    #[error(
        "the client certificate is not a valid certificate in PEM form \
         (`-----BEGIN CERTIFICATE-----`)"
    )]
    InvalidCertificate,
    /// The key needs a passphrase.
    #[error("the private key is encrypted: decrypt it with `openssl pkey -in FILE -out NEW_FILE`")]
    EncryptedKey,
    /// The key is corrupt, or of an unsupported type.
    #[error(
        "the private key must be RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or \
         Ed25519, in PEM or DER form"
    )]
    InvalidKey,
    /// The key is not that of the first certificate.
    #[error("the private key does not belong to the first certificate of the client's chain")]
    KeyMismatch,
    /// The key is RSA of over 4096 bits.
    #[error("the private key has over 4096 bits, which makes signing too slow: use a smaller one")]
    OversizedKey,
    /// The key of an [`Rs256Key`] is corrupt, or is not RSA.
    #[error("the private key must be RSA of 2048 to 4096 bits, in PEM or DER form")]
    InvalidRsaKey,
}

/// Parses a PEM certificate chain, the client's own certificate first, and its PEM or DER key.
///
/// Unlike rustls's own loader, it accepts the version 1 certificate of a plain `openssl x509 -req`.
/// Both arguments may be the same file.
pub fn parse_client_identity(chain_pem: &[u8], key: &[u8]) -> Result<CertifiedKey, IdentityError> {
    let chain: Result<Vec<CertificateDer<'_>>, _> = read_sections(chain_pem).collect();
    let chain = chain.map_err(|_| IdentityError::InvalidCertificate)?;
    let certified_key_info = chain
        .first()
        .and_then(|leaf| Certificate::parse(leaf).ok()?.public_key_info.to_der().ok())
        .ok_or(IdentityError::InvalidCertificate)?;

    let signing_key = load_signing_key(key)?;
    if signing_key.public_key().is_some_and(|key_info| *key_info != certified_key_info) {
        return Err(IdentityError::KeyMismatch);
    }
    Ok(CertifiedKey::new(chain, signing_key))
}

/// Returns the time at which the first certificate of `identity` expires.
pub fn read_expiry_time(identity: &CertifiedKey) -> Option<UnixTime> {
    let [_, not_after] = Certificate::parse(identity.cert.first()?).ok()?.read_validity().ok()?;
    Some(UnixTime::since_unix_epoch(not_after))
}

/// Rejects a `key` whose signatures take too much CPU time for an untrusted party to choose it.
pub fn check_key_size(key: &dyn SigningKey) -> Result<(), IdentityError> {
    if key.public_key().is_some_and(|key_info| key_info.len() > MAX_PUBLIC_KEY_BYTES) {
        return Err(IdentityError::OversizedKey);
    }
    Ok(())
}

/// A private key that signs with RSASSA-PKCS1-v1_5 and SHA-256, which JWTs call RS256.
#[derive(Debug)]
pub struct Rs256Key(Box<dyn Signer>);

impl Rs256Key {
    /// Parses an RSA `key` of 2048 to 4096 bits, in PEM or DER form.
    pub fn parse(key: &[u8]) -> Result<Self, IdentityError> {
        let key = load_signing_key(key).map_err(|error| match error {
            IdentityError::InvalidKey => IdentityError::InvalidRsaKey,
            other => other,
        })?;
        check_key_size(&*key)?;
        let signer = key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]);
        signer.map(Self).ok_or(IdentityError::InvalidRsaKey)
    }

    /// Returns the signature of `message`.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, IdentityError> {
        self.0.sign(message).map_err(|_| IdentityError::InvalidRsaKey)
    }
}

fn load_signing_key(key: &[u8]) -> Result<Arc<dyn SigningKey>, IdentityError> {
    any_supported_type(&parse_private_key(key)?).map_err(|_| IdentityError::InvalidKey)
}

fn parse_private_key(key: &[u8]) -> Result<PrivateKeyDer<'_>, IdentityError> {
    // The markers of PKCS #8, and of OpenSSL's traditional format.
    let has_marker = |marker: &[u8]| key.windows(marker.len()).any(|window| window == marker);
    if has_marker(b"BEGIN ENCRYPTED PRIVATE KEY") || has_marker(b"Proc-Type: 4,ENCRYPTED") {
        return Err(IdentityError::EncryptedKey);
    }
    match read_sections(key).next() {
        Some(section) => section.map_err(|_| IdentityError::InvalidKey),
        None => PrivateKeyDer::try_from(key).map_err(|_| IdentityError::InvalidKey),
    }
}
