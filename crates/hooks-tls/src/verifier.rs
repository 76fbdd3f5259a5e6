//! Verification of the server's certificate and of its handshake signature.

use std::sync::Arc;

use der::Encode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{
    CertificateError, DigitallySignedStruct, OtherError, PeerMisbehaved, SignatureScheme,
};
use webpki::{EndEntityCert, Error, KeyUsage, RawPublicKeyEntity, VerifiedPath};

use crate::certificate::Certificate;
use crate::checks::{
    WRONG_PURPOSE, check_issuers, check_purpose, check_trusted, to_encoding_error,
};
use crate::leaf::{ConvertedLeaf, NameCheck};
use crate::roots::TrustedRoots;

/// Verifies a server's certificate by the rules of OpenSSL, as curl and psql apply them.
///
/// The certificate must be one of the trusted roots, or chain to one. It may be version 1, have
/// `CA:TRUE`, or name the host only in its common name. Revocation is not checked.
#[derive(Clone, Debug)]
pub struct ServerVerifier {
    /// `None` accepts any certificate.
    roots: Option<Arc<TrustedRoots>>,
    extra_roots: Option<TrustedRoots>,
    name_check: NameCheck,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    /// Creates a verifier that trusts `roots`.
    pub fn new(roots: TrustedRoots, name_check: NameCheck) -> Self {
        Self {
            roots: Some(Arc::new(roots)),
            name_check,
            ..Self::dangerous_accept_any_certificate()
        }
    }

    /// Creates a verifier that only checks that the server has the key of its certificate. The
    /// connection is then encrypted, but the server is not authenticated.
    pub fn dangerous_accept_any_certificate() -> Self {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        Self { roots: None, extra_roots: None, name_check: NameCheck::DangerousSkip, algorithms }
    }

    /// Returns a verifier that also trusts `roots`. It shares the roots of [`new`](Self::new).
    #[must_use]
    pub fn with_extra_roots(&self, roots: TrustedRoots) -> Self {
        Self { extra_roots: Some(roots), ..self.clone() }
    }

    fn verify_certificate(
        &self,
        certificate: &[u8],
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        time: UnixTime,
    ) -> Result<(), Error> {
        let Some(roots) = &self.roots else { return Ok(()) };
        let verify = |roots: &TrustedRoots| {
            self.verify_with_roots(roots, certificate, intermediates, host, time)
        };
        match self.extra_roots.as_ref().map(verify) {
            Some(Ok(())) => Ok(()),
            None | Some(Err(Error::UnknownIssuer)) => verify(roots),
            Some(Err(error)) => verify(roots).map_err(|_| error),
        }
    }

    fn verify_with_roots(
        &self,
        roots: &TrustedRoots,
        certificate: &[u8],
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        time: UnixTime,
    ) -> Result<(), Error> {
        let original = Certificate::parse(certificate).map_err(to_encoding_error)?;
        let converted =
            ConvertedLeaf::new(&original, host, self.name_check).map_err(to_encoding_error)?;
        let leaf = EndEntityCert::try_from(&converted.der)?;

        if roots.contains(certificate) {
            check_trusted(&original, time)?;
        } else {
            let algorithms: Vec<_> =
                self.algorithms.all.iter().map(|&it| converted.wrap_algorithm(it)).collect();
            let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
                algorithms.iter().map(|algorithm| algorithm as _).collect();
            leaf.verify_for_usage(
                &algorithms,
                roots.anchors(),
                intermediates,
                time,
                KeyUsage::server_auth(),
                None,
                Some(&|path: &VerifiedPath<'_>| check_issuers(&original, path, roots, time)),
            )
            .map_err(|error| self.correct_path_error(error, &original))?;
        }
        check_purpose(&original)?;
        if self.name_check != NameCheck::DangerousSkip {
            leaf.verify_is_valid_for_subject_name(host)
                .map_err(|error| add_common_names(error, &original))?;
        }
        Ok(())
    }

    /// webpki selects an issuer by its subject alone, and then reports that its key does not match.
    /// A subject such as `CN=localhost` is not unique, so the actual issuer may just be unknown.
    fn correct_path_error(&self, error: Error, leaf: &Certificate<'_>) -> Error {
        let is_supported_key =
            |id: &[u8]| self.algorithms.all.iter().any(|it| it.public_key_alg_id().as_ref() == id);
        match error {
            Error::UnsupportedSignatureAlgorithmForPublicKeyContext(context)
                if is_supported_key(&context.public_key_algorithm_id) =>
            {
                Error::UnknownIssuer
            }
            Error::InvalidSignatureForPublicKey if leaf.is_self_issued() => Error::UnknownIssuer,
            other => other,
        }
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        time: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verify_certificate(certificate, intermediates, host, time).map_err(to_tls_error)?;
        Ok(ServerCertVerified::assertion())
    }

    /// rustls's function for TLS 1.2 takes only a version 3 certificate, not a bare key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key_info = read_public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key_info).map_err(to_tls_error)?;
        let mapping = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let (_, algorithms) =
            mapping.ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        // A TLS 1.2 scheme does not name the curve, so it has one algorithm for each.
        let is_valid = algorithms
            .iter()
            .any(|&algorithm| key.verify_signature(algorithm, message, signed.signature()).is_ok());
        if !is_valid {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key_info = read_public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key_info, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Lists the common names of `leaf` in a name mismatch that has no other name. That is the case if
/// the host is an address, and the certificate has no `subjectAltName`.
fn add_common_names(mut error: Error, leaf: &Certificate<'_>) -> Error {
    if let Error::CertNotValidForName(names) = &mut error
        && names.presented.is_empty()
    {
        let format_name = |name| format!("DnsName(\"{}\")", String::from_utf8_lossy(name));
        names.presented.extend(leaf.read_common_names().into_iter().flatten().map(format_name));
    }
    error
}

fn read_public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    let key_info = Certificate::parse(certificate).and_then(|it| it.public_key_info.to_der());
    Ok(key_info.map_err(|_| CertificateError::BadEncoding)?.into())
}

/// Converts `error` to the variant that selects the alert for the server, if rustls has one.
fn to_tls_error(error: Error) -> rustls::Error {
    rustls::Error::InvalidCertificate(match error {
        Error::BadDer | Error::BadDerTime | Error::TrailingData(_) => CertificateError::BadEncoding,
        Error::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }
        }
        Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        Error::CertNotValidForName(names) => CertificateError::NotValidForNameContext {
            expected: names.expected,
            presented: names.presented,
        },
        Error::InvalidCertValidity => CertificateError::Expired,
        Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        Error::RequiredEkuNotFoundContext(_) | WRONG_PURPOSE => CertificateError::InvalidPurpose,
        Error::UnknownIssuer => CertificateError::UnknownIssuer,
        Error::UnsupportedCriticalExtension => CertificateError::UnhandledCriticalExtension,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    })
}
