//! The certificates that a client trusts.

use std::error::Error;
use std::{fmt, ptr};

use rustls::pki_types::{CertificateDer, TrustAnchor};

use crate::pem::read_sections;

/// Trusted certificates. Each may issue the server's certificate, or be that certificate.
#[derive(Clone, Default)]
pub struct TrustedRoots {
    certificates: Vec<CertificateDer<'static>>,
    /// The subject, key and name constraints of the certificate at the same index.
    anchors: Vec<TrustAnchor<'static>>,
}

/// What [`add_pem_roots`] does with a PEM section that is not a valid root certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnInvalidRoot {
    /// Return its error.
    Fail,
    /// Ignore it, and read the remaining sections.
    Skip,
}

impl TrustedRoots {
    /// Whether no certificate is trusted.
    pub fn is_empty(&self) -> bool {
        self.certificates.is_empty()
    }

    pub(crate) fn anchors(&self) -> &[TrustAnchor<'static>] {
        &self.anchors
    }

    pub(crate) fn contains(&self, certificate: &[u8]) -> bool {
        self.certificates.iter().any(|root| root.as_ref() == certificate)
    }

    /// Returns the certificate of an element of [`Self::anchors`]. It compares addresses, because
    /// a renewed root has the same subject and key as the expired one.
    pub(crate) fn find_certificate(&self, anchor: &TrustAnchor<'_>) -> Option<&[u8]> {
        let index = self.anchors.iter().position(|candidate| ptr::eq(candidate, anchor))?;
        Some(&self.certificates[index])
    }

    /// Adds `certificate` if it is well-formed, and returns whether it is.
    fn try_add(&mut self, certificate: CertificateDer<'static>) -> bool {
        let Ok(anchor) = webpki::anchor_from_trusted_cert(&certificate) else { return false };
        self.anchors.push(anchor.to_owned());
        self.certificates.push(certificate);
        true
    }
}

impl fmt::Debug for TrustedRoots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrustedRoots").field("count", &self.certificates.len()).finish()
    }
}

/// Loads the system's root certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR` if set.
///
/// Unreadable certificates are skipped, so the result may be empty.
pub fn load_system_roots() -> TrustedRoots {
    let mut roots = TrustedRoots::default();
    for certificate in rustls_native_certs::load_native_certs().certs {
        roots.try_add(certificate);
    }
    roots
}

/// Adds the certificates in `pem` to `roots`. Fails if `pem` contains no valid certificate.
pub fn add_pem_roots(
    roots: &mut TrustedRoots,
    pem: &[u8],
    on_invalid: OnInvalidRoot,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let initial_count = roots.certificates.len();
    for (number, section) in (1..).zip(read_sections(pem)) {
        let is_added = section.is_ok_and(|certificate| roots.try_add(certificate));
        if !is_added && on_invalid == OnInvalidRoot::Fail {
            return Err(format!("its certificate number {number} is truncated or corrupt").into());
        }
    }
    if roots.certificates.len() == initial_count {
        return Err("it has no certificate in PEM form (`-----BEGIN CERTIFICATE-----`)".into());
    }
    Ok(())
}
