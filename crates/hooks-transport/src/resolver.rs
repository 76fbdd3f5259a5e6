//! DNS lookups, and the attribution of a failed one to the name or to the resolver.
//!
//! Names are resolved by hickory rather than `getaddrinfo`, which holds a thread for each lookup
//! and cannot be cancelled, so that a few hundred hanging names would stall all the others.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::net::NetError;
use tokio::time::{Instant, sleep, timeout_at};

use self::client::DnsClient;
use self::config::DnsConfig;
use self::hosts::HostsTable;
use self::probe::ResolverProbe;
use self::watched_file::WatchedFile;
use crate::failure::is_resource_exhaustion;
use crate::{BuildError, SendError};

mod client;
mod config;
mod hosts;
mod probe;
mod udp;
mod watched_file;

/// A lookup that is pending this long, or for a quarter of its timeout, starts a probe, so that the
/// probe's result is known by the deadline.
const MAX_PROBE_DELAY: Duration = Duration::from_millis(500);

pub(crate) struct Resolver {
    hosts: WatchedFile<HostsTable>,
    client: ClientSource,
    probe: Arc<ResolverProbe>,
}

enum ClientSource {
    Fixed(Arc<DnsClient>),
    /// A change of the file replaces the client, and so empties its cache.
    #[cfg(unix)]
    ResolvConf(WatchedFile<Result<Arc<DnsClient>, NetError>>),
}

impl ClientSource {
    fn from_config(config: DnsConfig) -> Result<Self, BuildError> {
        let client = DnsClient::new(config).map_err(|error| BuildError::Resolver(error.into()))?;
        Ok(Self::Fixed(Arc::new(client)))
    }

    #[cfg(unix)]
    fn from_system() -> Result<Self, BuildError> {
        let parse = |text: &str| DnsClient::new(DnsConfig::parse_resolv_conf(text)).map(Arc::new);
        Ok(Self::ResolvConf(WatchedFile::new("/etc/resolv.conf".into(), parse)))
    }

    #[cfg(not(unix))]
    fn from_system() -> Result<Self, BuildError> {
        Self::from_config(DnsConfig::read_system_config().map_err(BuildError::Resolver)?)
    }

    fn get_current(&self) -> Result<Arc<DnsClient>, NetError> {
        match self {
            Self::Fixed(client) => Ok(client.clone()),
            #[cfg(unix)]
            Self::ResolvConf(file) => Arc::unwrap_or_clone(file.get_current()),
        }
    }
}

impl Resolver {
    /// Queries `name_servers`, or the system's if there are none.
    pub(crate) fn new(name_servers: &[SocketAddr], probe_domain: &str) -> Result<Self, BuildError> {
        let client = match name_servers {
            [] => ClientSource::from_system()?,
            servers => ClientSource::from_config(DnsConfig::new(servers.to_vec()))?,
        };
        Ok(Self {
            hosts: WatchedFile::new(get_hosts_path(), HostsTable::parse),
            client,
            probe: Arc::new(ResolverProbe::new(probe_domain)?),
        })
    }

    /// Returns the addresses of `name`: none if the resolver responds that there are none. A name
    /// in the hosts file is not looked up in DNS, for either address family.
    ///
    /// Any other failure is attributed to the name only if a probe shows the resolver available.
    pub(crate) async fn resolve(
        &self,
        name: &str,
        deadline: Instant,
    ) -> Result<Vec<IpAddr>, SendError> {
        if let Some(addresses) = self.hosts.get_current().get_addresses(name) {
            return Ok(addresses.to_vec());
        }
        let client = self.client.get_current();
        let client = client.map_err(|error| SendError::ResolverUnavailable(error.into()))?;
        let started_at = Instant::now();
        let probe_if_slow = async {
            sleep(MAX_PROBE_DELAY.min(deadline.duration_since(started_at) / 4)).await;
            self.probe.wait_for_result(&client, started_at).await;
            std::future::pending().await
        };
        let result = tokio::select! {
            biased;
            result = timeout_at(deadline, client.look_up_host(name)) => result,
            never = probe_if_slow => never,
        };
        let error = match result {
            Ok(Ok(addresses)) => return Ok(addresses),
            Ok(Err(error)) if is_resource_error(&error) => {
                return Err(SendError::ResourceExhausted(error.into()));
            }
            Ok(Err(error)) => {
                timeout_at(deadline, self.probe.wait_for_result(&client, started_at)).await.ok();
                SendError::Lookup(error.into())
            }
            Err(_) => SendError::Timeout,
        };
        self.probe.check_available_since(started_at)?;
        Err(error)
    }
}

fn get_hosts_path() -> PathBuf {
    match std::env::var_os("SystemRoot") {
        Some(root) if cfg!(windows) => PathBuf::from(root).join(r"System32\drivers\etc\hosts"),
        _ => "/etc/hosts".into(),
    }
}

fn is_resource_error(error: &NetError) -> bool {
    match error {
        NetError::Busy => true,
        NetError::Io(error) => is_resource_exhaustion(error),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::UdpSocket;

    use super::*;

    /// A unit test, because only `/etc/resolv.conf` can give a transport search domains.
    #[tokio::test]
    async fn nxdomain_for_a_search_domain_does_not_hide_an_upstream_outage() {
        const SERVFAIL: u8 = 2;
        const NXDOMAIN: u8 = 3;
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let mut config = DnsConfig::new(vec![socket.local_addr().unwrap()]);
        config.search_domains.push("cluster.test.".parse().unwrap());
        tokio::spawn(async move {
            let mut buffer = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
                let message = &mut buffer[..length];
                let is_internal = message.windows(7).any(|label| label == b"cluster");
                message[2] |= 0x80;
                message[3] = if is_internal { NXDOMAIN } else { SERVFAIL };
                socket.send_to(message, client).await.unwrap();
            }
        });
        let client = ClientSource::from_config(config).unwrap();
        let resolver = Resolver { client, ..Resolver::new(&[], "probe.test").unwrap() };

        let deadline = Instant::now() + Duration::from_secs(60);
        let result = resolver.resolve("shop.hooks.test", deadline).await;

        assert!(matches!(result, Err(SendError::ResolverUnavailable(_))), "{result:?}");
    }
}
