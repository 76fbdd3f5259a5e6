//! The transport's errors, and how much of a [`SendError`] an attempt may store.
//!
//! Anyone who registers an endpoint can read its attempts. Every conversion from an error that
//! describes the sender's network to a stored [`Failure`] is therefore in this file.

use std::io;
use std::net::SocketAddr;

use hooks_core::{Failure, FailureKind};
use hooks_tls::{describe_error, find_tls_error};
use rustls::CertificateError;

use crate::Blocked;
use crate::failure::{create_failure, create_failure_from_error};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why an [`HttpTransport`](crate::HttpTransport) could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// No root certificate is available, so no HTTPS receiver could be verified.
    #[error(
        "no root certificates were found; install the system's (the ca-certificates package), \
         point SSL_CERT_FILE at a bundle, or add one with `add_root_pem`"
    )]
    NoRoots,
    /// The argument of [`add_root_pem`](crate::Builder::add_root_pem) is invalid.
    #[error("an extra root is not a PEM certificate: {0}")]
    InvalidRoot(BoxError),
    /// The argument of [`proxy`](crate::Builder::proxy) is invalid.
    #[error("the proxy URL must look like http://[user:password@]host[:port]: {0}")]
    InvalidProxy(BoxError),
    /// The DNS resolver could not be set up.
    #[error("the DNS resolver could not be set up: {0}")]
    Resolver(BoxError),
    /// The argument of [`dns_probe_domain`](crate::Builder::dns_probe_domain) is invalid.
    #[error("the DNS probe domain must be a domain name such as corp.example: {0}")]
    InvalidProbeDomain(BoxError),
    /// The address guard could not read this machine's own addresses.
    #[error(
        "the address guard cannot list this machine's network interfaces: {0}; under systemd, add \
         AF_NETLINK to RestrictAddressFamilies"
    )]
    Interfaces(io::Error),
}

/// Why [`HttpTransport::try_send`](crate::HttpTransport::try_send) could not open a connection.
///
/// The message is for the operator: it may name private addresses, name servers and the proxy.
/// Convert the error into a [`Failure`] for a text that a tenant may read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The deadline passed during the lookup, connection, tunnel or TLS handshake.
    #[error("timed out while connecting")]
    Timeout,
    /// The URL's scheme is `http`, and [`https_only`](crate::Builder::https_only) is set.
    #[error("this sender delivers only over HTTPS; use a URL that starts with https://")]
    HttpsRequired,
    /// The address guard rejected the address in the URL.
    #[error("{0}")]
    AddressBlocked(Blocked),
    /// The address guard rejected every address that the host name resolves to.
    #[error("the host name resolves only to blocked addresses: {0}")]
    NameBlocked(Blocked),
    /// The host name does not exist, or has no address record.
    #[error("the host name has no address")]
    NameNotFound,
    /// The lookup of the host name failed while the resolver was available.
    #[error("the DNS lookup failed: {0}")]
    Lookup(BoxError),
    /// The lookup failed, and a probe did not confirm that the resolver was available.
    #[error("the DNS resolver is unavailable: {0}")]
    ResolverUnavailable(BoxError),
    /// This machine ran out of file descriptors, buffers or ports.
    #[error("this machine is out of file descriptors, buffers or ports: {0}")]
    ResourceExhausted(BoxError),
    /// No address of the host accepted a TCP connection.
    #[error("connecting to {address}: {error}")]
    Dial {
        /// The host and port, as the URL gives them.
        authority: String,
        /// The first address that failed.
        address: SocketAddr,
        /// The operating system's error for that address.
        error: io::Error,
    },
    /// The proxy could not be reached, or rejected the sender's credentials.
    #[error("the proxy is unavailable: {0}")]
    ProxyUnavailable(BoxError),
    /// The proxy did not open a tunnel to the host.
    #[error("the proxy did not open a tunnel: {0}")]
    Tunnel(BoxError),
    /// The TLS handshake failed.
    #[error("TLS handshake: {}", describe_handshake_error(.0))]
    Handshake(io::Error),
    /// A failure that reveals nothing about the sender's network, such as an invalid URL.
    #[error("{}", .0.detail)]
    Other(Failure),
}

impl SendError {
    /// Whether the fault is the sender's, so that the request does not count as an attempt.
    pub(crate) fn is_local(&self) -> bool {
        matches!(
            self,
            Self::ResolverUnavailable(_) | Self::ResourceExhausted(_) | Self::ProxyUnavailable(_)
        )
    }
}

impl From<Failure> for SendError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

/// Omits resolved addresses, name servers, the proxy, and whether a name exists.
impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Timeout => create_failure(FailureKind::Timeout, error.to_string()),
            SendError::HttpsRequired => create_failure(FailureKind::Blocked, error.to_string()),
            SendError::AddressBlocked(blocked) => blocked.into(),
            SendError::NameBlocked(_) | SendError::NameNotFound | SendError::Lookup(_) => {
                create_failure(
                    FailureKind::Dns,
                    "the host name does not resolve to a permitted address",
                )
            }
            SendError::ResolverUnavailable(_)
            | SendError::ResourceExhausted(_)
            | SendError::ProxyUnavailable(_) => {
                create_failure(FailureKind::Local, "not sent because of a fault at the sender")
            }
            SendError::Dial { authority, error, .. } => create_failure_from_error(
                FailureKind::Connect,
                &format!("connecting to {authority}"),
                &error,
            ),
            // A proxy's status code distinguishes a private name from one that does not exist.
            SendError::Tunnel(_) => {
                create_failure(FailureKind::Connect, "no connection to the host could be opened")
            }
            // The full description lists the names in the certificate, internal ones included.
            SendError::Handshake(error) if is_name_mismatch(&error) => {
                let description = describe_error(&CertificateError::NotValidForName.into());
                create_failure(FailureKind::Tls, format!("TLS handshake: {description}"))
            }
            SendError::Handshake(_) => create_failure(FailureKind::Tls, error.to_string()),
            SendError::Other(failure) => failure,
        }
    }
}

fn describe_handshake_error(error: &io::Error) -> String {
    match find_tls_error(error) {
        Some(error) => describe_error(error),
        None if error.kind() == io::ErrorKind::UnexpectedEof => {
            "the server closed the connection; check that the port serves TLS 1.2 or 1.3".to_owned()
        }
        None => error.to_string(),
    }
}

fn is_name_mismatch(error: &io::Error) -> bool {
    matches!(
        find_tls_error(error),
        Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))
    )
}
