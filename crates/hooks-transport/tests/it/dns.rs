//! The real resolver against a local test name server.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use hooks_core::FailureKind;
use hooks_transport::{HttpTransport, Request, Transport};
use tokio::net::UdpSocket;

use crate::support::{
    OK_RESPONSE, ScriptedServer, build_post, create_builder, expect_failure, expect_response,
    get_ephemeral_address,
};

const HEADER_BYTES: usize = 12;

pub(crate) const SERVFAIL: u8 = 2;
pub(crate) const NXDOMAIN: u8 = 3;
pub(crate) const REFUSED: u8 = 5;
/// A timeout that a hanging lookup reaches, and a probe on a loaded machine does not.
pub(crate) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// A name server that returns the same IPv4 addresses for every name, except by first label: no
/// response for `hang*`, NXDOMAIN for `none` and probes, SERVFAIL for `broken`, and no response to
/// AAAA queries for `old`.
pub(crate) struct NameServer {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<NameServerState>>,
}

#[derive(Default)]
struct NameServerState {
    /// The first label of each name whose IPv4 addresses were asked for, except probes.
    queried_labels: Vec<String>,
    /// The question of each probe, in wire format.
    probes: HashSet<Vec<u8>>,
    outage: Option<Outage>,
}

/// How the server treats every query while it is down.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outage {
    NoResponse,
    ResponseCode(u8),
}

impl NameServer {
    pub(crate) async fn start(addresses: &[Ipv4Addr]) -> Self {
        let socket = UdpSocket::bind(get_ephemeral_address()).await.unwrap();
        let server = Self { address: socket.local_addr().unwrap(), state: Arc::default() };
        let addresses = addresses.to_vec();
        let state = server.state.clone();
        tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((_, client)) = socket.recv_from(&mut query).await {
                if let Some(reply) = build_response(&query, &addresses, &state) {
                    socket.send_to(&reply, client).await.unwrap();
                }
            }
        });
        server
    }

    pub(crate) fn create_transport(&self) -> HttpTransport {
        create_builder().add_name_server(self.address).build().unwrap()
    }

    pub(crate) fn get_queried_labels(&self) -> Vec<String> {
        self.state.lock().unwrap().queried_labels.clone()
    }

    pub(crate) fn get_probes(&self) -> HashSet<Vec<u8>> {
        self.state.lock().unwrap().probes.clone()
    }

    pub(crate) fn set_outage(&self, outage: Option<Outage>) {
        self.state.lock().unwrap().outage = outage;
    }
}

/// The message format is that of RFC 1035, section 4.1.
fn build_response(
    query: &[u8],
    addresses: &[Ipv4Addr],
    state: &Mutex<NameServerState>,
) -> Option<Vec<u8>> {
    let question = get_question(query)?;
    let label = String::from_utf8_lossy(&question[1..=question[0].into()]);
    let is_ipv4_query = is_ipv4_question(question);
    let is_probe = label.starts_with("hooks-probe-");
    let mut state = state.lock().unwrap();
    if is_probe {
        state.probes.insert(question.to_vec());
    } else if is_ipv4_query {
        state.queried_labels.push(label.to_string());
    }
    let outage_code = match state.outage {
        Some(Outage::NoResponse) => return None,
        Some(Outage::ResponseCode(code)) => Some(code),
        None => None,
    };
    let (code, addresses) = match &*label {
        _ if let Some(code) = outage_code => (code, &[][..]),
        _ if is_probe => (NXDOMAIN, &[][..]),
        "broken" => (SERVFAIL, &[][..]),
        label if label.starts_with("hang") => return None,
        "old" if !is_ipv4_query => return None,
        "none" => (NXDOMAIN, &[][..]),
        _ => (0, if is_ipv4_query { addresses } else { &[] }),
    };
    let addresses: Vec<_> = addresses.iter().copied().map(IpAddr::V4).collect();
    encode_response(query, code, &addresses, 200)
}

/// Returns the name, type and class in `query`.
pub(crate) fn get_question(query: &[u8]) -> Option<&[u8]> {
    let name_bytes = query[HEADER_BYTES..].iter().position(|&byte| byte == 0)? + 1;
    Some(&query[HEADER_BYTES..][..name_bytes + 4])
}

pub(crate) fn is_ipv4_question(question: &[u8]) -> bool {
    question.ends_with(&[0, 1, 0, 1])
}

pub(crate) fn encode_response(
    query: &[u8],
    code: u8,
    addresses: &[IpAddr],
    ttl_seconds: u8,
) -> Option<Vec<u8>> {
    let flags_and_counts = [0x81, 0x80 | code, 0, 1, 0, addresses.len() as u8, 0, 0, 0, 0];
    let mut reply = [&query[..2], &flags_and_counts, get_question(query)?].concat();
    for address in addresses {
        let (record_type, octets) = match address {
            IpAddr::V4(address) => (1, address.octets().to_vec()),
            IpAddr::V6(address) => (28, address.octets().to_vec()),
        };
        // The question's name, the type, class IN, the time to live, and the address's length.
        reply.extend([0xc0, 12, 0, record_type, 0, 1, 0, 0, 0, ttl_seconds, 0, octets.len() as u8]);
        reply.extend(octets);
    }
    Some(reply)
}

pub(crate) fn build_post_to_name(label: &str, server: &ScriptedServer) -> Request {
    build_post(&format!("http://{label}.hooks.test:{}/hook", server.address.port()))
}

#[tokio::test]
async fn a_lookup_is_cached_and_the_name_is_the_host_header() {
    let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
    let mut server =
        ScriptedServer::start(|mut connection| async move { connection.reply(OK_RESPONSE).await })
            .await;
    let transport = name_server.create_transport();

    expect_response(transport.send(build_post_to_name("shop", &server)).await);
    let queried_labels = name_server.get_queried_labels();
    expect_response(transport.send(build_post_to_name("shop", &server)).await);

    assert_eq!(
        (server.get_connection_count(), name_server.get_queried_labels()),
        (2, queried_labels)
    );
    let host = format!("shop.hooks.test:{}", server.address.port());
    assert_eq!(server.next_request().await.get_header_values("host"), [host]);
}

#[tokio::test]
async fn an_unknown_name_is_a_dns_failure() {
    let name_server = NameServer::start(&[]).await;
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;

    let outcome = name_server.create_transport().send(build_post_to_name("none", &server)).await;

    assert_eq!(expect_failure(outcome).kind, FailureKind::Dns);
}

#[tokio::test]
async fn a_hanging_lookup_ends_at_the_deadline() {
    let name_server = NameServer::start(&[]).await;
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;

    let request = Request { timeout: LOOKUP_TIMEOUT, ..build_post_to_name("hang", &server) };

    assert_eq!(
        expect_failure(name_server.create_transport().send(request).await).kind,
        FailureKind::Timeout
    );
}

#[tokio::test]
async fn a_name_server_that_ignores_ipv6_does_not_use_up_the_default_deadline() {
    let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;

    let request =
        Request { timeout: Duration::from_secs(10), ..build_post_to_name("old", &server) };

    assert_eq!(expect_response(name_server.create_transport().send(request).await).status, 200);
}

#[tokio::test]
async fn a_burst_of_new_names_all_resolve() {
    let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = name_server.create_transport();

    let burst = (0..100).map(|n| transport.send(build_post_to_name(&format!("shop{n}"), &server)));

    for outcome in join_all(burst).await {
        expect_response(outcome);
    }
}
