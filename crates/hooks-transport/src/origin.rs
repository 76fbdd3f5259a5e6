//! The origin and host of a request's URL.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hooks_core::{Failure, FailureKind};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};

use crate::failure::{create_failure, create_failure_from_error};

/// The scheme, host and port of a URL. Requests with equal origins share connections.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) uses_tls: bool,
    authority: Authority,
}

/// A URL's host. Every notation of an address (`127.1`, `2130706433`, `0x7f.1`) is normalized.
#[derive(Clone, Debug)]
pub(crate) enum Host {
    Address(IpAddr),
    /// `localhost` or a subdomain of it, which is loopback regardless of DNS.
    Localhost(String),
    Name(String),
}

impl Origin {
    pub(crate) fn from_uri(uri: &Uri) -> Result<Self, Failure> {
        let uses_tls = uri.scheme() == Some(&Scheme::HTTPS);
        match uri.authority() {
            Some(authority) if has_invalid_port(authority) => Err(create_failure(
                FailureKind::Connect,
                "the URL's port must be a number up to 65535",
            )),
            Some(authority) if uses_tls || uri.scheme() == Some(&Scheme::HTTP) => {
                Ok(Self { uses_tls, authority: authority.clone() })
            }
            _ => Err(create_failure(
                FailureKind::Connect,
                "the URL must start with http:// or https://",
            )),
        }
    }

    pub(crate) fn parse_host(&self) -> Result<Host, Failure> {
        Host::parse(self.authority.host()).map_err(|error| {
            create_failure_from_error(FailureKind::Dns, "parsing the URL's host", &error)
        })
    }

    pub(crate) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or_else(|| self.default_port())
    }

    fn default_port(&self) -> u16 {
        if self.uses_tls { 443 } else { 80 }
    }

    pub(crate) fn format_host_and_port(&self) -> String {
        format!("{}:{}", self.authority.host(), self.port())
    }

    pub(crate) fn build_host_header(&self) -> Result<HeaderValue, Failure> {
        let value = if self.port() == self.default_port() {
            self.authority.host().try_into()
        } else {
            self.format_host_and_port().try_into()
        };
        value.map_err(|error| {
            create_failure_from_error(FailureKind::Dns, "parsing the URL's host", &error)
        })
    }
}

/// Compares the text exactly. `Authority` ignores case, so it hashes one byte at a time, which
/// would be the most expensive part of taking a pooled connection.
impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.uses_tls == other.uses_tls && self.authority.as_str() == other.authority.as_str()
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.authority.as_str().hash(state);
    }
}

impl Host {
    pub(crate) fn parse(text: &str) -> Result<Self, url::ParseError> {
        Ok(match url::Host::parse(text)? {
            url::Host::Ipv4(address) => Self::Address(address.into()),
            url::Host::Ipv6(address) => Self::Address(address.into()),
            url::Host::Domain(name) if is_localhost(&name) => Self::Localhost(name),
            url::Host::Domain(name) => Self::Name(name),
        })
    }

    /// Returns the addresses that are known without a lookup: none for [`Host::Name`].
    pub(crate) fn get_fixed_addresses(&self) -> Vec<IpAddr> {
        match self {
            Self::Address(address) => vec![*address],
            Self::Localhost(_) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Self::Name(_) => Vec::new(),
        }
    }
}

/// `Uri` accepts any text as a port, and reports an invalid one as absent.
fn has_invalid_port(authority: &Authority) -> bool {
    authority.port().is_none() && !authority.as_str().ends_with(authority.host())
}

fn is_localhost(name: &str) -> bool {
    name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
}
