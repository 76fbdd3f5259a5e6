//! Behavior that depends on process-wide state: the file limit, the environment and the TLS
//! provider. Each test runs in a child process, so that it affects no other.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io, iter, thread};

use hooks_core::FailureKind;
use hooks_transport::{BuildError, HttpTransport, Transport};
use rustls::crypto::CryptoProvider;
use tokio::task::JoinSet;

use crate::dns::{NameServer, Outage, SERVFAIL, build_post_to_name};
use crate::support::{
    OK_RESPONSE, ScriptedServer, TEST_TIMEOUT, create_transport, expect_failure, expect_response,
    get_ephemeral_address,
};
use crate::tls::{TestCa, build_https_post, get_crypto_provider};

/// Runs `test` in a child process with these further environment variables.
fn run_in_child_process(variables: &[(&str, &str)], test: impl Future<Output = ()>) {
    run_with_command(
        || {
            let mut command = Command::new(env::current_exe().unwrap());
            command.envs(variables.iter().copied());
            command
        },
        test,
    );
}

/// Runs `test` in a child process. `create_command` returns a command that starts this executable.
pub(crate) fn run_with_command(
    create_command: impl FnOnce() -> Command,
    test: impl Future<Output = ()>,
) {
    const CHILD_VARIABLE: &str = "HOOKS_TEST_ISOLATED";
    if env::var_os(CHILD_VARIABLE).is_some() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        return runtime.unwrap().block_on(test);
    }
    let output = create_command()
        .args(["--include-ignored", "--exact", thread::current().name().unwrap()])
        .env(CHILD_VARIABLE, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
}

/// Lowers this process's file limit, and takes every descriptor left under it.
fn exhaust_descriptors() -> Vec<File> {
    rlimit::Resource::NOFILE.set(64, 64).unwrap();
    iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[test]
fn descriptor_exhaustion_is_a_local_and_temporary_failure() {
    run_in_child_process(&[], async {
        let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
        let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
        let transport = name_server.create_transport();

        let files = exhaust_descriptors();
        for request in [server.build_post(), build_post_to_name("shop", &server)] {
            let failure = expect_failure(transport.send(request).await);
            assert_eq!(failure.kind, FailureKind::Local, "{failure:?}");
        }

        drop(files);
        for request in [server.build_post(), build_post_to_name("shop", &server)] {
            expect_response(transport.send(request).await);
        }
        assert_eq!(server.get_request_count(), 2);
    });
}

#[test]
fn running_out_of_descriptors_closes_idle_connections() {
    run_in_child_process(&[], async {
        let idle = ScriptedServer::start_with_response(OK_RESPONSE).await;
        let other = ScriptedServer::start_with_response(OK_RESPONSE).await;
        let transport = create_transport();
        expect_response(transport.send(idle.build_post()).await);

        let _files = exhaust_descriptors();
        assert_eq!(
            expect_failure(transport.send(other.build_post()).await).kind,
            FailureKind::Local
        );

        idle.wait_for_closed(1).await;
    });
}

const CONCURRENT_REQUESTS: usize = 100;

/// Lowers the file limit, and starts a request to each name that ends only if it fails.
fn start_concurrent_requests(
    name_server: &NameServer,
    prefix: &str,
    server: &ScriptedServer,
) -> (HttpTransport, JoinSet<()>) {
    rlimit::Resource::NOFILE.set(256, 256).unwrap();
    let transport = name_server.create_transport();
    let start = |n| {
        let transport = transport.clone();
        let request = build_post_to_name(&format!("{prefix}{n}"), server);
        async move { eprintln!("{:?}", transport.send(request).await) }
    };
    let requests = (0..CONCURRENT_REQUESTS).map(start).collect();
    (transport, requests)
}

#[test]
fn hanging_lookups_block_no_other_name_and_use_few_descriptors() {
    run_in_child_process(&[], async {
        let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
        let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
        let (transport, mut hanging) = start_concurrent_requests(&name_server, "hang", &server);
        // Each name is queried three times in sequence, and each query waits on a socket.
        let all_queried = async {
            while name_server.get_queried_labels().len() < 3 * CONCURRENT_REQUESTS {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(TEST_TIMEOUT, all_queried).await.unwrap();

        assert_eq!(
            expect_response(transport.send(build_post_to_name("shop", &server)).await).status,
            200
        );
        assert!(hanging.try_join_next().is_none());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn stalled_addresses_use_few_descriptors_and_a_live_one_is_reached() {
    run_in_child_process(&[], async {
        let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
        let addresses = [4, 3, 2, 1].map(|n| Ipv4Addr::new(127, 0, 0, n));
        let mut unresponsive = Vec::new();
        for address in &addresses[..3] {
            let address = (*address, server.address.port()).into();
            unresponsive.push(crate::connecting::linux::listen_with_full_backlog(address).await);
        }
        let name_server = NameServer::start(&addresses).await;
        let (_transport, requests) = start_concurrent_requests(&name_server, "shop", &server);

        requests.join_all().await;
        assert_eq!(server.get_request_count(), CONCURRENT_REQUESTS);
    });
}

#[test]
fn a_request_that_was_written_is_never_reported_as_local() {
    run_in_child_process(&[], async {
        let server = ScriptedServer::start(|mut connection| async move {
            connection.reply(OK_RESPONSE).await?;
            connection.read().await?;
            rlimit::Resource::NOFILE.set(3, 3).ok()
        })
        .await;
        let transport = create_transport();
        expect_response(transport.send(server.build_post()).await);

        assert_eq!(
            expect_failure(transport.send(server.build_post()).await).kind,
            FailureKind::Protocol
        );
        assert_eq!(
            expect_failure(transport.send(server.build_post()).await).kind,
            FailureKind::Local
        );
        assert_eq!(server.get_request_count(), 2);
    });
}

#[test]
fn proxy_variables_are_ignored() {
    let unresponsive = TcpListener::bind(get_ephemeral_address()).unwrap();
    let url = format!("http://{}", unresponsive.local_addr().unwrap());
    let proxies = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].map(|name| (name, &*url));

    run_in_child_process(&[&proxies[..], &[("no_proxy", ""), ("NO_PROXY", "")]].concat(), async {
        let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
        assert_eq!(expect_response(create_transport().send(server.build_post()).await).body, "ok");
    });
}

#[test]
fn an_empty_root_store_is_an_error_until_a_root_is_added() {
    run_in_child_process(&[("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/dev/null")], async {
        assert!(matches!(HttpTransport::new(), Err(BuildError::NoRoots)));

        let ca = TestCa::new();
        expect_response(
            ca.create_trusting_transport()
                .send(build_https_post("localhost", &ca.start_server("localhost").await))
                .await,
        );
    });
}

#[test]
fn the_host_programs_tls_provider_is_neither_set_nor_used() {
    run_in_child_process(&[], async {
        let ca = TestCa::new();
        ca.create_trusting_transport();
        CryptoProvider { cipher_suites: Vec::new(), ..get_crypto_provider() }
            .install_default()
            .unwrap();

        expect_response(
            ca.create_trusting_transport()
                .send(build_https_post("localhost", &ca.start_server("localhost").await))
                .await,
        );
    });
}

#[derive(Clone, Default)]
struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn causes_are_logged_at_a_limited_rate_and_cannot_suppress_a_local_fault() {
    const REQUEST_COUNT: usize = 200;
    run_in_child_process(&[], async {
        let buffer = LogBuffer::default();
        let writer = buffer.clone();
        tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).init();
        let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
        let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
        let transport =
            HttpTransport::builder().add_name_server(name_server.address).build().unwrap();

        for _ in 0..REQUEST_COUNT {
            expect_failure(transport.send(build_post_to_name("internal", &server)).await);
        }
        name_server.set_outage(Some(Outage::ResponseCode(SERVFAIL)));
        expect_failure(transport.send(build_post_to_name("shop", &server)).await);

        let log = String::from_utf8(buffer.0.lock().unwrap().clone()).unwrap();
        let has_cause = |line: &&str| line.contains("internal.hooks") && line.contains("127.0.0.1");
        assert!((10..REQUEST_COUNT / 2).contains(&log.lines().filter(has_cause).count()), "{log}");
        let is_warning =
            |line: &str| line.contains("WARN") && line.contains("resolver is unavailable");
        assert!(log.lines().any(is_warning), "{log}");
    });
}
