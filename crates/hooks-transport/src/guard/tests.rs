//! Tests the address guard inside a whole transport, on a mock network that opens no socket.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use hooks_core::FailureKind;
use ipnet::IpNet;
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::network::Network;
use crate::{BuildError, Builder, HttpTransport, Request, SendError, Transport};

#[rustfmt::skip]
const BLOCKED_HOSTS: &[&str] = &[
    "0.0.0.0", "0", "10.0.0.1", "100.64.0.1", "100.127.255.255", "127.0.0.1", "168.63.129.16",
    "169.254.169.254", "172.16.0.1", "172.31.255.255", "192.0.0.192", "192.0.2.1", "192.88.99.1",
    "192.168.0.1", "198.19.0.1", "198.51.100.1", "203.0.113.1", "224.0.0.1", "255.255.255.255",
    "2130706433", "127.1", "0x7f.1", "0177.0.0.1", "127.0.0.1.",
    "localhost", "LOCALHOST.", "app.localhost",
    "[::]", "[::1]", "[::ffff:10.0.0.1]", "[::10.0.0.1]", "[::ffff:0:10.0.0.1]",
    "[64:ff9b::a00:1]", "[64:ff9b:1::1]", "[2002:a00:1::]", "[2001::1]", "[2001:db8::1]",
    "[3fff::1]", "[fd00:ec2::254]", "[fe80::1]", "[fec0::1]", "[ff02::1]",
];

#[rustfmt::skip]
const PUBLIC_HOSTS: &[&str] = &[
    "1.2.3.4", "9.255.255.255", "100.63.255.255", "100.128.0.0", "172.15.255.255", "172.32.0.0",
    "223.255.255.255", "[2600::1]", "[2001:200::1]", "[64:ff9b::102:304]", "[2002:102:304::]",
];

/// Responds to each lookup with the next of `dns_responses`. Records each dial, then fails it.
#[derive(Clone, Default)]
struct MockNetwork {
    dns_responses: Arc<Mutex<Vec<Vec<IpAddr>>>>,
    dialled_addresses: Arc<Mutex<Vec<String>>>,
    interfaces: Arc<Mutex<Vec<IpNet>>>,
    is_listing_denied: Arc<AtomicBool>,
}

#[async_trait]
impl Network for MockNetwork {
    async fn resolve(&self, _: &str, _: Instant) -> Result<Vec<IpAddr>, SendError> {
        Ok(self.dns_responses.lock().unwrap().remove(0))
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.dialled_addresses.lock().unwrap().push(address.to_string());
        Err(io::Error::other("only recorded"))
    }

    fn list_interface_addresses(&self) -> io::Result<Vec<IpNet>> {
        if self.is_listing_denied.load(SeqCst) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(self.interfaces.lock().unwrap().clone())
    }
}

struct GuardFixture {
    transport: HttpTransport,
    network: MockNetwork,
}

impl GuardFixture {
    fn new(builder: Builder) -> Self {
        let network = MockNetwork::default();
        Self { transport: builder.build_with_network(Box::new(network.clone())).unwrap(), network }
    }

    fn with_allowed_network(network: &str) -> Self {
        Self::new(Builder::default().allow_network(network.parse().unwrap()))
    }

    /// Replaces the interface addresses, and advances the paused clock until the guard rereads them.
    async fn set_interfaces(&self, addresses: &[&str]) {
        *self.network.interfaces.lock().unwrap() =
            addresses.iter().map(|address| parse_network(address)).collect();
        tokio::time::advance(Duration::from_secs(1)).await;
    }

    fn queue_dns_response(&self, addresses: &[&str]) {
        let addresses = addresses.iter().map(|address| address.parse().unwrap());
        self.network.dns_responses.lock().unwrap().push(addresses.collect());
    }

    /// Sends a request to `host`. Returns its failure kind and the addresses that it dialled.
    async fn send_to_host(&self, host: &str) -> (FailureKind, Vec<String>) {
        let request = Request {
            uri: build_url(host),
            headers: http::HeaderMap::new(),
            body: bytes::Bytes::new(),
            timeout: Duration::from_secs(60),
            may_resend: true,
        };
        let kind = self.transport.send(request).await.failure().unwrap();
        (kind, std::mem::take(&mut self.network.dialled_addresses.lock().unwrap()))
    }

    async fn assert_blocked(&self, host: &str) {
        assert!(self.transport.check(&build_url(host)).is_err(), "{host}");
        assert_eq!(self.send_to_host(host).await, (FailureKind::Blocked, vec![]), "{host}");
    }

    async fn assert_dials(&self, host: &str, addresses: &[&str]) {
        assert_eq!(self.transport.check(&build_url(host)), Ok(()), "{host}");
        assert_eq!(self.send_to_host(host).await.1, addresses, "{host}");
    }
}

fn parse_network(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn build_url(host: &str) -> http::Uri {
    format!("https://{host}/hook").parse().unwrap()
}

#[tokio::test]
async fn non_public_addresses_are_blocked_in_any_notation() {
    let fixture = GuardFixture::new(Builder::default());
    for host in BLOCKED_HOSTS {
        fixture.assert_blocked(host).await;
    }
}

#[tokio::test]
async fn public_addresses_pass() {
    let fixture = GuardFixture::new(Builder::default());
    for host in PUBLIC_HOSTS {
        fixture.assert_dials(host, &[&format!("{host}:443")]).await;
    }
}

#[tokio::test]
async fn an_address_with_a_zone_is_never_dialled() {
    let result = GuardFixture::new(Builder::default()).send_to_host("[fe80::1%25eth0]").await;
    assert_eq!(result, (FailureKind::Dns, vec![]));
}

#[tokio::test]
async fn an_invalid_port_is_not_replaced_by_the_default() {
    let fixture = GuardFixture::new(Builder::default());
    for host in ["1.2.3.4:99999", "[2600::1]:65536"] {
        assert_eq!(fixture.send_to_host(host).await, (FailureKind::Connect, vec![]), "{host}");
    }
}

#[tokio::test]
async fn a_name_with_only_private_addresses_is_blocked_when_sent() {
    let fixture = GuardFixture::new(Builder::default());
    fixture.queue_dns_response(&["10.0.0.1", "::ffff:169.254.169.254", "fe80::1"]);

    assert_eq!(fixture.transport.check(&build_url("inside.example")), Ok(()));
    assert_eq!(fixture.send_to_host("inside.example").await, (FailureKind::Dns, vec![]));
}

#[tokio::test]
async fn a_mixed_dns_response_keeps_its_public_addresses_and_alternates_families() {
    let fixture = GuardFixture::new(Builder::default());
    fixture.queue_dns_response(&["10.0.0.1", "1.2.3.4", "1.2.3.5", "::1", "2600::1"]);

    fixture.assert_dials("mixed.example:81", &["1.2.3.4:81", "[2600::1]:81", "1.2.3.5:81"]).await;
}

#[tokio::test]
async fn a_rebound_name_is_checked_again() {
    let fixture = GuardFixture::new(Builder::default());
    fixture.queue_dns_response(&["1.2.3.4"]);
    fixture.queue_dns_response(&["127.0.0.1"]);

    fixture.assert_dials("rebinding.example", &["1.2.3.4:443"]).await;
    assert_eq!(fixture.send_to_host("rebinding.example").await, (FailureKind::Dns, vec![]));
}

#[tokio::test]
async fn allowing_a_network_permits_only_that_network() {
    let fixture = GuardFixture::with_allowed_network("10.1.0.0/16");
    fixture.assert_dials("10.1.2.3", &["10.1.2.3:443"]).await;
    fixture.assert_dials("[::ffff:10.1.2.3]", &["10.1.2.3:443"]).await;
    for host in ["10.2.0.1", "localhost", "[64:ff9b::a01:203]"] {
        fixture.assert_blocked(host).await;
    }

    GuardFixture::with_allowed_network("127.0.0.0/8")
        .assert_dials("localhost", &["127.0.0.1:443"])
        .await;
}

#[tokio::test]
async fn the_network_that_the_error_suggests_permits_the_address() {
    let error =
        GuardFixture::new(Builder::default()).transport.check(&build_url("127.1")).unwrap_err();

    assert!(error.to_string().contains("allow 127.0.0.1/32 (`allow_network`"), "{error}");
    GuardFixture::with_allowed_network("127.0.0.1/32")
        .assert_dials("127.1", &["127.0.0.1:443"])
        .await;
}

#[tokio::test]
async fn behind_a_proxy_literals_are_blocked_and_names_are_not_resolved() {
    let fixture = GuardFixture::new(Builder::default().proxy("http://10.0.0.9:3128"));
    for host in BLOCKED_HOSTS {
        fixture.assert_blocked(host).await;
    }
    fixture.assert_dials("inside.example", &["10.0.0.9:3128"]).await;
}

#[tokio::test(start_paused = true)]
async fn own_addresses_and_on_link_ipv6_prefixes_are_rejected() {
    let fixture = GuardFixture::new(Builder::default());
    fixture.set_interfaces(&["1.2.3.4/24", "2600:1::5/56", "2600:2::5/128", "2600:3::5/0"]).await;

    for host in [
        "1.2.3.4",
        "[::ffff:1.2.3.4]",
        "[64:ff9b::102:304]",
        "[2002:102:304::]",
        "[2600:1::5]",
        "[2600:1:0:ff::1]",
        "[2600:2::6]",
        "[2600:3::6]",
    ] {
        fixture.assert_blocked(host).await;
    }
    for host in ["1.2.3.5", "[2600:1:0:100::1]", "[2600:2:0:1::1]"] {
        fixture.assert_dials(host, &[&format!("{host}:443")]).await;
    }
    fixture.queue_dns_response(&["1.2.3.4", "2600:1::9"]);
    assert_eq!(fixture.send_to_host("self.example").await, (FailureKind::Dns, vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_own_address_can_be_allowed() {
    let fixture = GuardFixture::with_allowed_network("1.2.3.0/24");
    fixture.set_interfaces(&["1.2.3.4/24"]).await;

    fixture.assert_dials("1.2.3.4", &["1.2.3.4:443"]).await;
}

#[tokio::test(start_paused = true)]
async fn interface_changes_apply_while_running() {
    let fixture = GuardFixture::new(Builder::default());
    fixture.assert_dials("1.2.3.4", &["1.2.3.4:443"]).await;

    fixture.set_interfaces(&["1.2.3.4/24"]).await;
    fixture.assert_blocked("1.2.3.4").await;

    fixture.set_interfaces(&[]).await;
    fixture.assert_dials("1.2.3.4", &["1.2.3.4:443"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_to_list_interfaces_never_disables_the_check() {
    let fixture = GuardFixture::new(Builder::default());
    fixture.set_interfaces(&["1.2.3.4/24"]).await;
    fixture.assert_blocked("1.2.3.4").await;

    fixture.network.is_listing_denied.store(true, SeqCst);
    fixture.set_interfaces(&[]).await;

    fixture.assert_blocked("1.2.3.4").await;
    let result = Builder::default().build_with_network(Box::new(fixture.network));
    assert!(matches!(result, Err(BuildError::Interfaces(_))), "{result:?}");
}

#[tokio::test]
async fn a_denied_network_is_rejected_in_any_notation() {
    for network in ["1.2.3.0/24", "::ffff:1.2.3.0/120"] {
        let builder = Builder::default().allow_network(parse_network("64:ff9b::/96"));
        let fixture = GuardFixture::new(builder.deny_network(parse_network(network)));
        for host in ["1.2.3.4", "[::ffff:1.2.3.4]", "[64:ff9b::102:304]", "[2002:102:304::]"] {
            fixture.assert_blocked(host).await;
        }
        fixture.queue_dns_response(&["1.2.3.4", "1.2.4.4"]);
        fixture.assert_dials("mixed.example", &["1.2.4.4:443"]).await;
    }
}

#[tokio::test]
async fn the_longest_prefix_applies_and_deny_wins_a_tie() {
    let fixture = GuardFixture::new(
        Builder::default()
            .allow_network(parse_network("10.9.1.0/24"))
            .deny_network(parse_network("10.9.0.0/16"))
            .allow_network(parse_network("10.0.0.0/8"))
            .deny_network(parse_network("10.7.0.0/16"))
            .allow_network(parse_network("10.7.0.0/16"))
            .allow_network(parse_network("10.8.0.0/16"))
            .deny_network(parse_network("10.8.0.0/16")),
    );
    for host in ["10.1.0.1", "10.9.1.1"] {
        fixture.assert_dials(host, &[&format!("{host}:443")]).await;
    }
    for host in ["10.9.2.1", "10.7.0.1", "10.8.0.1"] {
        fixture.assert_blocked(host).await;
    }
}
