//! The address of a test database, and a TCP proxy in front of it.

use std::net::ToSocketAddrs;
use std::time::Duration;

use hooks_postgres::testing::TestDatabase;
use hooks_test_support::tcp_proxy::TcpProxy;
use tokio_postgres::config::{Config, Host};

use crate::fixture::TestResult;

/// The host and port of a test database, and its login as `key=value` pairs.
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) login: String,
}

impl Address {
    pub(crate) fn of(database: &TestDatabase) -> TestResult<Self> {
        let config: Config = database.url().parse()?;
        let Some(Host::Tcp(host)) = config.get_hosts().first().cloned() else {
            return Err("the test server must be reached by TCP".into());
        };
        let user = config.get_user().unwrap_or("postgres");
        let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
        let login = format!("user={user} password='{password}' dbname={}", database.name());
        Ok(Self { host, port: config.get_ports().first().copied().unwrap_or(5432), login })
    }
}

/// Starts a proxy to `database`, and returns it with a connection string that goes through it.
pub(crate) fn start_proxy(database: &TestDatabase) -> TestResult<(TcpProxy, String)> {
    let Address { host, port, login } = Address::of(database)?;
    let upstream = (&*host, port).to_socket_addrs()?.next();
    let upstream = upstream.ok_or_else(|| format!("host {host:?} has no address"))?;
    let proxy = TcpProxy::start(upstream, Duration::ZERO)?;
    let url = format!("host=127.0.0.1 port={} {login}", proxy.port());
    Ok((proxy, url))
}
