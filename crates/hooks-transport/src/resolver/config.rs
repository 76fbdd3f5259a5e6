//! The name servers, search domains and options of DNS lookups.

use std::net::{Ipv4Addr, SocketAddr};

use hickory_resolver::config::{LookupIpStrategy, ResolverOpts};
use hickory_resolver::proto::rr::Name;

const DNS_PORT: u16 = 53;
/// The default of resolv.conf(5).
const LOCAL_NAME_SERVER: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, DNS_PORT);

pub(super) struct DnsConfig {
    /// In order of preference, and never empty.
    pub(super) name_servers: Vec<SocketAddr>,
    pub(super) search_domains: Vec<Name>,
    pub(super) is_tcp_only: bool,
    pub(super) options: ResolverOpts,
}

impl DnsConfig {
    /// Uses the name server on this machine if `name_servers` is empty.
    pub(super) fn new(mut name_servers: Vec<SocketAddr>) -> Self {
        if name_servers.is_empty() {
            name_servers.push(LOCAL_NAME_SERVER.into());
        }
        let mut options = ResolverOpts::default();
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        Self { name_servers, search_domains: Vec::new(), is_tcp_only: false, options }
    }

    /// Parses `resolv.conf` and the variables that override it. As in the C library, an invalid
    /// line or search domain does not affect the others, and numbers are limited to its ranges.
    #[cfg(unix)]
    pub(super) fn parse_resolv_conf(text: &str) -> Self {
        let mut text = text.to_owned();
        for (variable, keyword) in [("LOCALDOMAIN", "search"), ("RES_OPTIONS", "options")] {
            if let Ok(value) = std::env::var(variable) {
                text.push_str(&format!("\n{keyword} {value}"));
            }
        }
        let (file, errors) = resolv_conf::Config::parse_with_errors(text.as_bytes());
        for error in errors {
            tracing::warn!(%error, "ignoring a part of resolv.conf");
        }
        let mut search_domains: Vec<_> = file.get_last_search_or_domain().cloned().collect();
        if file.get_search().is_none() && search_domains.is_empty() {
            search_domains.extend(file.get_system_domain());
        }
        let to_address = |server: &resolv_conf::ScopedIp| SocketAddr::new(server.into(), DNS_PORT);
        let mut config = Self::new(file.nameservers.iter().map(to_address).collect());
        config.search_domains = search_domains.iter().filter_map(|text| parse_name(text)).collect();
        config.is_tcp_only = file.use_vc;
        config.options.ndots = file.ndots.min(15) as usize;
        config.options.timeout = std::time::Duration::from_secs(file.timeout.clamp(1, 30).into());
        config.options.attempts = file.attempts.clamp(1, 5) as usize;
        config.options.edns0 = file.edns0;
        if file.no_aaaa {
            config.options.ip_strategy = LookupIpStrategy::Ipv4Only;
        }
        config
    }

    /// Reads the configuration of a system that has no `resolv.conf`.
    #[cfg(not(unix))]
    pub(super) fn read_system_config() -> Result<Self, crate::error::BoxError> {
        let (system, _) = hickory_resolver::system_conf::read_system_conf()?;
        let name_servers = system.name_servers().iter().map(|server| (server.ip, DNS_PORT).into());
        let search_domains = system.domain().into_iter().chain(system.search()).cloned().collect();
        Ok(Self { search_domains, ..Self::new(name_servers.collect()) })
    }

    /// Returns the absolute names to query for `host`, in order.
    pub(super) fn list_candidates(&self, host: &str) -> Vec<Name> {
        let Some(name) = parse_name(host) else { return Vec::new() };
        if host.ends_with('.') {
            return vec![name];
        }
        let append_domain = |domain| name.clone().append_domain(domain).ok();
        let mut candidates: Vec<_> = self.search_domains.iter().filter_map(append_domain).collect();
        let is_absolute_first = host.matches('.').count() >= self.options.ndots;
        candidates.insert(if is_absolute_first { 0 } else { candidates.len() }, name);
        candidates
    }
}

/// Returns `text` as an absolute name, or `None` if DNS cannot carry it: a label is empty or too
/// long. hickory's own parsers also reject characters that DNS permits, such as `_`.
pub(super) fn parse_name(text: &str) -> Option<Name> {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    Name::from_labels(labels.map(str::as_bytes)).ok()
}
