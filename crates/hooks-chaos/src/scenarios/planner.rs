//! Postgres states in which queue queries tend to degrade. The check counts the rows that the
//! server reads, which unlike elapsed time does not depend on machine load.

use std::io::Write;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hooks_test_support::server_process::ChildGuard;
use serde_json::{Value, json};
use xtask::postgres::Cluster;

use crate::receiver::HANGING_PATH;
use crate::scenario_run::{RunConfig, ScenarioOptions, ScenarioRun};
use crate::store::{self, query_number, run_sql};

/// Nothing that is deleted or updated can be vacuumed, as during a long `pg_dump`.
pub(super) fn hold_snapshot(options: &ScenarioOptions) -> Result<String> {
    let cluster = store::create_cluster(&[])?;
    let config = RunConfig { servers: 2, ..options.build_config(cluster.url(cluster.port)) };
    let mut scenario_run = ScenarioRun::start(options, config)?;
    let mut snapshot_session =
        ChildGuard(cluster.psql().stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?);
    let input = snapshot_session.0.stdin.as_mut().context("psql has no input")?;
    writeln!(input, "begin isolation level repeatable read; select count(*) from hooks.queues;")?;
    let held = "select count(*) from pg_stat_activity
        where state = 'idle in transaction' and backend_xmin is not null";
    scenario_run.wait_until("the snapshot is held", |_| {
        query_number(&cluster, held).is_ok_and(|count| count > 0)
    })?;

    let span = Duration::from_secs(options.quick_or_full(30, 180));
    let report = check_rows_read_are_stable(&cluster, &mut scenario_run, span)?;
    scenario_run.api.get("/ready")?;
    drop(snapshot_session);
    Ok(format!("held for {span:?}, {report}; {}", scenario_run.audit(0)?))
}

/// Plans are made while the tables are known to be empty, and kept while they fill.
pub(super) fn plan_on_empty_tables(options: &ScenarioOptions) -> Result<String> {
    let cluster = store::create_cluster(&["autovacuum = off"])?;
    let config = options.build_config(cluster.url(cluster.port));
    let traffic = config.traffic;
    let mut scenario_run = ScenarioRun::prepare(options, config)?;
    // These endpoints never respond, so unfinished deliveries accumulate too.
    let stuck =
        json!({"url": format!("http://{}{HANGING_PATH}", scenario_run.receiver), "uid": "stuck"});
    for tenant in 0..traffic.tenants {
        scenario_run.api.call(&format!("POST /app/t{tenant}/endpoint"), &stuck)?;
    }
    run_sql(&cluster, "vacuum analyze")?;
    scenario_run.publish(traffic);
    scenario_run.wait_until_caught_up()?;

    let span = Duration::from_secs(options.quick_or_full(30, 75));
    let report = check_rows_read_are_stable(&cluster, &mut scenario_run, span)?;
    for tenant in 0..traffic.tenants {
        scenario_run.api.call(&format!("DELETE /app/t{tenant}/endpoint/stuck"), &Value::Null)?;
    }
    Ok(format!("{report}; {}", scenario_run.audit(0)?))
}

/// Compares the rows read per event in the first and last thirds of `span`. A cost that grows with
/// table size increases fivefold between them.
fn check_rows_read_are_stable(
    cluster: &Cluster,
    scenario_run: &mut ScenarioRun<'_>,
    span: Duration,
) -> Result<String> {
    let read_counts = |scenario_run: &ScenarioRun<'_>| {
        let rows = "select (select sum(seq_tup_read) from pg_stat_user_tables)
            + (select sum(idx_tup_read) from pg_stat_user_indexes)";
        anyhow::Ok((
            query_number(cluster, rows)?,
            scenario_run.tracker.lock().accepted_count as u64,
        ))
    };
    let mut measure_third = || {
        let (rows, events) = read_counts(scenario_run)?;
        sleep(span / 3);
        scenario_run.wait_until_caught_up()?;
        read_counts(scenario_run).map(|after| (after.0 - rows) / (after.1 - events).max(1))
    };
    let first = measure_third()?;
    let _ = measure_third()?;
    let last = measure_third()?;
    let report = format!("{first} rows read for each event at first and {last} at last");
    ensure!(last <= 3 * first + 100, "{report}");
    Ok(report)
}
