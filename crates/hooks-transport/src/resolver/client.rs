//! Queries the name servers of one configuration.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::lookup_ip::LookupIp;
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::Name;
use tokio::time::sleep;

use super::config::DnsConfig;
use super::udp::UdpSocketPool;

/// Caps cached TTLs, so that a receiver that changes its records is reached soon.
const MAX_POSITIVE_TTL: Duration = Duration::from_secs(300);
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(5);
/// Some name servers never respond to an AAAA query. After this long, the A records alone are used.
const IPV6_TIMEOUT: Duration = Duration::from_secs(1);
/// Delay before the next name server is queried concurrently.
const NEXT_SERVER_DELAY: Duration = Duration::from_millis(500);

/// A caching client of one name server.
type ServerClient = hickory_resolver::Resolver<UdpSocketPool>;

/// hickory would query two servers at once, so that a public server's NXDOMAIN could hide a name
/// that only the first server knows. Each server therefore has its own client.
pub(super) struct DnsClient {
    config: DnsConfig,
    servers: Vec<ServerClient>,
}

impl DnsClient {
    pub(super) fn new(config: DnsConfig) -> Result<Self, NetError> {
        let sockets = UdpSocketPool::default();
        let build_client = |&address| build_server_client(address, &config, sockets.clone());
        let servers = config.name_servers.iter().map(build_client).collect::<Result<_, _>>()?;
        Ok(Self { config, servers })
    }

    /// Returns the addresses of the first candidate name of `host` that has any.
    ///
    /// If none has, an error for one candidate outweighs NXDOMAIN for the others: a cluster's
    /// resolver responds NXDOMAIN for its search domains even while it cannot reach its upstream.
    pub(super) async fn look_up_host(&self, host: &str) -> Result<Vec<IpAddr>, NetError> {
        let mut first_error = None;
        for name in self.config.list_candidates(host) {
            match self.query_in_order(|server| look_up_addresses(server, &name)).await {
                Ok(Some(addresses)) => return Ok(addresses.iter().collect()),
                Ok(None) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(Vec::new()), Err)
    }

    /// Succeeds if a server responds with records for `name`, or that there are none.
    pub(super) async fn probe_name(&self, name: &Name) -> Result<(), NetError> {
        self.query_in_order(|server| server.ipv4_lookup(name.clone())).await.map(drop)
    }

    /// Returns the first response, or `None` if it says that there are no records. The next server
    /// is queried when one fails or is slow.
    async fn query_in_order<'a, T, F>(
        &'a self,
        query: impl Fn(&'a ServerClient) -> F,
    ) -> Result<Option<T>, NetError>
    where
        F: Future<Output = Result<T, NetError>>,
    {
        let mut remaining_servers = self.servers.iter();
        let mut pending_queries = FuturesUnordered::new();
        let mut first_error = None;
        loop {
            pending_queries.extend(remaining_servers.next().map(&query));
            tokio::select! {
                biased;
                result = pending_queries.next() => match result {
                    Some(Ok(records)) => return Ok(Some(records)),
                    Some(Err(error)) if error.is_no_records_found() => return Ok(None),
                    Some(Err(error)) => first_error = first_error.or(Some(error)),
                    None => return Err(first_error.unwrap_or(NetError::NoConnections)),
                },
                () = sleep(NEXT_SERVER_DELAY), if remaining_servers.len() > 0 => {}
            }
        }
    }
}

async fn look_up_addresses(server: &ServerClient, name: &Name) -> Result<LookupIp, NetError> {
    let ipv4_only = async {
        sleep(IPV6_TIMEOUT).await;
        server.ipv4_lookup(name.clone()).await
    };
    tokio::select! {
        biased;
        both = server.lookup_ip(name.clone()) => both,
        Ok(ipv4) = ipv4_only => Ok(ipv4.into()),
    }
}

fn build_server_client(
    address: SocketAddr,
    config: &DnsConfig,
    sockets: UdpSocketPool,
) -> Result<ServerClient, NetError> {
    let mut server = if config.is_tcp_only {
        NameServerConfig::tcp(address.ip())
    } else {
        NameServerConfig::udp_and_tcp(address.ip())
    };
    for connection in &mut server.connections {
        connection.port = address.port();
    }
    let mut options = config.options.clone();
    options.use_hosts_file = ResolveHosts::Never;
    options.positive_max_ttl = Some(MAX_POSITIVE_TTL);
    options.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
    ServerClient::builder_with_config(ResolverConfig::from_name_servers(vec![server]), sockets)
        .with_options(options)
        .build()
}
