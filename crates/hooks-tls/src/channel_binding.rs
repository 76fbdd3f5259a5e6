//! The `tls-server-end-point` channel binding (RFC 5929, 4.1).

use aws_lc_rs::digest::{Algorithm, SHA224, SHA256, SHA384, SHA512, digest};

use crate::certificate::Certificate;

/// Each hash function, with its own identifier and those of RSA and ECDSA signatures that use it.
/// SHA-256 also replaces MD5 and SHA-1.
static HASHES: [(&Algorithm, &[&str]); 5] = [
    (&SHA256, &["1.2.840.113549.1.1.4", "1.2.840.113549.1.1.5", "1.2.840.10045.4.1"]),
    (&SHA224, &["2.16.840.1.101.3.4.2.4", "1.2.840.113549.1.1.14", "1.2.840.10045.4.3.1"]),
    (&SHA256, &["2.16.840.1.101.3.4.2.1", "1.2.840.113549.1.1.11", "1.2.840.10045.4.3.2"]),
    (&SHA384, &["2.16.840.1.101.3.4.2.2", "1.2.840.113549.1.1.12", "1.2.840.10045.4.3.3"]),
    (&SHA512, &["2.16.840.1.101.3.4.2.3", "1.2.840.113549.1.1.13", "1.2.840.10045.4.3.4"]),
];

/// Hashes the server's DER `certificate`, to bind an authentication to the TLS connection.
///
/// Returns `None` if the certificate's signature names no hash function, as with Ed25519.
pub fn hash_certificate(certificate: &[u8]) -> Option<Vec<u8>> {
    let id = Certificate::parse(certificate).ok()?.read_signature_hash_id().ok()?.to_string();
    let (algorithm, _) = HASHES.iter().find(|(_, ids)| ids.contains(&id.as_str()))?;
    Some(digest(algorithm, certificate).as_ref().to_vec())
}
