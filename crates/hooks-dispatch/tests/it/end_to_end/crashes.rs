//! `kill -9` at random points in publishing, outbox routing, replay and pruning.
//!
//! The child process is this test binary, started on the same test with [`CHILD_VARIABLE`] set. It
//! runs all four workloads concurrently, and prints each operation that the store acknowledged.
//! This process receives the webhooks, kills the child, and finally checks every acknowledgement.
//!
//! `HOOKS_TEST_KILLS` sets the number of kills, and `HOOKS_TEST_SEED` seeds their timing.

use std::collections::{BTreeSet, HashMap};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use hooks_dispatch::{
    AttemptScope, Builder, Clock, Dispatcher, EndpointConfig, EndpointId, Error, Event,
    ManualClock, Repair, Seek, Sleep, Store, SystemClock, Timestamp,
};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_sqlite::SqliteStore;
use hooks_store::testing::FaultyStore;
use hooks_test_support::receiver::Receiver;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

/// The environment variable that holds the child's generation and the store's location.
const CHILD_VARIABLE: &str = "HOOKS_TEST_CRASH_CHILD";
/// The prefixes of the child's output lines. A payload follows, or a count after `pruned`.
const OPERATIONS: [&str; 4] = ["published", "outboxed", "resent", "pruned"];
const PATHS: [&str; 2] = ["/a", "/b"];
/// Each generation's clock is this far ahead of the previous one, whose leases have then expired.
const CLOCK_STEP: Duration = Duration::from_mins(10);
const TEST_TIMEOUT: Duration = Duration::from_mins(5);
/// The maximum number of iterations of each workload.
const MAX_ROUNDS: u32 = 5000;

#[tokio::test]
async fn no_accepted_event_is_lost_on_sqlite() {
    run_as_child_if_configured().await;
    let directory = tempfile::tempdir().unwrap();
    kill_and_check(directory.path().join("hooks.db").to_str().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn no_accepted_event_is_lost_on_postgres() {
    run_as_child_if_configured().await;
    kill_and_check(TestDatabase::create().await.url()).await;
}

async fn open_store(location: &str) -> (Arc<dyn Store>, Builder) {
    let store: Arc<dyn Store> = if location.ends_with("hooks.db") {
        Arc::new(SqliteStore::open(location).await.unwrap())
    } else {
        Arc::new(PostgresStore::connect(location).await.unwrap())
    };
    let builder = Dispatcher::builder(FaultyStore::new(store.clone(), |_| None))
        .master_key([1; 32].into())
        .allow_network("127.0.0.1/32".parse().unwrap())
        .timeout(TEST_TIMEOUT)
        .retention(Duration::from_micros(1));
    (store, builder)
}

fn read_setting(name: &str, default: u32) -> u32 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

async fn kill_and_check(location: &str) {
    let kill_count = read_setting("HOOKS_TEST_KILLS", 3);
    let seed = read_setting("HOOKS_TEST_SEED", 1);
    let receiver = Receiver::start();
    let mut endpoints = Vec::new();
    {
        // No connection stays open here, so each child process has to recover the store itself.
        let dispatcher = open_store(location).await.1.build().await.unwrap();
        for path in PATHS {
            let config = EndpointConfig::new(receiver.url(path)).unwrap();
            endpoints.push(dispatcher.register(config).await.unwrap().id);
        }
    }
    let mut random = fastrand::Rng::with_seed(seed.into());
    let mut acknowledgements = Vec::new();
    for generation in 0..kill_count {
        acknowledgements.extend(run_and_kill(generation, location, &mut random).await);
    }
    timeout(TEST_TIMEOUT, drain_and_check(location, kill_count, &endpoints))
        .await
        .expect("the last worker is stuck");

    let mut request_counts = HashMap::<_, u32>::new();
    for request in receiver.take_requests() {
        let payload = String::from_utf8(request.body.to_vec()).unwrap();
        assert!(payload.starts_with('[') && payload.ends_with(']'), "{payload:?} was sent");
        *request_counts.entry((request.uri.path().to_owned(), payload)).or_default() += 1;
    }
    for (operation, payload) in
        acknowledgements.iter().filter(|(operation, _)| *operation != "pruned")
    {
        let expected_count = if *operation == "resent" { [2, 1] } else { [1, 1] };
        for (path, expected_count) in PATHS.into_iter().zip(expected_count) {
            let count =
                request_counts.get(&(path.to_owned(), payload.clone())).copied().unwrap_or(0);
            assert!(
                count >= expected_count,
                "{payload}, {operation}, reached {path} {count} times; seed {seed}"
            );
        }
    }
    println!("{} acknowledgements held across {kill_count} kills", acknowledgements.len());
}

/// Kills a child process at a random time after it has acknowledged every kind of operation, and
/// returns its acknowledgements.
async fn run_and_kill(
    generation: u32,
    location: &str,
    random: &mut fastrand::Rng,
) -> Vec<(&'static str, String)> {
    // The test harness names each thread after its test.
    let test = thread::current().name().unwrap().to_owned();
    let mut child = Command::new(env::current_exe().unwrap())
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .env(CHILD_VARIABLE, format!("{generation} {location}"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut acknowledgements = Vec::new();
    let mut missing = BTreeSet::from(OPERATIONS);
    let mut remaining_lines = random.u32(..100);
    let delay = Duration::from_micros(random.u64(..20_000));
    while !missing.is_empty() || remaining_lines > 0 {
        let line = timeout(TEST_TIMEOUT, lines.next_line())
            .await
            .expect("the child process printed nothing before the timeout");
        let Some(acknowledgement) =
            parse_acknowledgement(&line.unwrap().expect("the child process exited unexpectedly"))
        else {
            continue;
        };
        remaining_lines -= u32::from(missing.is_empty());
        missing.remove(acknowledgement.0);
        acknowledgements.push(acknowledgement);
    }
    sleep(delay).await;
    child.kill().await.unwrap();
    while let Some(line) = lines.next_line().await.unwrap() {
        acknowledgements.extend(parse_acknowledgement(&line));
    }
    acknowledgements
}

fn parse_acknowledgement(line: &str) -> Option<(&'static str, String)> {
    OPERATIONS.into_iter().find_map(|operation| {
        Some((operation, line.split_once(&format!("{operation}: "))?.1.into()))
    })
}

/// Delivers the remaining events, lets them expire, and asserts that the store is empty.
async fn drain_and_check(location: &str, generation_count: u32, endpoints: &[EndpointId]) {
    let (store, builder) = open_store(location).await;
    let clock = ManualClock::at(OffsetClock(generation_count * CLOCK_STEP).now());
    let dispatcher = builder.clock(clock.clone()).build().await.unwrap();
    let worker = dispatcher.start_worker();
    for _ in 0..4 {
        worker.idle().await;
        clock.advance(Duration::from_hours(25));
    }
    worker.idle().await;
    assert_eq!(store.outbox().unwrap().read_outbox(1, 1).await.unwrap(), []);
    assert_eq!(dispatcher.events(Seek::oldest(1)).await.unwrap(), []);
    // A delivery that had lost its event could never be pruned, and would show here.
    for &endpoint in endpoints {
        assert_eq!(dispatcher.deliveries_to(endpoint, None, Seek::oldest(1)).await.unwrap(), []);
        let attempts = store.list_attempts(AttemptScope::Endpoint(endpoint), None, Seek::oldest(1));
        assert_eq!(attempts.await.unwrap(), []);
    }
}

/// The system clock plus a fixed offset.
struct OffsetClock(Duration);

impl Clock for OffsetClock {
    fn now(&self) -> Timestamp {
        SystemClock.now() + self.0
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        SystemClock.sleep_until(time - self.0)
    }
}

/// In a child process, runs the workloads and never returns.
async fn run_as_child_if_configured() {
    let Ok(role) = env::var(CHILD_VARIABLE) else { return };
    let (generation, location) = role.split_once(' ').unwrap();
    let generation: u32 = generation.parse().unwrap();
    let (store, builder) = open_store(location).await;
    let dispatcher = builder.clock(OffsetClock(generation * CLOCK_STEP)).build().await.unwrap();
    let _worker = dispatcher.start_worker();
    let workload = ChildWorkload { generation, dispatcher, store };
    let work = async {
        tokio::join!(
            workload.publish(),
            workload.write_outbox(),
            workload.resend(),
            workload.replay(),
            workload.prune()
        )
    };
    let mut input = tokio::io::stdin();
    let mut discarded_input = Vec::new();
    tokio::select! {
        _ = work => {}
        // The input ends if the test has died.
        _ = input.read_to_end(&mut discarded_input) => {}
    }
    std::process::exit(1);
}

struct ChildWorkload {
    generation: u32,
    dispatcher: Dispatcher,
    store: Arc<dyn Store>,
}

impl ChildWorkload {
    fn events(&self, series: u32) -> impl Iterator<Item = (String, Event)> {
        (0..MAX_ROUNDS).map(move |n| {
            let payload = format!("[{}, {series}, {n}]", self.generation);
            (payload.clone(), Event::new("count", payload.clone()).idempotency_key(payload))
        })
    }

    async fn publish(&self) {
        for (payload, event) in self.events(0) {
            self.dispatcher.publish(event).await.unwrap();
            println!("published: {payload}");
            sleep(Duration::from_millis(5)).await;
        }
    }

    async fn write_outbox(&self) {
        for (payload, event) in self.events(1) {
            self.store
                .outbox()
                .unwrap()
                .write_outbox(&"default".into(), &event)
                .await
                .unwrap()
                .unwrap();
            println!("outboxed: {payload}");
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Resends each event to the first endpoint as soon as it is delivered, unless it is pruned.
    async fn resend(&self) {
        for (payload, event) in self.events(2) {
            let id = self.dispatcher.publish(event).await.unwrap().deliveries().next().unwrap();
            let resend = async {
                self.dispatcher.outcome(id).await?;
                self.dispatcher.resend(id).await
            };
            match resend.await {
                Ok(()) => println!("resent: {payload}"),
                Err(error) => assert!(matches!(error, Error::UnknownEvent(_)), "{error}"),
            }
        }
    }

    /// Replays all deliveries to the second endpoint that are not yet pruned.
    async fn replay(&self) {
        let endpoint = self.dispatcher.endpoints(Seek::newest(1)).await.unwrap()[0].id;
        for _ in 0..MAX_ROUNDS {
            let task = self.dispatcher.repair(endpoint, Repair::replay(None)).await.unwrap();
            self.dispatcher.wait_for_task(task.id).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// The worker prunes too, but only once a second.
    async fn prune(&self) {
        for _ in 0..MAX_ROUNDS {
            let removed = self.dispatcher.prune(self.dispatcher.now()).await.unwrap();
            if removed > 0 {
                println!("pruned: {removed}");
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}
