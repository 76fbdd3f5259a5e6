//! The checks of OpenSSL that webpki omits. It reads only the name, key and name constraints of a
//! root, and ignores `keyUsage` everywhere.

use der::asn1::ObjectIdentifier;
use rustls::pki_types::UnixTime;
use webpki::{Error, VerifiedPath};

use crate::certificate::{
    BASIC_CONSTRAINTS, Certificate, EXTENDED_KEY_USAGE, KEY_USAGE, NETSCAPE_CERT_TYPE,
    SUBJECT_ALT_NAME,
};
use crate::roots::TrustedRoots;

/// The bits of `keyUsage` of which a server needs one: `digitalSignature`, `keyEncipherment` and
/// `keyAgreement`.
const SERVER_KEY_USAGES: &[usize] = &[0, 2, 4];
const KEY_CERT_SIGN: usize = 5;
const NETSCAPE_SSL_SERVER: usize = 1;

/// The extensions that a root may mark critical.
const KNOWN_EXTENSIONS: &[ObjectIdentifier] = &[
    BASIC_CONSTRAINTS,
    EXTENDED_KEY_USAGE,
    KEY_USAGE,
    NETSCAPE_CERT_TYPE,
    SUBJECT_ALT_NAME,
    ObjectIdentifier::new_unwrap("2.5.29.30"), // nameConstraints
    ObjectIdentifier::new_unwrap("2.5.29.31"), // cRLDistributionPoints
    ObjectIdentifier::new_unwrap("2.5.29.32"), // certificatePolicies
    ObjectIdentifier::new_unwrap("2.5.29.33"), // policyMappings
    ObjectIdentifier::new_unwrap("2.5.29.36"), // policyConstraints
    ObjectIdentifier::new_unwrap("2.5.29.54"), // inhibitAnyPolicy
];

/// webpki's nearest error to "this certificate is not for a TLS server".
pub(crate) const WRONG_PURPOSE: Error = Error::EmptyEkuExtension;

pub(crate) fn to_encoding_error(_: der::Error) -> Error {
    Error::BadDer
}

/// Checks that the key of `leaf` may be used by a TLS server.
pub(crate) fn check_purpose(leaf: &Certificate<'_>) -> Result<(), Error> {
    let permits_any = |id, indexes| leaf.permits_any(id, indexes).map_err(to_encoding_error);
    if !permits_any(KEY_USAGE, SERVER_KEY_USAGES)?
        || !permits_any(NETSCAPE_CERT_TYPE, &[NETSCAPE_SSL_SERVER])?
    {
        return Err(WRONG_PURPOSE);
    }
    Ok(())
}

/// Checks a trusted certificate's validity period, purpose and critical extensions.
pub(crate) fn check_trusted(certificate: &Certificate<'_>, time: UnixTime) -> Result<(), Error> {
    let validity = certificate.read_validity().map_err(to_encoding_error)?;
    let [not_before, not_after] = validity.map(UnixTime::since_unix_epoch);
    if time < not_before {
        return Err(Error::CertNotValidYet { time, not_before });
    }
    if time > not_after {
        return Err(Error::CertExpired { time, not_after });
    }
    if !certificate.permits_server_auth().map_err(to_encoding_error)? {
        return Err(WRONG_PURPOSE);
    }
    let is_known = |id: &[u8]| KNOWN_EXTENSIONS.iter().any(|known| known.as_bytes() == id);
    if certificate.extensions.iter().any(|it| it.is_critical && !is_known(it.id)) {
        return Err(Error::UnsupportedCriticalExtension);
    }
    Ok(())
}

/// Checks that the root and each intermediate of `path` may issue the certificates below them.
pub(crate) fn check_issuers(
    leaf: &Certificate<'_>,
    path: &VerifiedPath<'_>,
    roots: &TrustedRoots,
    time: UnixTime,
) -> Result<(), Error> {
    // A self-issued certificate does not count towards a path length (RFC 5280, 4.2.1.9).
    let mut intermediate_count = 0;
    for intermediate in path.intermediate_certificates() {
        let der = intermediate.der();
        let intermediate = Certificate::parse(&der).map_err(to_encoding_error)?;
        check_signs_certificates(&intermediate)?;
        intermediate_count += u32::from(!intermediate.is_self_issued());
    }

    let root = roots.find_certificate(path.anchor()).ok_or(Error::UnknownIssuer)?;
    let root = Certificate::parse(root).map_err(to_encoding_error)?;
    // A self-signed certificate is trusted only as it was given, not as its owner reissued it.
    if leaf.is_self_issued() && leaf.public_key_info == root.public_key_info {
        return Err(Error::UnknownIssuer);
    }
    check_trusted(&root, time)?;
    check_signs_certificates(&root)?;
    match root.read_basic_constraints().map_err(to_encoding_error)? {
        Some(constraints) if !constraints.is_ca => Err(Error::EndEntityUsedAsCa),
        Some(constraints) => match constraints.max_intermediate_count {
            Some(max_count) if intermediate_count > max_count => {
                Err(Error::PathLenConstraintViolated)
            }
            _ => Ok(()),
        },
        None if root.is_version_1 && root.is_self_issued() => Ok(()),
        // `check_signs_certificates` has found `keyCertSign` in it.
        None if matches!(root.find_extension(KEY_USAGE), Ok(Some(_))) => Ok(()),
        None => Err(Error::EndEntityUsedAsCa),
    }
}

fn check_signs_certificates(issuer: &Certificate<'_>) -> Result<(), Error> {
    if !issuer.permits_any(KEY_USAGE, &[KEY_CERT_SIGN]).map_err(to_encoding_error)? {
        return Err(Error::EndEntityUsedAsCa);
    }
    Ok(())
}
