//! Lookups, sockets and interfaces, behind a trait so that the guard is tested without dialling.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

use async_trait::async_trait;
use if_addrs::IfAddr;
use ipnet::IpNet;
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::SendError;
use crate::failure::is_resource_exhaustion;
use crate::resolver::Resolver;

#[async_trait]
pub(crate) trait Network: Send + Sync {
    /// Returns by `deadline`, with no address if `name` does not exist.
    async fn resolve(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, SendError>;
    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream>;
    /// Returns each address of this machine, with its prefix length.
    fn list_interface_addresses(&self) -> io::Result<Vec<IpNet>>;
}

pub(crate) struct SystemNetwork {
    pub(crate) resolver: Resolver,
}

#[async_trait]
impl Network for SystemNetwork {
    async fn resolve(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, SendError> {
        self.resolver.resolve(name, deadline).await
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    fn list_interface_addresses(&self) -> io::Result<Vec<IpNet>> {
        let addresses = if_addrs::get_if_addrs()?.into_iter().map(|interface| {
            let prefix_length = match &interface.addr {
                IfAddr::V4(address) => address.prefixlen,
                IfAddr::V6(address) => address.prefixlen,
            };
            IpNet::new(interface.ip(), prefix_length).unwrap_or(interface.ip().into())
        });
        Ok(addresses.collect())
    }
}

/// Distinguishes resource exhaustion on this machine from a failure of `address`. `authority` is
/// the host and port for the error message.
pub(crate) fn classify_dial_error(
    error: io::Error,
    address: SocketAddr,
    authority: &str,
) -> SendError {
    if is_resource_exhaustion(&error) || is_out_of_ports(&error, address) {
        SendError::ResourceExhausted(error.into())
    } else {
        SendError::Dial { authority: authority.to_owned(), address, error }
    }
}

/// A machine without IPv6 reports the same error as one without free ports. Missing IPv6 is
/// permanent, so classifying it as a local failure would retry an IPv6-only receiver forever.
fn is_out_of_ports(error: &io::Error, address: SocketAddr) -> bool {
    matches!(error.kind(), io::ErrorKind::AddrNotAvailable | io::ErrorKind::AddrInUse)
        && (address.is_ipv4() || has_ipv6_route(address))
}

/// Connecting a UDP socket picks a route and a source address, and sends nothing.
fn has_ipv6_route(address: SocketAddr) -> bool {
    UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).and_then(|socket| socket.connect(address)).is_ok()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use hooks_core::{Failure, FailureKind};

    use super::*;

    fn create_network() -> SystemNetwork {
        SystemNetwork { resolver: Resolver::new(&[], "probe.test").unwrap() }
    }

    #[test]
    fn the_interface_list_includes_loopback() {
        let addresses = create_network().list_interface_addresses().unwrap();

        assert!(addresses.iter().any(|address| address.addr().is_loopback()), "{addresses:?}");
    }

    #[tokio::test]
    async fn sockets_have_nodelay_set() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let network = create_network();

        let stream = network.dial(listener.local_addr().unwrap()).await.unwrap();

        assert!(stream.nodelay().unwrap());
    }

    #[cfg(unix)]
    #[test]
    fn only_resource_exhaustion_is_a_local_failure() {
        let address = (Ipv4Addr::LOCALHOST, 80).into();
        let classify_code = |code| {
            let error = io::Error::from_raw_os_error(code);
            Failure::from(classify_dial_error(error, address, "localhost:80")).kind
        };

        for code in [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM, libc::EADDRNOTAVAIL] {
            assert_eq!(classify_code(code), FailureKind::Local, "{code}");
        }
        for code in [libc::ECONNREFUSED, libc::ENETUNREACH, libc::EAFNOSUPPORT, libc::ETIMEDOUT] {
            assert_eq!(classify_code(code), FailureKind::Connect, "{code}");
        }
    }
}
