//! The settings of an [`HttpTransport`].

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::Semaphore;

use crate::connector::Connector;
use crate::guard::{AddressGuard, RuleAction};
use crate::interfaces::LocalNetworks;
use crate::network::{Network, SystemNetwork};
use crate::pool::PoolLimits;
use crate::proxy::Proxy;
use crate::resolver::Resolver;
use crate::sender::RequestSender;
use crate::tls::TlsClient;
use crate::{BuildError, HttpTransport};

/// Reserved by RFC 2606, and resolved like any other public domain.
const DEFAULT_DNS_PROBE_DOMAIN: &str = "example.com";
/// Upper bound on idle connections and on extra sockets, however high the file limit is.
const MAX_FILE_SHARE: usize = 4096;

impl HttpTransport {
    /// Builds a transport that connects only to public addresses and trusts the system's roots.
    pub fn new() -> Result<Self, BuildError> {
        Self::builder().build()
    }

    /// Returns a builder with the defaults of [`new`](Self::new).
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// Configures an [`HttpTransport`].
///
/// ```
/// # use hooks_transport::HttpTransport;
/// let transport = HttpTransport::builder()
///     .allow_network("10.20.0.0/16".parse()?)
///     .proxy("http://egress.internal:4750")
///     .max_idle_connections(512)
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    guard: AddressGuard,
    root_pems: Vec<Vec<u8>>,
    proxy_url: Option<String>,
    name_servers: Vec<SocketAddr>,
    dns_probe_domain: String,
    pool_limits: PoolLimits,
    is_https_only: bool,
    is_http1_only: bool,
}

impl Builder {
    /// Allows requests to a non-public `network`, such as `127.0.0.0/8` in development. Anyone who
    /// can register an endpoint can then POST to any address in it.
    pub fn allow_network(mut self, network: IpNet) -> Self {
        self.guard.add_rule(network, RuleAction::Allow);
        self
    }

    /// Blocks requests to `network`, such as your own services on public addresses.
    ///
    /// Where this and [`allow_network`](Self::allow_network) both match an address, the longer
    /// prefix applies, and between equal prefixes the denial. The order of calls does not matter.
    ///
    /// ```
    /// use hooks_transport::{HttpTransport, Transport};
    ///
    /// let transport = HttpTransport::builder()
    ///     .allow_network("10.0.0.0/8".parse()?)
    ///     .deny_network("10.9.0.0/16".parse()?)
    ///     .build()?;
    ///
    /// assert!(transport.check(&"http://10.1.0.1/hook".parse()?).is_ok());
    /// assert!(transport.check(&"http://10.9.0.1/hook".parse()?).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn deny_network(mut self, network: IpNet) -> Self {
        self.guard.add_rule(network, RuleAction::Deny);
        self
    }

    /// Permits only `https` URLs. An `http` endpoint is then rejected when it is registered, and a
    /// request to an existing one fails without a connection. The default is false.
    ///
    /// ```
    /// use hooks_transport::{HttpTransport, Transport};
    ///
    /// let transport = HttpTransport::builder().https_only(true).build()?;
    ///
    /// assert!(transport.check_scheme(&"http://shop.example/hook".parse()?).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn https_only(mut self, enabled: bool) -> Self {
        self.is_https_only = enabled;
        self
    }

    /// Never offers HTTP/2, so that each request in flight has its own connection. The default is
    /// false: an `https` receiver selects the version.
    pub fn http1_only(mut self, enabled: bool) -> Self {
        self.is_http1_only = enabled;
        self
    }

    /// Trusts every certificate in `pem` as a root, in addition to the system's.
    pub fn add_root_pem(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.root_pems.push(pem.as_ref().to_vec());
        self
    }

    /// Tunnels every request, plain HTTP too, through the proxy at
    /// `http://[user:password@]host[:port]`. Proxy variables in the environment are never read.
    ///
    /// The proxy resolves host names, so the address guard can reject only literal addresses and
    /// `localhost`. **The proxy must reject names that resolve to private addresses.**
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy_url = Some(url.into());
        self
    }

    /// Adds the DNS server at `address`. If any is added, the system's servers are not used.
    pub fn add_name_server(mut self, address: SocketAddr) -> Self {
        self.name_servers.push(address);
        self
    }

    /// Sets the domain that is used to test the resolver. The default is `example.com`.
    ///
    /// When a lookup fails or is slow, the transport queries a random name under `domain`. If that
    /// fails too, the failure is attributed to the resolver and does not count as an attempt. If
    /// the resolver cannot reach public DNS, pass a domain that it serves.
    pub fn dns_probe_domain(mut self, domain: impl Into<String>) -> Self {
        self.dns_probe_domain = domain.into();
        self
    }

    /// Limits idle connections to `count` in total, closing the oldest first. The default is the
    /// lesser of 4,096 and a quarter of the process's file limit. Zero disables reuse.
    pub fn max_idle_connections(mut self, count: usize) -> Self {
        self.pool_limits.max_idle = count;
        self
    }

    /// Limits idle connections to `count` for each scheme, host, port and version of HTTP. The
    /// default is 2,048, since many endpoints may share a host.
    pub fn max_idle_connections_per_host(mut self, count: usize) -> Self {
        self.pool_limits.max_idle_per_host = count;
        self
    }

    /// Closes a connection that has been idle for `timeout`. The default is 30 seconds.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.pool_limits.idle_timeout = timeout;
        self
    }

    /// Starts no request on a connection that is older than `lifetime`, so that a busy endpoint
    /// follows a change of its DNS records. Requests in flight finish. The default is 60 seconds.
    pub fn max_connection_lifetime(mut self, lifetime: Duration) -> Self {
        self.pool_limits.max_lifetime = lifetime;
        self
    }

    /// Checks the settings and reads the system's roots, DNS configuration and interfaces.
    pub fn build(self) -> Result<HttpTransport, BuildError> {
        let resolver = Resolver::new(&self.name_servers, &self.dns_probe_domain)?;
        self.build_with_network(Box::new(SystemNetwork { resolver }))
    }

    pub(crate) fn build_with_network(
        self,
        network: Box<dyn Network>,
    ) -> Result<HttpTransport, BuildError> {
        let proxy = self.proxy_url.as_deref().map(Proxy::parse).transpose();
        let connector = Connector {
            local_networks: LocalNetworks::new(&*network).map_err(BuildError::Interfaces)?,
            network,
            guard: self.guard,
            proxy: proxy.map_err(BuildError::InvalidProxy)?,
            tls: TlsClient::new(&self.root_pems)?,
            extra_socket_permits: Semaphore::new(compute_file_share(16)),
        };
        let sender = RequestSender::new(connector, self.pool_limits, self.is_http1_only);
        Ok(HttpTransport { sender: Arc::new(sender), is_https_only: self.is_https_only })
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            guard: AddressGuard::default(),
            root_pems: Vec::new(),
            proxy_url: None,
            name_servers: Vec::new(),
            dns_probe_domain: DEFAULT_DNS_PROBE_DOMAIN.to_owned(),
            pool_limits: PoolLimits {
                max_idle: compute_file_share(4),
                max_idle_per_host: 2048,
                idle_timeout: Duration::from_secs(30),
                max_lifetime: Duration::from_secs(60),
            },
            is_https_only: false,
            is_http1_only: false,
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("guard", &self.guard)
            .field("proxied", &self.proxy_url.is_some())
            .field("name_servers", &self.name_servers)
            .field("dns_probe_domain", &self.dns_probe_domain)
            .field("pool_limits", &self.pool_limits)
            .field("https_only", &self.is_https_only)
            .field("http1_only", &self.is_http1_only)
            .finish_non_exhaustive()
    }
}

/// Returns the process's file limit divided by `divisor`, at most [`MAX_FILE_SHARE`].
fn compute_file_share(divisor: usize) -> usize {
    get_file_limit().map_or(MAX_FILE_SHARE, |file_limit| (file_limit / divisor).min(MAX_FILE_SHARE))
}

#[cfg(unix)]
fn get_file_limit() -> Option<usize> {
    rlimit::Resource::NOFILE.get_soft().ok()?.try_into().ok()
}

#[cfg(not(unix))]
fn get_file_limit() -> Option<usize> {
    None
}
