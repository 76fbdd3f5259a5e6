//! A store whose first host is unresponsive.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hooks_postgres::PostgresStore;
use hooks_postgres::testing::{TestDatabase, query_text};
use hooks_store::Catalog;
use hooks_test_support::tcp_proxy::ProxyMode;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::fixture::TestResult;
use crate::proxy::{Address, start_proxy};

/// Returns a connection string whose first host is `first_port` on loopback.
fn build_string(database: &TestDatabase, first_port: u16, options: &str) -> TestResult<String> {
    let Address { host, port, login } = Address::of(database)?;
    Ok(format!("host=127.0.0.1,{host} port={first_port},{port} {login} {options}"))
}

/// Starts a server that sends `greeting` and then nothing. Returns its port and connection count.
async fn start_frozen_server(greeting: &'static [u8]) -> TestResult<(u16, Arc<AtomicUsize>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let connection_count = Arc::new(AtomicUsize::new(0));
    let counter = connection_count.clone();
    tokio::spawn(async move {
        let mut open_streams = Vec::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            counter.fetch_add(1, Relaxed);
            stream.write_all(greeting).await.ok();
            open_streams.push(stream);
        }
    });
    Ok((port, connection_count))
}

/// Fills the accept queue of `address`, after which the kernel drops each SYN.
async fn fill_accept_queue(address: SocketAddr) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    let timeout = Duration::from_millis(200);
    while let Ok(Ok(stream)) = tokio::time::timeout(timeout, TcpStream::connect(address)).await {
        streams.push(stream);
        assert!(streams.len() < 200, "the backlog of 1 is not enforced");
    }
    streams
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn the_second_host_is_reached_at_whichever_step_the_first_stops_responding() -> TestResult {
    let database = TestDatabase::create().await;
    PostgresStore::connect(database.url()).await?;
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let silent_listener = socket.listen(1)?;
    let _queued = fill_accept_queue(silent_listener.local_addr()?).await;
    let mut ports = vec![silent_listener.local_addr()?.port()];
    // Before the response to `SSLRequest`, in the TLS handshake, and after `AuthenticationOk`.
    for greeting in [&b""[..], b"S", b"NR\0\0\0\x08\0\0\0\0"] {
        ports.push(start_frozen_server(greeting).await?.0);
    }

    let mut texts = Vec::new();
    for port in ports {
        // The second `connect_timeout` is longer than the timeout of a call.
        for options in ["", "connect_timeout=3", "connect_timeout=600"] {
            texts.push(build_string(&database, port, options)?);
        }
    }
    futures_util::future::try_join_all(texts.iter().map(async |text| -> TestResult {
        PostgresStore::connect(text).await?.find_tenant("acme").await?;
        Ok(())
    }))
    .await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_slow_host_is_tried_last_by_the_next_connection() -> TestResult {
    let database = TestDatabase::create().await;
    PostgresStore::connect(database.url()).await?;
    let (port, connection_count) = start_frozen_server(b"").await?;

    let store = PostgresStore::connect(&build_string(&database, port, "")?).await?;
    store.find_tenant("acme").await?;

    assert_eq!(connection_count.load(Relaxed), 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_fallback_is_used_while_the_preferred_host_is_frozen() -> TestResult {
    let database = TestDatabase::create().await;
    let (port, _) = start_frozen_server(b"").await?;
    let text = build_string(&database, port, "target_session_attrs=prefer-standby")?;

    let query = query_text(&text, "select current_database()::text");
    let name = tokio::time::timeout(Duration::from_secs(60), query).await??;

    assert_eq!(name, database.name());
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_running_store_moves_to_the_second_host_after_one_timeout() -> TestResult {
    let database = TestDatabase::create().await;
    PostgresStore::connect(database.url()).await?;
    let (proxy, _) = start_proxy(&database)?;
    let builder = PostgresStore::builder(&build_string(&database, proxy.port(), "")?);
    let store = builder.statement_timeout(Duration::from_secs(5)).connect().await?;
    store.find_tenant("acme").await?;

    proxy.set_mode(ProxyMode::BlackHole);
    // This call times out on the open connection, unless load already moved it to the second host.
    store.find_tenant("acme").await.ok();

    store.find_tenant("acme").await?;
    Ok(())
}
