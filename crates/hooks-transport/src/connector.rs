//! Opens a stream to an origin: DNS lookup, address guard, TCP connection, tunnel and TLS
//! handshake.
//!
//! The guard runs between the lookup and the dial, and only the addresses that it permits are
//! dialled. DNS rebinding therefore cannot bypass it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::guard::AddressGuard;
use crate::interfaces::LocalNetworks;
use crate::network::{Network, classify_dial_error};
use crate::origin::{Host, Origin};
use crate::proxy::Proxy;
use crate::stream::{BoxedStream, HttpVersion};
use crate::tls::TlsClient;
use crate::{Blocked, EndpointTls, SendError};

/// Delay before the next address is dialled concurrently (RFC 8305, Happy Eyeballs).
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// How long to wait for an extra socket. After that, the next address replaces the pending dials.
const EXTRA_SOCKET_TIMEOUT: Duration = Duration::from_millis(1250);
/// Bounds the sockets that one request can hold, however many addresses DNS returns.
const MAX_ADDRESSES_PER_FAMILY: usize = 4;

pub(crate) struct Connector {
    pub(crate) network: Box<dyn Network>,
    pub(crate) guard: AddressGuard,
    pub(crate) local_networks: LocalNetworks,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) tls: TlsClient,
    /// Limits the sockets that all requests together dial on, beyond one each. Without this limit,
    /// names with many unresponsive addresses could exhaust the process's file descriptors.
    pub(crate) extra_socket_permits: Semaphore,
}

impl Connector {
    /// Returns the stream, and the version that the receiver selected, at most `max_version`.
    ///
    /// Each step applies `deadline` itself, because the step determines whether a timeout is local.
    pub(crate) async fn connect(
        &self,
        origin: &Origin,
        tls: Option<&EndpointTls>,
        max_version: HttpVersion,
        deadline: Instant,
    ) -> Result<(BoxedStream, HttpVersion), SendError> {
        let host = origin.parse_host()?;
        let stream = match &self.proxy {
            None => Box::new(self.dial_origin(&host, origin, deadline).await?),
            Some(proxy) => {
                self.filter_addresses(host.get_fixed_addresses())
                    .map_err(SendError::AddressBlocked)?;
                let stream =
                    self.dial_proxy(proxy, deadline).await.map_err(|error| match error {
                        SendError::ResourceExhausted(_) => error,
                        _ => SendError::ProxyUnavailable(error.into()),
                    })?;
                run_until(deadline, proxy.open_tunnel(stream, origin)).await?
            }
        };
        if origin.uses_tls {
            run_until(deadline, self.tls.handshake(host, stream, tls, max_version)).await
        } else {
            Ok((stream, HttpVersion::Http1))
        }
    }

    /// Keeps the addresses that the guard permits, and fails if it rejects them all.
    pub(crate) fn filter_addresses(&self, addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Blocked> {
        self.guard.filter_addresses(addresses, &self.local_networks.get_current(&*self.network))
    }

    async fn dial_origin(
        &self,
        host: &Host,
        origin: &Origin,
        deadline: Instant,
    ) -> Result<TcpStream, SendError> {
        let addresses = self.resolve_host(host, deadline).await?;
        let addresses = self.filter_addresses(addresses).map_err(|blocked| match host {
            Host::Name(_) => SendError::NameBlocked(blocked),
            Host::Address(_) | Host::Localhost(_) => SendError::AddressBlocked(blocked),
        })?;
        run_until(
            deadline,
            self.dial_addresses(addresses, origin.port(), &origin.format_host_and_port()),
        )
        .await
    }

    /// The operator chose the proxy, so the guard does not apply to it.
    async fn dial_proxy(&self, proxy: &Proxy, deadline: Instant) -> Result<TcpStream, SendError> {
        let addresses = self.resolve_host(&proxy.host, deadline).await?;
        run_until(deadline, self.dial_addresses(addresses, proxy.port, "the proxy")).await
    }

    async fn resolve_host(&self, host: &Host, deadline: Instant) -> Result<Vec<IpAddr>, SendError> {
        match host {
            Host::Name(name) => self.network.resolve(name, deadline).await,
            _ => Ok(host.get_fixed_addresses()),
        }
    }

    /// Returns the first connection to succeed. If none does, returns the first error, preferring a
    /// local one: an address that could not be tried may have been reachable.
    async fn dial_addresses(
        &self,
        addresses: Vec<IpAddr>,
        port: u16,
        authority: &str,
    ) -> Result<TcpStream, SendError> {
        let dial = |ip| async move {
            let address = SocketAddr::new(ip, port);
            let result = self.network.dial(address).await;
            result.map_err(|error| classify_dial_error(error, address, authority))
        };
        let mut remaining_addresses = interleave_families(addresses).into_iter();
        let mut pending_dials = FuturesUnordered::new();
        let mut errors = Vec::new();
        let mut permits = Vec::new();
        loop {
            pending_dials.extend(remaining_addresses.next().map(dial));
            tokio::select! {
                result = pending_dials.next() => match result {
                    Some(Ok(stream)) => return Ok(stream),
                    Some(Err(error)) => errors.push(error),
                    None => break,
                },
                permit = self.acquire_extra_socket(), if remaining_addresses.len() > 0 => match permit {
                    Some(permit) => permits.push(permit),
                    None => {
                        pending_dials.clear();
                        permits.clear();
                    }
                },
            }
        }
        let reported = errors.into_iter().min_by_key(|error| !error.is_local());
        Err(reported.unwrap_or(SendError::NameNotFound))
    }

    async fn acquire_extra_socket(&self) -> Option<SemaphorePermit<'_>> {
        tokio::time::sleep(CONNECTION_ATTEMPT_DELAY).await;
        tokio::time::timeout(EXTRA_SOCKET_TIMEOUT, self.extra_socket_permits.acquire())
            .await
            .ok()?
            .ok()
    }
}

async fn run_until<T>(
    deadline: Instant,
    step: impl Future<Output = Result<T, SendError>>,
) -> Result<T, SendError> {
    timeout_at(deadline, step).await.map_err(|_| SendError::Timeout)?
}

/// Interleaves IPv4 and IPv6, so that an unreachable family costs one [`CONNECTION_ATTEMPT_DELAY`].
fn interleave_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(IpAddr::is_ipv4);
    (0..MAX_ADDRESSES_PER_FAMILY).flat_map(|i| [v4.get(i), v6.get(i)]).flatten().copied().collect()
}
