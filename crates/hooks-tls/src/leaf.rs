//! Converts the server's own certificate to the form that webpki accepts.
//!
//! OpenSSL accepts three kinds of server certificate that webpki does not, and its own commands
//! generate all three by default: version 1, `CA:TRUE`, and a host name only in the common name.
//! Instead of a second path validator for them, webpki is given an equivalent certificate: version
//! 3, without `CA:TRUE`, and with the common name in `subjectAltName`. It then applies all its
//! checks, including an issuer's name constraints. The issuer's signature is verified over the
//! original bytes, from which every other field is copied.

use std::net::IpAddr;

use der::Encode;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm,
};

use crate::certificate::{
    AltName, BASIC_CONSTRAINTS, Certificate, Extension, NETSCAPE_CERT_TYPE, SUBJECT_ALT_NAME,
};

/// How the host is compared with the names in the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameCheck {
    /// As curl does: with `subjectAltName`, or with the last common name if that extension has no
    /// DNS name and no address.
    Https,
    /// As libpq does: with `subjectAltName`, or with the first common name if that extension has no
    /// entry of the host's kind. An address also matches a DNS entry with the same text.
    Postgres,
    /// Not at all, so any certificate from a trusted issuer is accepted for any host.
    DangerousSkip,
}

/// The server's certificate, converted for webpki.
pub(crate) struct ConvertedLeaf {
    pub(crate) der: CertificateDer<'static>,
    converted_signed_part: Vec<u8>,
    original_signed_part: Vec<u8>,
}

/// A signature algorithm that verifies the signature of a [`ConvertedLeaf`] over its original bytes.
#[derive(Debug)]
pub(crate) struct LeafAwareAlgorithm<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    converted_signed_part: &'a [u8],
    original_signed_part: &'a [u8],
}

impl ConvertedLeaf {
    pub(crate) fn new(
        original: &Certificate<'_>,
        host: &ServerName<'_>,
        name_check: NameCheck,
    ) -> der::Result<Self> {
        let alt_names;
        let mut converted = original.clone();
        // Without this extension the converted certificate can never be an issuer.
        if original.read_basic_constraints()?.is_some() {
            converted.remove_extension(BASIC_CONSTRAINTS);
        }
        // `check_purpose` has checked it, and webpki rejects it if it is marked critical.
        converted.remove_extension(NETSCAPE_CERT_TYPE);
        if let Some(name) = find_implied_name(original, host, name_check)? {
            alt_names = original.encode_alt_names_with(name)?;
            converted.remove_extension(SUBJECT_ALT_NAME);
            let id = const { &SUBJECT_ALT_NAME }.as_bytes();
            converted.extensions.push(Extension { id, is_critical: false, value: &alt_names });
        }
        let converted_signed_part = converted.encode_signed_part()?;
        Ok(Self {
            der: original.encode_with(&converted_signed_part)?.into(),
            converted_signed_part,
            original_signed_part: original.signed_part.to_der()?,
        })
    }

    pub(crate) fn wrap_algorithm<'a>(
        &'a self,
        algorithm: &'a dyn SignatureVerificationAlgorithm,
    ) -> LeafAwareAlgorithm<'a> {
        LeafAwareAlgorithm {
            algorithm,
            converted_signed_part: &self.converted_signed_part,
            original_signed_part: &self.original_signed_part,
        }
    }
}

impl SignatureVerificationAlgorithm for LeafAwareAlgorithm<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let is_leaf = message == self.converted_signed_part;
        let message = if is_leaf { self.original_signed_part } else { message };
        self.algorithm.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

/// Returns the name that `name_check` compares with `host` in addition to the entries of
/// `subjectAltName`.
fn find_implied_name<'a>(
    certificate: &Certificate<'a>,
    host: &ServerName<'_>,
    name_check: NameCheck,
) -> der::Result<Option<AltName<'a>>> {
    let host_address = match host {
        ServerName::IpAddress(address) => Some(IpAddr::from(*address)),
        _ => None,
    };
    let alt_names = certificate.read_alt_names()?;
    let has_host_kind =
        |name: &AltName<'_>| matches!(name, AltName::Address(_)) == host_address.is_some();
    let common_name = match name_check {
        NameCheck::Https if alt_names.is_empty() => certificate.read_common_names()?.pop(),
        NameCheck::Postgres if !alt_names.iter().any(has_host_kind) => {
            certificate.read_common_names()?.first().copied()
        }
        _ => None,
    };
    let Some(address) = host_address else { return Ok(common_name.map(AltName::Dns)) };

    let address_text = address.to_string();
    let is_address_text = |name: &[u8]| name.eq_ignore_ascii_case(address_text.as_bytes());
    let has_dns_entry = name_check == NameCheck::Postgres
        && alt_names.iter().any(|name| matches!(name, AltName::Dns(text) if is_address_text(text)));
    let is_named = has_dns_entry || common_name.is_some_and(is_address_text);
    Ok(is_named.then_some(AltName::Address(address)))
}
