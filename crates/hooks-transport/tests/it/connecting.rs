//! Addresses that refuse connections or never accept them.

use hooks_core::FailureKind;
use hooks_transport::Transport;

use crate::support::{
    bind_without_listening, build_post, create_transport, expect_failure, get_ephemeral_address,
};

#[tokio::test]
async fn a_refused_connection_names_the_address_and_no_more_of_the_url() {
    let socket = bind_without_listening(get_ephemeral_address());
    let address = socket.local_addr().unwrap();

    let failure = expect_failure(
        create_transport().send(build_post(&format!("http://{address}/s3cret"))).await,
    );

    assert_eq!(failure.kind, FailureKind::Connect);
    assert!(failure.detail.contains(&address.to_string()), "{failure:?}");
    assert!(!failure.detail.contains("s3cret"), "{failure:?}");
}

/// Only Linux has all of 127.0.0.0/8 on loopback, and ignores connections to a full backlog.
#[cfg(target_os = "linux")]
pub(crate) mod linux {
    use std::net::{Ipv4Addr, SocketAddr};

    use hooks_transport::Request;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::dns::{NameServer, build_post_to_name};
    use crate::support::{OK_RESPONSE, SHORT_TIMEOUT, ScriptedServer, expect_response};

    pub(crate) async fn listen_with_full_backlog(address: SocketAddr) -> (TcpListener, TcpStream) {
        let listener = bind_without_listening(address).listen(0).unwrap();
        let backlog = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (listener, backlog)
    }

    #[tokio::test]
    async fn a_stalled_connect_ends_at_the_deadline() {
        let (listener, _backlog) = listen_with_full_backlog(get_ephemeral_address()).await;
        let request = build_post(&format!("http://{}/", listener.local_addr().unwrap()));

        let failure = expect_failure(
            create_transport().send(Request { timeout: SHORT_TIMEOUT, ..request }).await,
        );

        assert_eq!(failure.kind, FailureKind::Timeout);
        assert_eq!(failure.detail, "timed out while connecting");
    }

    #[tokio::test]
    async fn dead_addresses_before_a_live_one_cost_no_attempt() {
        let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
        let [stalled, closed, live] = [3, 2, 1].map(|n| Ipv4Addr::new(127, 0, 0, n));
        let _silent = listen_with_full_backlog((stalled, server.address.port()).into()).await;
        let _closed = bind_without_listening((closed, server.address.port()).into());
        let name_server = NameServer::start(&[stalled, closed, live]).await;

        let outcome =
            name_server.create_transport().send(build_post_to_name("shop", &server)).await;

        assert_eq!(
            (expect_response(outcome).status.as_u16(), server.get_request_count()),
            (200, 1)
        );
    }
}
