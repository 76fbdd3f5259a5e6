//! TLS failures in words. rustls displays most of its errors as `Debug` output.

use std::time::Duration;
use std::{io, iter};

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error, InvalidMessage, PeerIncompatible};

/// How many of a certificate's names a description lists.
const MAX_LISTED_NAMES: usize = 5;

const UNSUPPORTED_VERSION: &str = "the server supports no TLS version that the client permits; \
    enable TLS 1.2 or 1.3 on the server";

const NO_COMMON_ALGORITHM: &str = "the server has no cipher suite, group or key type in common \
    with the client, or it requires a client certificate; enable TLS 1.3 on the server, or TLS 1.2 \
    with ECDHE and AES-GCM or ChaCha20, and use an RSA, ECDSA or Ed25519 certificate (CBC suites, \
    DHE and RSA key exchange are not supported)";

const UNSUPPORTED_SIGNATURE: &str = "a certificate in the server's chain has an unsupported \
    signature or key; reissue it with SHA-256, SHA-384 or SHA-512 and an RSA, ECDSA or Ed25519 key";

const NO_COMMON_PROTOCOL: &str = "the server supports none of the client's application protocols \
    (ALPN); check that the port belongs to the intended service";

/// Describes `error` for a user: the cause, and then the remedy.
///
/// The description of [`CertificateError::NotValidForNameContext`] lists the names in the
/// certificate. No other contains text that the server chose.
///
/// ```
/// let error = rustls::CertificateError::UnknownIssuer.into();
/// assert!(hooks_tls::describe_error(&error).contains("not issued by a trusted root"));
/// ```
pub fn describe_error(error: &Error) -> String {
    let description = match error {
        Error::InvalidCertificate(error) => return describe_certificate_error(error),
        Error::AlertReceived(alert) => return describe_alert(*alert),
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "the server's response is not TLS; check the port, and whether the server uses TLS",
        Error::InvalidMessage(
            InvalidMessage::CertificatePayloadTooLarge | InvalidMessage::HandshakePayloadTooLarge,
        ) => {
            "the server's certificate chain exceeds 64 KiB; remove the certificates it does not need"
        }
        Error::PeerIncompatible(
            PeerIncompatible::ServerDoesNotSupportTls12Or13
            | PeerIncompatible::ServerTlsVersionIsDisabledByOurConfig,
        ) => UNSUPPORTED_VERSION,
        Error::PeerIncompatible(_) => NO_COMMON_ALGORITHM,
        Error::NoApplicationProtocol => NO_COMMON_PROTOCOL,
        Error::NoCertificatesPresented => "the server sent no certificate; configure one",
        Error::DecryptError => {
            "a TLS record could not be decrypted; check for a proxy or firewall that alters traffic"
        }
        Error::InappropriateMessage { .. }
        | Error::InappropriateHandshakeMessage { .. }
        | Error::InvalidMessage(_)
        | Error::PeerMisbehaved(_)
        | Error::PeerSentOversizedRecord => {
            "the server violated the TLS protocol; update its TLS library, and check for a proxy \
             or firewall that alters traffic"
        }
        Error::FailedToGetCurrentTime => "the client's clock is before 1970; set it",
        Error::FailedToGetRandomBytes => {
            "the client's random number generator failed; permit the getrandom system call"
        }
        Error::General(message) => return format!("the client's TLS library failed: {message}"),
        _ => "the client's TLS library failed; check its certificate, key and TLS settings",
    };
    description.to_owned()
}

/// Returns the TLS error that is `error` or one of its causes, also inside an [`io::Error`].
pub fn find_tls_error<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
    // `io::Error::source` skips the error that it wraps.
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
    .find_map(|error| error.downcast_ref())
}

fn describe_certificate_error(error: &CertificateError) -> String {
    let description = match error {
        CertificateError::ExpiredContext { time, not_after } => {
            return format!(
                "a certificate in the server's chain expired at {}, and the client's clock shows \
                 {}; renew the certificate",
                format_time(*not_after),
                format_time(*time),
            );
        }
        CertificateError::NotValidYetContext { time, not_before } => {
            return format!(
                "a certificate in the server's chain is not valid until {}, and the client's clock \
                 shows {}; check the clocks of the client and the issuer",
                format_time(*not_before),
                format_time(*time),
            );
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            return format!(
                "the server's certificate is not valid for the host name \"{}\" (it names {}); \
                 connect with one of its names, or reissue it with the host in subjectAltName",
                expected.to_str(),
                list_names(presented),
            );
        }
        CertificateError::NotValidForName => {
            "the server's certificate is not valid for the host name; connect with one of its \
             names, or reissue it with the host in subjectAltName"
        }
        CertificateError::Expired | CertificateError::NotValidYet => {
            "a certificate in the server's chain is outside its validity period; renew it"
        }
        CertificateError::UnknownIssuer => {
            "the server's certificate is not issued by a trusted root; make the server send its \
             intermediate certificates, or add its private CA or self-signed certificate to the \
             trusted roots, also after regenerating it"
        }
        CertificateError::BadSignature => {
            "a signature in the server's chain or handshake is invalid; if its CA was \
             regenerated, trust the new one, and check that RSA keys have 2048 to 8192 bits"
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "a certificate in the server's chain is not for a TLS server; reissue it with \
             serverAuth in extendedKeyUsage and digitalSignature in keyUsage"
        }
        CertificateError::UnhandledCriticalExtension => {
            "a certificate in the server's chain has an unknown critical extension; reissue it \
             without that extension"
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            UNSUPPORTED_SIGNATURE
        }
        CertificateError::Revoked => "the server's certificate is revoked; replace it",
        CertificateError::Other(other) => describe_path_error(other.0.downcast_ref()),
        _ => describe_path_error(None),
    };
    description.to_owned()
}

/// Describes the errors of webpki for which rustls has no variant.
fn describe_path_error(error: Option<&webpki::Error>) -> &'static str {
    match error {
        Some(webpki::Error::EndEntityUsedAsCa | webpki::Error::UnsupportedCertVersion) => {
            "an issuer in the server's chain is not a CA; reissue it as version 3, with CA:TRUE in \
             basicConstraints and keyCertSign in keyUsage"
        }
        Some(webpki::Error::NameConstraintViolation) => {
            "the server's certificate has a name that its issuer's nameConstraints forbid; reissue \
             it with permitted names only"
        }
        Some(webpki::Error::PathLenConstraintViolated) => {
            "the server's chain has more intermediate certificates than an issuer's pathlen \
             permits; issue the certificate from a CA nearer to the root"
        }
        Some(
            webpki::Error::MaximumPathDepthExceeded
            | webpki::Error::MaximumPathBuildCallsExceeded
            | webpki::Error::MaximumSignatureChecksExceeded
            | webpki::Error::MaximumNameConstraintComparisonsExceeded,
        ) => "the server's chain is too long to verify; use at most 6 intermediate certificates",
        Some(
            webpki::Error::UnsupportedSignatureAlgorithmContext(_)
            | webpki::Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_),
        ) => UNSUPPORTED_SIGNATURE,
        _ => "a certificate in the server's chain is malformed; reissue it",
    }
}

fn describe_alert(alert: AlertDescription) -> String {
    let description = match alert {
        AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity => {
            NO_COMMON_ALGORITHM
        }
        AlertDescription::ProtocolVersion => UNSUPPORTED_VERSION,
        AlertDescription::NoApplicationProtocol => NO_COMMON_PROTOCOL,
        AlertDescription::CertificateRequired => {
            "the server requires a client certificate; configure one, or make it optional on the \
             server"
        }
        AlertDescription::UnknownCA => {
            "the server does not trust the issuer of the client certificate; add that CA to the \
             server, or send the intermediate certificates"
        }
        AlertDescription::CertificateExpired => {
            "the server rejected the client certificate as expired; renew it"
        }
        AlertDescription::AccessDenied
        | AlertDescription::BadCertificate
        | AlertDescription::CertificateRevoked
        | AlertDescription::CertificateUnknown
        | AlertDescription::UnsupportedCertificate => {
            "the server rejected the client certificate, or its absence; configure one that the \
             server accepts"
        }
        AlertDescription::UnrecognisedName => {
            "the server has no certificate for this host name (SNI); check the name, or configure \
             it on the server"
        }
        AlertDescription::InternalError => {
            "the server reported an internal TLS error; check its log, and that it has a \
             certificate for this host name"
        }
        other => {
            return format!(
                "the server ended the connection with TLS alert {}; its log has the cause",
                u8::from(other)
            );
        }
    };
    description.to_owned()
}

fn format_time(time: UnixTime) -> String {
    match der::DateTime::from_unix_duration(Duration::from_secs(time.as_secs())) {
        Ok(time) => time.to_string(),
        Err(_) => "a time after the year 9999".to_owned(),
    }
}

/// Lists the DNS names and addresses in `presented`, which webpki formats as `DnsName("a.example")`
/// and `IpAddress(10.0.0.1)`.
fn list_names(presented: &[String]) -> String {
    let names = presented.iter().filter_map(|name| {
        let name = name.strip_prefix("DnsName(").or_else(|| name.strip_prefix("IpAddress("))?;
        Some(name.strip_suffix(')')?.trim_matches('"'))
    });
    let names: Vec<_> = names.collect();
    let listed = names.iter().take(MAX_LISTED_NAMES).map(|name| format!("{name:.253}"));
    let listed: Vec<_> = listed.map(|name| format!("\"{}\"", name.escape_default())).collect();
    match names.len() {
        0 => "no host".to_owned(),
        1..=MAX_LISTED_NAMES => listed.join(", "),
        count => format!("{} and {} more", listed.join(", "), count - MAX_LISTED_NAMES),
    }
}
