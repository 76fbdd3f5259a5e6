//! The networks of this machine's own interfaces, which the guard treats as private.
//!
//! A service bound to all interfaces is reachable on the machine's public address, and a connection
//! from the machine itself passes no external firewall. On IPv6 the same holds for its neighbours,
//! which have global addresses where IPv4 would give them private ones.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use crate::network::Network;

/// Interface addresses can change while the process runs.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// DHCPv6 assigns a /128, although the link's prefix is a /64.
const MAX_LINK_PREFIX_LENGTH: u8 = 64;

/// A cache of this machine's IPv4 addresses and on-link IPv6 prefixes.
pub(crate) struct LocalNetworks(Mutex<NetworkSnapshot>);

struct NetworkSnapshot {
    networks: Arc<[IpNet]>,
    read_at: Instant,
}

impl LocalNetworks {
    pub(crate) fn new(network: &dyn Network) -> io::Result<Self> {
        let snapshot =
            NetworkSnapshot { networks: read_networks(network)?, read_at: Instant::now() };
        Ok(Self(Mutex::new(snapshot)))
    }

    /// Returns the current networks, or the last known ones if the interfaces cannot be listed,
    /// as when the process is out of file descriptors.
    pub(crate) fn get_current(&self, network: &dyn Network) -> Arc<[IpNet]> {
        let mut snapshot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if snapshot.read_at.elapsed() >= REFRESH_INTERVAL {
            match read_networks(network) {
                Ok(networks) => snapshot.networks = networks,
                Err(error) => {
                    tracing::warn!(%error, "cannot list network interfaces; using the last list");
                }
            }
            snapshot.read_at = Instant::now();
        }
        snapshot.networks.clone()
    }
}

fn read_networks(network: &dyn Network) -> io::Result<Arc<[IpNet]>> {
    Ok(network.list_interface_addresses()?.into_iter().map(to_local_network).collect())
}

fn to_local_network(interface: IpNet) -> IpNet {
    let prefix_length = match interface {
        // Public IPv4 neighbours are usually other customers of the same provider.
        IpNet::V4(_) => interface.max_prefix_len(),
        // Zero means that the system reported no netmask.
        IpNet::V6(_) if interface.prefix_len() == 0 => MAX_LINK_PREFIX_LENGTH,
        IpNet::V6(_) => interface.prefix_len().min(MAX_LINK_PREFIX_LENGTH),
    };
    IpNet::new(interface.addr(), prefix_length).unwrap_or(interface)
}
