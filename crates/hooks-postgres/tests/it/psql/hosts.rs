//! Several hosts, of which some are down, unresponsive or standbys.

use std::net::TcpListener;

use super::harness::{Clients, TestServer};
use crate::child_process::run_if_child;
use crate::fixture::TestResult;

fn build_string(ports: &[u16], options: &str) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgres://trusted@{}/postgres?{options}", hosts.join(","))
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn the_same_host_is_selected() -> TestResult {
    if run_if_child() {
        return Ok(());
    }
    let clients = Clients::new()?;
    let primary_server = TestServer::start()?;
    let standby_server = TestServer::start()?;
    standby_server.cluster.crash()?;
    standby_server.cluster.write("data/standby.signal", "")?;
    standby_server.cluster.start()?;
    // The kernel completes each TCP handshake, and nothing reads from the connection.
    let frozen_listener = TcpListener::bind("127.0.0.1:0")?;
    let primary = primary_server.port();
    let standby = standby_server.port();
    let refusing = clients.refusing_port();
    let frozen = frozen_listener.local_addr()?.port();

    // `connect_timeout` keeps a server that is slow under load from losing its turn.
    for (target, expected_ports) in [
        ("any", [Some(primary), Some(standby), Some(primary), Some(standby)]),
        ("read-write", [Some(primary), Some(primary), Some(primary), None]),
        ("primary", [Some(primary), Some(primary), Some(primary), None]),
        ("read-only", [Some(standby), Some(standby), None, Some(standby)]),
        ("standby", [Some(standby), Some(standby), None, Some(standby)]),
        ("prefer-standby", [Some(standby), Some(standby), Some(primary), Some(standby)]),
    ] {
        let lists =
            [[primary, standby], [standby, primary], [refusing, primary], [standby, refusing]];
        for (ports, expected_port) in lists.iter().zip(expected_ports) {
            let expected = match expected_port {
                Some(port) => format!("port={port}"),
                None => "transient: target_session_attrs excludes".to_owned(),
            };
            let options = format!("connect_timeout=60&target_session_attrs={target}");
            clients.assert_same(&build_string(ports, &options), &[], &expected);
        }
    }

    let on_primary = format!("port={primary}");
    clients.assert_same(&build_string(&[frozen, primary], "connect_timeout=2"), &[], &on_primary);
    let text = build_string(&[frozen, refusing], "connect_timeout=1");
    clients.assert_same(&text, &[], "transient: no response from Postgres within 1s");
    clients.assert_same(&build_string(&[refusing, primary], "dbname=missing"), &[], "3D000");

    let text = format!(
        "host=/nonexistent,{} port={primary} user=trusted dbname=postgres",
        primary_server.socket_directory()
    );
    clients.assert_same(&text, &[], "socket=t");

    let passwords = format!("*:{refusing}:*:*:wrong\n*:{primary}:*:*:hunter2\n");
    clients.write_file(".pgpass", &passwords, 0o600)?;
    clients.assert_same(&build_string(&[refusing, primary], "user=md5"), &[], &on_primary);
    // psql stops at the first host that rejects the login.
    clients.assert_different(&build_string(&[standby, primary], "user=md5"), &[], &on_primary);

    // Both are chosen within 40 tries, except with a probability of 2^-39.
    let text = build_string(&[primary, standby], "load_balance_hosts=random");
    let first = clients.run_store(&text, &[])?;
    assert!((0..40).any(|_| clients.run_store(&text, &[]).is_ok_and(|session| session != first)));

    primary_server.reconfigure("default_transaction_read_only = on")?;
    let text = build_string(&[standby, primary], "target_session_attrs=primary");
    clients.assert_same(&text, &[], &on_primary);
    let text = build_string(&[standby, primary], "target_session_attrs=read-write");
    clients.assert_same(&text, &[], "transient: read-only");
    Ok(())
}
