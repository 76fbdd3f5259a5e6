//! An outage of the sender's resolver is a local fault. A receiver's broken domain is not.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::join_all;
use hooks_core::FailureKind;
use hooks_transport::{BuildError, Request, Transport};

use crate::dns::{LOOKUP_TIMEOUT, NameServer, Outage, REFUSED, SERVFAIL, build_post_to_name};
use crate::support::{
    OK_RESPONSE, SHORT_TIMEOUT, ScriptedServer, TEST_TIMEOUT, create_builder, expect_failure,
    expect_response,
};

async fn start_servers() -> (NameServer, ScriptedServer) {
    (
        NameServer::start(&[Ipv4Addr::LOCALHOST]).await,
        ScriptedServer::start_with_response(OK_RESPONSE).await,
    )
}

#[tokio::test]
async fn every_kind_of_outage_is_local_and_ends_with_the_outage() {
    for (outage, timeout) in [
        (Outage::ResponseCode(SERVFAIL), TEST_TIMEOUT),
        (Outage::ResponseCode(REFUSED), TEST_TIMEOUT),
        (Outage::NoResponse, SHORT_TIMEOUT),
        (Outage::NoResponse, Duration::ZERO),
    ] {
        let (name_server, server) = start_servers().await;
        let transport = name_server.create_transport();
        name_server.set_outage(Some(outage));

        let outcome =
            transport.send(Request { timeout, ..build_post_to_name("shop", &server) }).await;
        assert_eq!(expect_failure(outcome).kind, FailureKind::Local, "{outage:?}");

        name_server.set_outage(None);
        expect_response(transport.send(build_post_to_name("shop", &server)).await);
        assert_eq!(server.get_request_count(), 1);
    }
}

#[tokio::test]
async fn an_earlier_probe_result_is_not_applied_to_a_later_lookup() {
    let (name_server, server) = start_servers().await;
    let transport = name_server.create_transport();
    let send =
        async |label| expect_failure(transport.send(build_post_to_name(label, &server)).await).kind;
    assert_eq!(send("broken").await, FailureKind::Dns);

    name_server.set_outage(Some(Outage::ResponseCode(SERVFAIL)));
    assert_eq!(send("shop").await, FailureKind::Local);

    name_server.set_outage(None);
    assert_eq!(send("broken").await, FailureKind::Local, "it started before the recovery was seen");
    assert_eq!(send("broken").await, FailureKind::Dns);
}

#[tokio::test]
async fn concurrent_failures_share_probes() {
    let (name_server, server) = start_servers().await;
    let transport = name_server.create_transport();

    let outcomes =
        join_all((0..100).map(|_| transport.send(build_post_to_name("broken", &server)))).await;

    assert!(outcomes.iter().all(|outcome| outcome.failure() == Some(FailureKind::Dns)));
    let probe_count = name_server.get_probes().len();
    assert!((1..=2).contains(&probe_count), "{probe_count} probes");
}

#[tokio::test]
async fn an_outage_leaves_pooled_connections_open() {
    let (name_server, server) = start_servers().await;
    let transport = name_server.create_transport();
    expect_response(transport.send(build_post_to_name("shop", &server)).await);
    name_server.set_outage(Some(Outage::ResponseCode(SERVFAIL)));

    assert_eq!(
        expect_failure(transport.send(build_post_to_name("other", &server)).await).kind,
        FailureKind::Local
    );

    expect_response(transport.send(build_post_to_name("shop", &server)).await);
    assert_eq!(server.get_connection_count(), 1);
}

#[tokio::test]
async fn a_hanging_lookup_of_the_proxy_is_local() {
    let (name_server, server) = start_servers().await;
    let builder =
        create_builder().add_name_server(name_server.address).proxy("http://hang.hooks.test");
    let request = Request { timeout: LOOKUP_TIMEOUT, ..build_post_to_name("shop", &server) };

    assert_eq!(
        expect_failure(builder.build().unwrap().send(request).await).kind,
        FailureKind::Local
    );
}

#[tokio::test]
async fn the_probe_domain_is_configurable_and_validated() {
    let (name_server, server) = start_servers().await;
    let builder = create_builder().add_name_server(name_server.address);
    let transport = builder.clone().dns_probe_domain("corp.test").build().unwrap();

    expect_failure(transport.send(build_post_to_name("broken", &server)).await);

    let question = name_server.get_probes().into_iter().next().unwrap();
    assert!(question.ends_with(b"\x04corp\x04test\0\0\x01\0\x01"), "{question:?}");
    let result = builder.dns_probe_domain("x".repeat(64)).build();
    assert!(matches!(result, Err(BuildError::InvalidProbeDomain(_))), "{result:?}");
}
