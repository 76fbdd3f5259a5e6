//! The address guard, which keeps an untrusted URL from reaching the sender's own network (SSRF).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hooks_core::{Failure, FailureKind};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::failure::create_failure;

/// The address guard rejected a host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{address} is not a public address, or the sender blocks it: use another, or have the sender \
     allow {} (`allow_network`, or `--allow-network`)",
    IpNet::from(*address)
)]
pub struct Blocked {
    /// The host's first rejected address.
    pub address: IpAddr,
}

/// Omits the address, because tenants can read a stored failure.
impl From<Blocked> for Failure {
    fn from(_: Blocked) -> Self {
        create_failure(FailureKind::Blocked, "the address in the URL is not permitted")
    }
}

/// What a rule does. `Deny` orders last, so that it wins between prefixes of equal length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RuleAction {
    Allow,
    Deny,
}

/// Applies the operator's rules, and where none matches permits other machines' public addresses.
#[derive(Clone, Debug, Default)]
pub(crate) struct AddressGuard {
    rules: Vec<(IpNet, RuleAction)>,
}

impl AddressGuard {
    pub(crate) fn add_rule(&mut self, network: IpNet, action: RuleAction) {
        self.rules.push((to_canonical_network(network), action));
    }

    /// Keeps those of a host's addresses that may be dialled, and fails if it rejects them all.
    pub(crate) fn filter_addresses(
        &self,
        addresses: Vec<IpAddr>,
        local_networks: &[IpNet],
    ) -> Result<Vec<IpAddr>, Blocked> {
        let (permitted, rejected): (Vec<_>, Vec<_>) = addresses
            .iter()
            .map(IpAddr::to_canonical)
            .partition(|&address| self.is_permitted(address, local_networks));
        match rejected.first() {
            Some(&address) if permitted.is_empty() => Err(Blocked { address }),
            _ => Ok(permitted),
        }
    }

    fn is_permitted(&self, address: IpAddr, local_networks: &[IpNet]) -> bool {
        // A gateway delivers to the embedded address, so what blocks that one blocks this one.
        let embedded = extract_embedded_ipv4(address);
        if embedded.is_some_and(|embedded| self.find_action(embedded) == Some(RuleAction::Deny)) {
            return false;
        }
        if let Some(action) = self.find_action(address) {
            return action == RuleAction::Allow;
        }
        let is_local = |address| local_networks.iter().any(|network| network.contains(&address));
        let destination = embedded.unwrap_or(address);
        is_public(destination) && !is_local(destination) && !is_local(address)
    }

    /// Returns the action of the matching rule with the longest prefix.
    fn find_action(&self, address: IpAddr) -> Option<RuleAction> {
        let matching = self.rules.iter().filter(|(network, _)| network.contains(&address));
        let (_, action) =
            matching.map(|(network, action)| (network.prefix_len(), *action)).max()?;
        Some(action)
    }
}

/// Addresses are compared in canonical form, so an IPv4-mapped network would never match.
fn to_canonical_network(network: IpNet) -> IpNet {
    if let IpNet::V6(network) = network
        && let Some(address) = network.addr().to_ipv4_mapped()
        && let Some(prefix_length) = network.prefix_len().checked_sub(96)
        && let Ok(network) = Ipv4Net::new(address, prefix_length)
    {
        return network.into();
    }
    network
}

/// IPv4 networks that are not public.
const RESERVED_V4: [Ipv4Net; 15] = [
    ipv4_network([0, 0, 0, 0], 8),        // this network
    ipv4_network([10, 0, 0, 0], 8),       // private
    ipv4_network([100, 64, 0, 0], 10),    // carrier-grade NAT
    ipv4_network([127, 0, 0, 0], 8),      // loopback
    ipv4_network([168, 63, 129, 16], 32), // Azure's host services, on an address that looks public
    ipv4_network([169, 254, 0, 0], 16),   // link-local, where clouds serve instance metadata
    ipv4_network([172, 16, 0, 0], 12),    // private
    ipv4_network([192, 0, 0, 0], 24),     // protocol assignments
    ipv4_network([192, 0, 2, 0], 24),     // documentation
    ipv4_network([192, 88, 99, 0], 24),   // 6to4 relays
    ipv4_network([192, 168, 0, 0], 16),   // private
    ipv4_network([198, 18, 0, 0], 15),    // benchmarking
    ipv4_network([198, 51, 100, 0], 24),  // documentation
    ipv4_network([203, 0, 113, 0], 24),   // documentation
    ipv4_network([224, 0, 0, 0], 3),      // multicast, future use and broadcast
];

/// Loopback, link-local, unique local and multicast addresses all lie outside this.
const GLOBAL_UNICAST: Ipv6Net = ipv6_network([0x2000, 0], 3);
const RESERVED_V6: [Ipv6Net; 3] = [
    ipv6_network([0x2001, 0], 23), // protocol assignments, Teredo among them
    ipv6_network([0x2001, 0xdb8], 32), // documentation
    ipv6_network([0x3fff, 0], 20), // documentation
];
const NAT64: Ipv6Net = ipv6_network([0x64, 0xff9b], 96);
const SIX_TO_FOUR: Ipv6Net = ipv6_network([0x2002, 0], 16);

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !RESERVED_V4.iter().any(|network| network.contains(&address)),
        IpAddr::V6(address) => {
            GLOBAL_UNICAST.contains(&address)
                && !RESERVED_V6.iter().any(|network| network.contains(&address))
        }
    }
}

/// Returns the IPv4 address that a NAT64 or 6to4 gateway translates `address` to.
fn extract_embedded_ipv4(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(address) = address else { return None };
    match address.octets() {
        [.., a, b, c, d] if NAT64.contains(&address) => Some([a, b, c, d].into()),
        [_, _, a, b, c, d, ..] if SIX_TO_FOUR.contains(&address) => Some([a, b, c, d].into()),
        _ => None,
    }
}

const fn ipv4_network([a, b, c, d]: [u8; 4], prefix_length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix_length)
}

const fn ipv6_network([a, b]: [u16; 2], prefix_length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix_length)
}

#[cfg(test)]
mod tests;
