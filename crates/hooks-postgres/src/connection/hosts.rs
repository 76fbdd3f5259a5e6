//! The servers that `host`, `hostaddr` and `port` name.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;

/// One entry of the list of servers.
pub(super) struct Host {
    /// The entry of `host`, or else of `hostaddr`. It is the name for TLS and the password file.
    pub(super) name: String,
    pub(super) port: u16,
    /// `None` if `name` must be resolved.
    pub(super) address: Option<Address>,
}

/// The address of a server's socket.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Tcp(SocketAddr),
    /// A leading `@` means Linux's abstract namespace.
    Unix(PathBuf),
}

impl Host {
    fn new(name: &str, ip_address: Option<IpAddr>, port: u16) -> Self {
        let name = match (name, ip_address) {
            ("", Some(address)) => address.to_string(),
            ("", None) => get_default_host().to_owned(),
            _ => name.to_owned(),
        };
        let address = match ip_address.or_else(|| name.parse().ok()) {
            Some(address) => Some(Address::Tcp(SocketAddr::new(address, port))),
            None if name.starts_with('@') || Path::new(&name).is_absolute() => {
                Some(Address::Unix(Path::new(&name).join(format!(".s.PGSQL.{port}"))))
            }
            None => None,
        };
        Self { name, port, address }
    }

    pub(super) fn is_unix_socket(&self) -> bool {
        matches!(self.address, Some(Address::Unix(_)))
    }

    /// Returns the host field that the password file must have.
    pub(super) fn get_password_file_name(&self) -> &str {
        if self.name == get_default_host() { "localhost" } else { &self.name }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// Returns at least one host.
pub(super) fn parse_hosts(parameters: &Parameters) -> Result<Vec<Host>, String> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|key| {
        parameters.get_text(key).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect())
    });
    let host_count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        let rule = format!("a list as long as that of `host`, which has {}", names.len());
        return Err(parameters.describe_invalid("hostaddr", &rule));
    }
    if ports.len() > 1 && ports.len() != host_count {
        let rule = format!("one port, or one for each of the {host_count} hosts");
        return Err(parameters.describe_invalid("port", &rule));
    }

    let mut hosts = Vec::new();
    for index in 0..host_count {
        let ip_address = match addresses.get(index) {
            None | Some(&"") => None,
            Some(text) => Some(text.parse().map_err(|_| {
                parameters.describe_invalid("hostaddr", "an IP address; a name belongs in `host`")
            })?),
        };
        let port = match ports.get(index).or(ports.first()) {
            None | Some(&"") => DEFAULT_PORT,
            // The value is not quoted: in `postgres://user:1234567/db` it is a password.
            Some(text) => text.parse().ok().filter(|&port| port != 0).ok_or_else(|| {
                format!("{} must be a number from 1 to 65535", parameters.describe("port"))
            })?,
        };
        hosts.push(Host::new(names.get(index).copied().unwrap_or_default(), ip_address, port));
    }
    Ok(hosts)
}

/// libpq's default is set when it is compiled. Linux distributions choose `/var/run/postgresql`.
fn get_default_host() -> &'static str {
    const DISTRIBUTION_DIRECTORY: &str = "/var/run/postgresql";
    if cfg!(windows) {
        "localhost"
    } else if Path::new(DISTRIBUTION_DIRECTORY).is_dir() {
        DISTRIBUTION_DIRECTORY
    } else {
        "/tmp"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No test connects to the default socket, which would be the machine's own server.
    #[cfg(unix)]
    #[test]
    fn an_omitted_host_is_the_default_socket_and_localhost_in_the_password_file() {
        let hosts = parse_hosts(&Parameters::default()).unwrap();

        let socket = Path::new(get_default_host()).join(".s.PGSQL.5432");
        assert_eq!(hosts[0].address, Some(Address::Unix(socket)));
        assert_eq!((hosts.len(), hosts[0].get_password_file_name()), (1, "localhost"));
    }
}
