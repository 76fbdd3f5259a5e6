//! Servers that are killed or suspended.

use std::time::Duration;

use anyhow::Result;

use xtask::postgres::get_scratch_directory;

use super::sleep_randomly;
use crate::scenario_run::{ScenarioOptions, ScenarioRun};
use crate::store::{self, DatabaseKind, ScenarioStore, query_number};

/// Repeatedly kills the only server with `SIGKILL`.
pub(super) fn kill_repeatedly(options: &ScenarioOptions, kind: DatabaseKind) -> Result<String> {
    let store = ScenarioStore::create(kind, &get_scratch_directory(), &[])?;
    let mut config = options.build_config(store.location());
    // A killed server's leases last 15 s, so each new server needs other tenants to have work in
    // flight.
    config.traffic.tenants = options.quick_or_full(8, 50);
    config.traffic.tenant_period = Some(Duration::from_millis(options.quick_or_full(1000, 500)));
    let mut scenario_run = ScenarioRun::start(options, config)?;
    let kills = options.quick_or_full(10, 200);
    for _ in 0..kills {
        sleep_randomly(0..800);
        scenario_run.kill_server()?;
        scenario_run.add_server()?;
    }
    let recovery = scenario_run.wait_until_caught_up()?;
    Ok(format!("{kills} kills, caught up in {recovery:.0?}; {}", scenario_run.audit(kills)?))
}

/// Suspends each of three servers in turn until the others have evicted it, and then resumes it.
pub(super) fn suspend_servers(options: &ScenarioOptions) -> Result<String> {
    let cluster = store::create_cluster(&[])?;
    let mut config = options.build_config(cluster.url(cluster.port));
    config.servers = 3;
    config.traffic.request_timeout = Duration::from_secs(2);
    let mut scenario_run = ScenarioRun::start(options, config)?;
    let has_count = |count, query| query_number(&cluster, query).is_ok_and(|found| found == count);
    let freezes = options.quick_or_full(1, 3);
    let mut takeover = Duration::ZERO;
    for frozen in 0..freezes {
        let lease_owner_query = "select count(distinct lease_owner) from hooks.queues";
        scenario_run
            .wait_until("all three workers have leases", |_| has_count(3, lease_owner_query))?;
        sleep_randomly(0..1000);
        let address = scenario_run.servers[frozen].address;
        scenario_run.servers[frozen].child.send_signal("STOP")?;
        // Publishes that reach the suspended server time out, but are still executed when it
        // resumes.
        sleep_randomly(500..501);
        scenario_run.api.servers.lock().retain(|other| *other != address);
        takeover = takeover.max(scenario_run.wait_until_caught_up()?);
        scenario_run.wait_until("the stopped worker is evicted", |_| {
            has_count(2, "select count(*) from hooks.workers")
        })?;
        scenario_run.servers[frozen].child.send_signal("CONT")?;
        scenario_run.api.servers.lock().push(address);
        scenario_run.wait_until("the resumed worker has rejoined", |_| {
            has_count(3, "select count(*) from hooks.workers")
        })?;
        scenario_run.wait_until_caught_up()?;
    }
    Ok(format!("{freezes} freezes, taken over in {takeover:.0?}; {}", scenario_run.audit(freezes)?))
}
