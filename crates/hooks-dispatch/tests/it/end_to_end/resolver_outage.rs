//! Deliveries while the sender's resolver, or only the receiver's domain, is broken.

use std::net::SocketAddr;
use std::time::Duration;

use hooks_dispatch::{
    Dispatcher, EndpointConfig, FailureKind, Health, HttpTransport, ManualClock, MemoryStore,
    Reason,
};
use hooks_test_support::receiver::Receiver;
use tokio::net::UdpSocket;
use tokio::sync::watch;

use super::fixture::{create_event, expect_one, get_only_delivery};

const HEADER_BYTES: usize = 12;
const SERVFAIL: u8 = 2;
const NXDOMAIN: u8 = 3;
/// A timeout that a hanging lookup reaches, and a probe on a loaded machine does not.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// How the name server responds to a query.
#[derive(Clone, Copy, Debug)]
enum Behavior {
    Loopback,
    ResponseCode(u8),
    NoResponse,
}

/// Starts a name server that applies `behavior` to the names that contain `pattern`, and resolves
/// all others to 127.0.0.1.
async fn start_name_server(
    pattern: &'static str,
    behavior: watch::Receiver<Behavior>,
) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query).await {
            let is_affected = String::from_utf8_lossy(&query[..length]).contains(pattern);
            let behavior = if is_affected { *behavior.borrow() } else { Behavior::Loopback };
            if let Some(response) = build_response(&query, behavior) {
                socket.send_to(&response, client).await.unwrap();
            }
        }
    });
    address
}

/// The message format is that of RFC 1035, section 4.1.
fn build_response(query: &[u8], behavior: Behavior) -> Option<Vec<u8>> {
    // The question's name, type A, class IN, a TTL of 200 seconds, and 127.0.0.1.
    const RECORD: &[u8] = &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 200, 0, 4, 127, 0, 0, 1];
    let name_bytes = query[HEADER_BYTES..].iter().position(|&byte| byte == 0)? + 1;
    let question = &query[HEADER_BYTES..][..name_bytes + 4];
    let (code, record_count) = match behavior {
        Behavior::Loopback => (0, u8::from(question[name_bytes..].starts_with(&[0, 1]))),
        Behavior::ResponseCode(code) => (code, 0),
        Behavior::NoResponse => return None,
    };
    let header = [0x81, 0x80 | code, 0, 1, 0, record_count, 0, 0, 0, 0];
    Some([&query[..2], &header, question, &RECORD.repeat(record_count.into())].concat())
}

async fn build_dispatcher(name_server: SocketAddr, clock: &ManualClock) -> Dispatcher {
    let transport = HttpTransport::builder()
        .allow_network("127.0.0.1/32".parse().unwrap())
        .add_name_server(name_server);
    let builder = Dispatcher::builder(MemoryStore::new()).transport(transport.build().unwrap());
    builder.clock(clock.clone()).timeout(REQUEST_TIMEOUT).build().await.unwrap()
}

fn configure_endpoint(receiver: &Receiver) -> EndpointConfig {
    let url = receiver.url("/").replace("127.0.0.1", "customer.hooks.test");
    EndpointConfig::new(url).unwrap().at_most_once()
}

#[tokio::test]
async fn a_resolver_outage_spends_no_attempt_of_an_at_most_once_delivery() {
    for outage in [Behavior::ResponseCode(SERVFAIL), Behavior::NoResponse] {
        let behavior = watch::Sender::new(outage);
        let name_server = start_name_server("", behavior.subscribe()).await;
        let clock = ManualClock::new();
        let dispatcher = build_dispatcher(name_server, &clock).await;
        let receiver = Receiver::start();
        let endpoint = dispatcher.register(configure_endpoint(&receiver)).await.unwrap().id;
        let worker = dispatcher.start_worker();

        let id = get_only_delivery(&dispatcher.publish(create_event()).await.unwrap());
        worker.idle().await;
        clock.advance(Duration::from_secs(1));
        worker.idle().await;

        let pending = dispatcher.delivery(id).await.unwrap();
        assert_eq!((pending.attempts, pending.state.reason()), (0, None), "{outage:?}");
        assert_eq!(dispatcher.endpoint(endpoint).await.unwrap().health, Health::default());

        behavior.send_replace(Behavior::Loopback);
        clock.advance(Duration::from_secs(1));
        worker.idle().await;

        assert_eq!(receiver.take_requests().len(), 1, "{outage:?}");
        assert!(expect_one(dispatcher.attempts(id).await.unwrap()).outcome.is_success());
    }
}

#[tokio::test]
async fn a_broken_customer_domain_spends_an_attempt() {
    for (fault, expected_kind) in [
        (Behavior::ResponseCode(NXDOMAIN), FailureKind::Dns),
        (Behavior::ResponseCode(SERVFAIL), FailureKind::Dns),
        (Behavior::NoResponse, FailureKind::Timeout),
    ] {
        let name_server = start_name_server("customer", watch::channel(fault).1).await;
        let dispatcher = build_dispatcher(name_server, &ManualClock::new()).await;
        let receiver = Receiver::start();
        dispatcher.register(configure_endpoint(&receiver)).await.unwrap();
        let worker = dispatcher.start_worker();

        let id = get_only_delivery(&dispatcher.publish(create_event()).await.unwrap());
        worker.idle().await;

        let attempt = expect_one(dispatcher.attempts(id).await.unwrap());
        assert_eq!(attempt.outcome.failure(), Some(expected_kind), "{fault:?}");
        let state = dispatcher.delivery(id).await.unwrap().state;
        assert_eq!(state.reason(), Some(Reason::AtMostOnce), "{fault:?}");
    }
}
