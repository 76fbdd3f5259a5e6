//! Failures of Postgres and of the network path to it.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hooks_test_support::server_process::ChildGuard;
use hooks_test_support::tcp_proxy::{ProxyMode, TcpProxy};
use hooks_test_support::try_wait_until;
use rustix::process::{Pid, Signal, kill_process};
use xtask::postgres::{Cluster, find_free_port};
use xtask::shell::{Run, install_package};

use super::sleep_randomly;
use crate::process::KILL_WITH_PARENT;
use crate::scenario_run::{RunConfig, ScenarioOptions, ScenarioRun};
use crate::store::{self, query_number, run_sql};

const SERVER_COUNT: usize = 2;

fn start_two_servers<'a>(
    options: &'a ScenarioOptions,
    cluster: &Cluster,
    port: u16,
) -> Result<ScenarioRun<'a>> {
    ScenarioRun::start(
        options,
        RunConfig { servers: SERVER_COUNT, ..options.build_config(cluster.url(port)) },
    )
}

/// Alternates between an immediate shutdown of Postgres and killing one of its processes, from
/// which it recovers without a new start time.
pub(super) fn crash_postgres(options: &ScenarioOptions) -> Result<String> {
    // With this setting a commit is durable only if the store overrides it.
    let cluster = store::create_cluster(&["synchronous_commit = off"])?;
    let mut scenario_run = start_two_servers(options, &cluster, cluster.port)?;
    let crashes = options.quick_or_full(2, 20);
    let mut recovery = Duration::ZERO;
    for crash in 0..crashes {
        sleep_randomly(0..2000);
        if crash % 2 == 0 {
            cluster.crash()?;
            scenario_run.wait_for_rejection()?;
            // Another process may briefly hold the port as an ephemeral port.
            try_wait_until("Postgres has started", || Ok(cluster.start().is_ok()))?;
        } else {
            let writer = "select pid from pg_stat_activity where backend_type = 'walwriter'";
            let pid = Pid::from_raw(query_number(&cluster, writer)?.try_into()?);
            kill_process(pid.context("the WAL writer's pid is 0")?, Signal::KILL)?;
        }
        recovery = recovery.max(scenario_run.wait_until_caught_up()?);
    }
    let audit = scenario_run.audit(crashes * SERVER_COUNT)?;
    Ok(format!("{crashes} crashes, caught up in {recovery:.0?}; {audit}"))
}

/// Closes connections at random times, including between a commit and its reply. That alone allows
/// no duplicate, but on a slow machine a worker's lease may expire before it reconnects.
pub(super) fn cut_connections(options: &ScenarioOptions) -> Result<String> {
    let cluster = store::create_cluster(&[])?;
    let proxy = TcpProxy::start((Ipv4Addr::LOCALHOST, cluster.port).into(), Duration::ZERO)?;
    let mut scenario_run = start_two_servers(options, &cluster, proxy.port())?;
    let initial_worker_ids = run_sql(&cluster, "select array_agg(id) from hooks.workers")?;
    let cuts = options.quick_or_full(10, 100);
    for _ in 0..cuts {
        sleep_randomly(0..1200);
        proxy.close_connections();
    }
    let recovery = scenario_run.wait_until_caught_up()?;
    let kept =
        format!("select count(*) from hooks.workers where id = any ('{initial_worker_ids}')");
    let lost_any = query_number(&cluster, &kept)? < SERVER_COUNT as u64;
    let audit = scenario_run.audit(if lost_any { cuts } else { 0 })?;
    Ok(format!("{cuts} cuts, caught up in {recovery:.0?}; {audit}"))
}

/// Open connections stop forwarding permanently, and new ones do so during the outage.
pub(super) fn black_hole_connections(options: &ScenarioOptions) -> Result<String> {
    let cluster = store::create_cluster(&[])?;
    let proxy = TcpProxy::start((Ipv4Addr::LOCALHOST, cluster.port).into(), Duration::ZERO)?;
    let mut scenario_run = start_two_servers(options, &cluster, proxy.port())?;
    let outage_seconds = options.quick_or_full(&[1][..], &[1, 1, 45]);
    let mut recovery = Duration::ZERO;
    for &seconds in outage_seconds {
        sleep_randomly(2000..4000);
        proxy.set_mode(ProxyMode::BlackHole);
        sleep(Duration::from_secs(seconds));
        proxy.set_mode(ProxyMode::Forward);
        recovery = recovery.max(scenario_run.wait_until_caught_up()?);
    }
    let no_response_count = scenario_run.tracker.lock().no_response_count;
    ensure!(no_response_count == 0, "{no_response_count} publishes got no response");
    let audit = scenario_run.audit(outage_seconds.len() * SERVER_COUNT)?;
    Ok(format!("silent for {outage_seconds:?} s, caught up in {recovery:.0?}; {audit}"))
}

/// Two servers share three connections, each for one transaction at a time.
pub(super) fn connect_through_pgbouncer(options: &ScenarioOptions) -> Result<String> {
    let cluster = store::create_cluster(&[])?;
    let port = find_free_port()?;
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = scram-sha-256\nauth_file = users\n\
         pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n\
         server_lifetime = 5\n",
        cluster.port
    );
    cluster.write("pgbouncer.ini", &settings)?;
    cluster.write("users", &format!("\"postgres\" \"{}\"\n", cluster.password))?;
    let mut command = cluster.as_owner(Path::new("setpriv"));
    command
        .args(KILL_WITH_PARENT)
        .args([ensure_pgbouncer()?, "pgbouncer.ini"])
        .stderr(Stdio::null());
    let _pgbouncer = ChildGuard(command.spawn()?);
    try_wait_until("PgBouncer is listening", || {
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
    })?;

    let flags = vec!["--poll=1s".into()];
    let config =
        RunConfig { servers: SERVER_COUNT, flags, ..options.build_config(cluster.url(port)) };
    let scenario_run = ScenarioRun::start(options, config)?;
    sleep(Duration::from_secs(options.quick_or_full(10, 45)));
    let rejected_count = scenario_run.tracker.lock().rejected_count;
    ensure!(
        rejected_count == 0,
        "{rejected_count} publishes were rejected:\n{}",
        scenario_run.servers[0].read_log_tail()
    );
    scenario_run.audit(0)
}

/// Returns the path of PgBouncer, and installs it if it is missing.
pub(crate) fn ensure_pgbouncer() -> Result<&'static str> {
    let works = |program: &&str| Command::new(program).arg("--version").succeeds();
    let find = || ["pgbouncer", "/usr/sbin/pgbouncer"].into_iter().find(works);
    if find().is_none() {
        install_package("pgbouncer")?;
    }
    find().context("PgBouncer was installed, but is not on PATH")
}
