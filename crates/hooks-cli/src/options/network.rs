//! Options for the HTTP transport.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use hooks_dispatch::{HttpTransport, IpNet};

use super::files::read_file;

/// Not `Debug`: the proxy's URL may hold a password.
#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub(crate) struct NetworkOptions {
    /// Also deliver to this private network or address, such as 10.1.0.0/16; repeat it for more
    #[arg(long, env = "HOOKS_ALLOW_NETWORK", value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    allow_network: Vec<IpNet>,

    /// Never deliver to this network or address, even if it is public; repeat it for more
    ///
    /// Where --allow-network matches too, the longer prefix applies, and this one wins a tie.
    #[arg(long, env = "HOOKS_DENY_NETWORK", value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    deny_network: Vec<IpNet>,

    /// Reject http:// endpoints, and send nothing to those that already exist
    #[arg(long, env = "HOOKS_HTTPS_ONLY", value_parser = BoolishValueParser::new())]
    https_only: bool,

    /// Never offer HTTP/2 to receivers
    #[arg(long, env = "HOOKS_HTTP1_ONLY", value_parser = BoolishValueParser::new())]
    http1_only: bool,

    /// Tunnel every delivery through the proxy at this http:// URL
    ///
    /// The proxy resolves receivers' names, so it must reject those that resolve to private addresses.
    #[arg(long, env = "HOOKS_PROXY", hide_env_values = true, value_name = "URL")]
    proxy: Option<String>,

    /// Also trust the certificates in this PEM file; repeat it for more
    #[arg(long, env = "HOOKS_ROOT_CERTIFICATE", value_name = "PATH", value_delimiter = ',')]
    root_certificate: Vec<PathBuf>,

    /// Resolve receivers' names at this DNS server instead of the system's; repeat it for more
    #[arg(long, env = "HOOKS_NAME_SERVER", value_name = "IP:PORT", value_delimiter = ',')]
    name_server: Vec<SocketAddr>,

    /// When a lookup fails, test the resolver with a random name under this domain [default: example.com]
    ///
    /// If that fails too, the failure does not count as an attempt. Without public DNS, give a
    /// domain that the resolver serves.
    #[arg(long, env = "HOOKS_DNS_PROBE_DOMAIN", value_name = "DOMAIN")]
    dns_probe_domain: Option<String>,
}

impl NetworkOptions {
    /// Builds a transport that may also connect to `extra_networks`.
    pub(crate) fn build_transport(&self, extra_networks: &[IpNet]) -> Result<HttpTransport> {
        let mut builder =
            HttpTransport::builder().https_only(self.https_only).http1_only(self.http1_only);
        for &network in self.allow_network.iter().chain(extra_networks) {
            builder = builder.allow_network(network);
        }
        for &network in &self.deny_network {
            builder = builder.deny_network(network);
        }
        if let Some(domain) = &self.dns_probe_domain {
            builder = builder.dns_probe_domain(domain);
        }
        for &address in &self.name_server {
            builder = builder.add_name_server(address);
        }
        for path in &self.root_certificate {
            builder = builder.add_root_pem(read_file(path)?);
        }
        if let Some(url) = &self.proxy {
            builder = builder.proxy(url);
        }
        Ok(builder.build()?)
    }
}

fn parse_network(text: &str) -> Result<IpNet> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.context("give a network such as 10.1.0.0/16, or one address")
}
