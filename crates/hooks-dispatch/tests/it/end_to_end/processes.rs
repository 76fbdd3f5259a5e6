//! Two worker processes on one Postgres.
//!
//! A worker process is this test binary, started again on the same test with [`WORKER_VARIABLE`] set. Its
//! clock is manual: it reads each new time from its input, and prints [`IDLE_MARKER`] when idle.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use hooks_dispatch::{
    Clock, DeliveryId, DeliveryStatus, Dispatcher, EndpointConfig, EndpointId, ManualClock, Seek,
    StatusCode, Timestamp,
};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_test_support::receiver::{ReceivedRequest, Receiver};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::fixture::{build_dispatcher, create_event, get_only_delivery};

/// Holds the worker's name, which is its `User-Agent`, and the database's URL.
const WORKER_VARIABLE: &str = "HOOKS_TEST_WORKER";
const IDLE_MARKER: &str = "the worker is idle";
const ENDPOINT_COUNT: usize = 20;
const TEST_TIMEOUT: Duration = Duration::from_secs(300);

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn two_workers_share_50_000_events_and_deliver_each_once() {
    let Some(mut cluster) = Cluster::start_or_run_as_worker().await else { return };
    let mut published = Vec::new();
    let mut arrived = Vec::new();
    let mut counts_by_worker = BTreeMap::<String, usize>::new();
    for _ in 0..25 {
        published.extend(cluster.publish(2000).await);
        cluster.advance_one_second().await;
        for request in cluster.receiver.take_requests() {
            arrived.push(request.get_delivery_id());
            *counts_by_worker.entry(get_worker_name(&request).into()).or_default() += 1;
        }
    }
    // Wait until every lease could have expired, so that any duplicate is sent.
    for _ in 0..20 {
        cluster.advance_one_second().await;
    }
    arrived.extend(cluster.receiver.take_requests().iter().map(ReceivedRequest::get_delivery_id));

    arrived.sort_unstable();
    assert_eq!((published.len(), arrived.len()), (50_000, 50_000));
    assert!(arrived == published, "some deliveries were duplicated and others lost");
    assert!(
        counts_by_worker.len() == 2 && counts_by_worker.values().all(|share| *share > 10_000),
        "{counts_by_worker:?}"
    );
    cluster.assert_all_delivered().await;
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_killed_worker_loses_nothing_and_is_replaced_within_20_seconds() {
    let Some(mut cluster) = Cluster::start_or_run_as_worker().await else { return };
    // The workers rebalance the endpoints, and renew their leases shortly before the kill.
    for _ in 0..12 {
        cluster.publish(10 * ENDPOINT_COUNT).await;
        cluster.advance_one_second().await;
    }
    // An endpoint whose lease moved in the last second is served in the next.
    cluster.advance_one_second().await;
    cluster.receiver.take_requests();

    // The first worker dies with requests in flight, and a backlog behind them.
    let (stall_sender, mut stalled_requests) = mpsc::channel(1);
    cluster.receiver.respond_with(move |request| match get_worker_name(request) {
        "crashed" => stall_sender.try_send(()).ok().and(None),
        _ => Some(StatusCode::OK),
    });
    let mut missing = BTreeSet::from_iter(cluster.publish(5000).await);
    let mut crashed_worker = cluster.workers.remove(0);
    crashed_worker.set_clock(cluster.clock.now()).await;
    timeout(TEST_TIMEOUT, stalled_requests.recv())
        .await
        .expect("the first worker leases no endpoint");
    crashed_worker.child.kill().await.unwrap();

    let mut seconds = 0;
    while !missing.is_empty() {
        seconds += 1;
        assert!(seconds <= 20, "{} deliveries are still missing", missing.len());
        cluster.advance_one_second().await;
        for request in cluster
            .receiver
            .take_requests()
            .iter()
            .filter(|item| get_worker_name(item) == "survivor")
        {
            assert!(missing.remove(&request.get_delivery_id()), "the survivor sent one twice");
        }
    }
    assert!(
        seconds > 10,
        "taken over after {seconds} s, while the crashed worker's lease was valid"
    );
    cluster.assert_all_delivered().await;
}

fn get_worker_name(request: &ReceivedRequest) -> &str {
    request.get_header("user-agent")
}

/// A publisher and a receiver in this process, and two workers in others.
struct Cluster {
    workers: Vec<WorkerProcess>,
    clock: ManualClock,
    dispatcher: Dispatcher,
    endpoints: Vec<EndpointId>,
    receiver: Receiver,
    _database: TestDatabase,
}

impl Cluster {
    /// Starts the cluster. In a worker process, runs the worker instead and returns `None`.
    async fn start_or_run_as_worker() -> Option<Self> {
        if let Ok(role) = env::var(WORKER_VARIABLE) {
            let (name, url) = role.split_once(' ').unwrap();
            run_worker_process(name, url).await;
            return None;
        }
        let database = TestDatabase::create().await;
        let clock = ManualClock::new();
        let workers =
            ["crashed", "survivor"].map(|name| WorkerProcess::start(name, database.url()));
        let store = PostgresStore::connect(database.url()).await.unwrap();
        let dispatcher =
            build_dispatcher(Dispatcher::builder(store).master_key([1; 32].into()), &clock).await;
        let receiver = Receiver::start();
        let mut endpoints = Vec::new();
        for n in 0..ENDPOINT_COUNT {
            let config = EndpointConfig::new(receiver.url("/")).unwrap().topics([n.to_string()]);
            endpoints.push(dispatcher.register(config).await.unwrap().id);
        }
        let workers = workers.into();
        let mut cluster =
            Self { workers, clock, dispatcher, endpoints, receiver, _database: database };
        cluster.advance_one_second().await;
        Some(cluster)
    }

    /// Publishes to each endpoint in turn.
    async fn publish(&self, count: usize) -> Vec<DeliveryId> {
        let events = (0..count).map(|n| create_event().topic((n % ENDPOINT_COUNT).to_string()));
        let published = self.dispatcher.publish_all(events).await;
        published.into_iter().map(|published| get_only_delivery(&published.unwrap())).collect()
    }

    async fn advance_one_second(&mut self) {
        self.clock.advance(Duration::from_secs(1));
        for worker in &mut self.workers {
            worker.set_clock(self.clock.now()).await;
        }
        for worker in &mut self.workers {
            timeout(TEST_TIMEOUT, worker.idle()).await.expect("a worker is stuck");
        }
    }

    async fn assert_all_delivered(&self) {
        for &endpoint in &self.endpoints {
            for status in [DeliveryStatus::Unfinished, DeliveryStatus::Failed] {
                let remaining =
                    self.dispatcher.deliveries_to(endpoint, Some(status), Seek::oldest(1));
                assert_eq!(remaining.await.unwrap(), []);
            }
        }
    }
}

struct WorkerProcess {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl WorkerProcess {
    fn start(name: &str, url: &str) -> Self {
        // The test harness names each thread after its test.
        let test = thread::current().name().unwrap().to_owned();
        let mut child = Command::new(env::current_exe().unwrap())
            .args([&test, "--exact", "--ignored", "--nocapture"])
            .env(WORKER_VARIABLE, format!("{name} {url}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn set_clock(&mut self, time: Timestamp) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(format!("{time}\n").as_bytes()).await.unwrap();
    }

    async fn idle(&mut self) {
        while !self
            .output
            .next_line()
            .await
            .unwrap()
            .expect("the worker died")
            .ends_with(IDLE_MARKER)
        {}
    }
}

/// Runs a worker until standard input closes.
async fn run_worker_process(name: &str, url: &str) {
    let clock = ManualClock::new();
    let store = PostgresStore::connect(url).await.unwrap();
    // A long timeout prevents legitimate retries on a slow machine.
    let builder = Dispatcher::builder(store)
        .master_key([1; 32].into())
        .user_agent(name.parse().unwrap())
        .timeout(TEST_TIMEOUT);
    let worker = build_dispatcher(builder, &clock).await.start_worker();
    let mut times = BufReader::new(tokio::io::stdin()).lines();
    while let Some(time) = times.next_line().await.unwrap() {
        clock.set(time.parse().unwrap());
        worker.idle().await;
        println!("{IDLE_MARKER}");
    }
}
