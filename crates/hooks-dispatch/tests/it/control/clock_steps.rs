//! Steps of the wall clock, and nodes whose clocks differ.

use std::sync::atomic::AtomicUsize;

use hooks_dispatch::testing::ScriptedTransport;
use hooks_dispatch::{
    Breaker, Clock, Jitter, ManualClock, Policy, Rate, Repair, Seek, Sleep, TaskStatus, Timestamp,
};

use super::*;

test_every_store!(
    a_crash_while_the_clock_was_ahead_delays_takeover_no_longer,
    a_rate_limit_lasts_its_own_length,
    a_retry_after_lasts_its_own_length,
    a_probe_delay_lasts_its_own_length,
    a_retry_delay_lasts_its_own_length,
    the_retry_delay_of_an_ordered_endpoint_lasts_its_own_length,
    a_backlog_of_retries_is_restarted_and_scheduled_events_keep_their_times,
    a_resend_from_before_the_step_is_sent,
    a_resend_from_a_node_that_is_ahead_can_be_repeated,
    a_request_in_flight_keeps_its_duration_and_its_retry_delay,
    a_repair_includes_the_events_from_a_clock_that_was_ahead,
    workers_whose_clocks_differ_keep_their_leases,
    a_worker_that_is_behind_leaves_the_waits_of_a_live_worker_alone,
    a_forward_step_does_not_shorten_the_grace_period,
    a_forward_step_prunes_nothing_for_a_day,
    an_erasure_takes_no_longer,
    a_clock_without_a_monotonic_clock_may_go_back,
);

const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(20);
const DELAY: Duration = Duration::from_secs(40);

/// What the worker is doing when the clock goes back.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Situation {
    Leased,
    Released,
    ShutDown,
    Crashed,
}

const SITUATIONS: [Situation; 4] =
    [Situation::Leased, Situation::Released, Situation::ShutDown, Situation::Crashed];

/// Sets the clock back by an hour in `situation`, and starts a new worker if that stops it.
async fn step_back(mut kit: TestKit, situation: Situation) -> TestKit {
    let step_clock = |clock: &ManualClock| clock.step_to(clock.now() - HOUR);
    match situation {
        Situation::Leased => {}
        Situation::Released => kit.run_for(6 * SECOND).await,
        Situation::ShutDown | Situation::Crashed => {
            if situation == Situation::Crashed {
                kit.worker.abort().await;
            } else {
                kit.worker.shutdown(SECOND).await;
            }
            step_clock(&kit.clock);
            kit.worker = kit.dispatcher.start_worker();
            return kit;
        }
    }
    step_clock(&kit.clock);
    kit
}

/// Runs the worker until it sends a request, for at most two minutes, and returns how long it took.
async fn measure_time_to_request(kit: &TestKit) -> Duration {
    let start = kit.clock.now();
    kit.transport.take_sent();
    while kit.transport.sent().is_empty() && kit.clock.now() < start + 2 * MINUTE {
        kit.run_for(5 * SECOND).await;
    }
    kit.transport.sent().first().expect("no request in two minutes").at.since(start)
}

/// In each situation, sends `event_count` events to an endpoint whose first response is `answer`,
/// which must start a wait of [`DELAY`]. Asserts that the wait starts again when the clock goes back.
async fn assert_wait_restarts(
    backend: Backend,
    config: EndpointConfig,
    answer: Answer,
    event_count: usize,
) {
    let mut kit = create_kit(&backend).await;
    for situation in SITUATIONS {
        let tenant = kit.dispatcher.tenant(format!("{situation:?}"));
        register_endpoint(&tenant, config.clone().max_in_flight(1)).await;
        kit.transport.script([answer.clone()]);
        publish_events(&tenant, (0..event_count).map(create_numbered_event)).await;
        kit.run_until_idle().await;
        assert_eq!(kit.transport.take_sent().len(), 1, "{situation:?}");

        kit = step_back(kit, situation).await;
        let takeover = if situation == Situation::Crashed { TAKEOVER_TIMEOUT } else { SECOND };
        let elapsed = measure_time_to_request(&kit).await;
        assert!((DELAY..=DELAY + takeover).contains(&elapsed), "{situation:?}: {elapsed:?}");
        kit.run_for(2 * HOUR).await;
        kit.transport.take_sent();
    }
}

fn create_policy(retry_delay: Duration) -> Policy {
    Policy::table([retry_delay]).jitter(Jitter::None)
}

async fn a_rate_limit_lasts_its_own_length(backend: Backend) {
    let mut config = configure_endpoint("a");
    config.rate_limit = Some(Rate { requests: 1, per: DELAY });
    assert_wait_restarts(backend, config, Answer::status(200), 2).await;
}

async fn a_retry_after_lasts_its_own_length(backend: Backend) {
    let config = configure_endpoint("a").policy(create_policy(DAY).max_attempts(1));
    let answer = Answer::status(429).retry_after(&DELAY.as_secs().to_string());
    assert_wait_restarts(backend, config, answer, 2).await;
}

async fn a_probe_delay_lasts_its_own_length(backend: Backend) {
    let breaker = Breaker { threshold: 1, first_probe: DELAY, longest_probe: DELAY };
    let config = configure_endpoint("a").policy(create_policy(SECOND).breaker(breaker));
    assert_wait_restarts(backend, config, Answer::status(500), 1).await;
}

async fn a_retry_delay_lasts_its_own_length(backend: Backend) {
    let config = configure_endpoint("a").policy(create_policy(DELAY));
    assert_wait_restarts(backend, config, Answer::status(500), 1).await;
}

async fn the_retry_delay_of_an_ordered_endpoint_lasts_its_own_length(backend: Backend) {
    let config = configure_endpoint("a").policy(create_policy(DELAY)).ordered();
    assert_wait_restarts(backend, config, Answer::status(500), 2).await;
}

async fn a_crash_while_the_clock_was_ahead_delays_takeover_no_longer(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script([Answer::hang()]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    let kit = step_back(kit, Situation::Crashed).await;
    let elapsed = measure_time_to_request(&kit).await;
    assert!(elapsed <= TAKEOVER_TIMEOUT, "{elapsed:?}");
    assert!(get_state(&kit, id).await.is_delivered());
}

async fn a_backlog_of_retries_is_restarted_and_scheduled_events_keep_their_times(backend: Backend) {
    const RETRY_COUNT: usize = 600;
    let kit = create_kit(&backend).await;
    let policy = create_policy(DELAY).breaker(None);
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a").policy(policy)).await;
    // These come first in the scheduled queue, so its first page shows no retry.
    let deliver_at = kit.clock.now() + 30 * SECOND;
    let scheduled = (0..5).map(|number| create_numbered_event(number).deliver_at(deliver_at));
    publish_events(&kit.dispatcher, scheduled).await;
    kit.transport.script(vec![Answer::status(500); RETRY_COUNT]);
    publish_events(&kit.dispatcher, (0..RETRY_COUNT).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(kit.transport.take_sent().len(), RETRY_COUNT);
    kit.dispatcher.reset_breaker(endpoint).await.unwrap();

    let kit = step_back(kit, Situation::ShutDown).await;
    kit.run_for(DELAY).await;
    assert_eq!(kit.transport.take_sent().len(), RETRY_COUNT);
    assert!(!kit.dispatcher.endpoint(endpoint).await.unwrap().health.needs_rescan);
    kit.run_for(HOUR).await;
    assert_eq!(Vec::from_iter(kit.transport.sent().iter().map(|sent| sent.at)), [deliver_at; 5]);
}

async fn a_resend_from_before_the_step_is_sent(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;
    kit.transport.script([Answer::hang()]);
    kit.dispatcher.resend(id).await.unwrap();
    kit.run_until_idle().await;

    let kit = step_back(kit, Situation::Crashed).await;
    let elapsed = measure_time_to_request(&kit).await;
    assert!(elapsed <= TAKEOVER_TIMEOUT, "{elapsed:?}");
}

async fn a_resend_from_a_node_that_is_ahead_can_be_repeated(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    let ahead = backend.create_builder().clock(ManualClock::at(kit.clock.now() + HOUR));
    ahead.build().await.unwrap().resend(id).await.unwrap();
    kit.dispatcher.resend(id).await.unwrap();
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["1", "1"]);
}

async fn a_request_in_flight_keeps_its_duration_and_its_retry_delay(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").policy(create_policy(DELAY))).await;
    for time in [kit.clock.now() + DAY, kit.clock.now() - DAY] {
        kit.transport.script([Answer::status(500).after(2 * SECOND)]);
        let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
        kit.run_until_idle().await;
        kit.clock.step_to(time);
        kit.run_for(MINUTE).await;

        let attempts = kit.dispatcher.attempts(id).await.unwrap();
        let mut times = Vec::from_iter(attempts.iter().map(|it| (it.at, it.duration)));
        times.sort();
        assert_eq!(times, [(time, 2 * SECOND), (time + 2 * SECOND + DELAY, Duration::ZERO)]);
    }
}

async fn a_repair_includes_the_events_from_a_clock_that_was_ahead(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script([Answer::status(404)]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    let kit = step_back(kit, Situation::ShutDown).await;
    // A new node has not issued the id of that event.
    let node = build_node(&kit, backend.create_builder()).await;
    let task = node.repair(endpoint, Repair::replay_failed()).await.unwrap();
    kit.run_for(2 * SECOND).await;
    assert_eq!(node.task(task.id).await.unwrap().status, TaskStatus::Finished);
    assert!(get_state(&kit, id).await.is_delivered());
}

/// A node with its own clock and transport, which counts how often its worker joins.
struct SkewedNode {
    dispatcher: Dispatcher,
    clock: ManualClock,
    transport: ScriptedTransport,
    worker: Worker,
    join_count: Arc<AtomicUsize>,
}

impl SkewedNode {
    async fn start(backend: &Backend, time: Timestamp) -> Self {
        let join_count = Arc::new(AtomicUsize::new(0));
        let counter = join_count.clone();
        let builder = backend.create_faulty_builder(move |method| {
            counter.fetch_add(usize::from(method == "join"), Ordering::SeqCst);
            None
        });
        let clock = ManualClock::at(time);
        let transport = ScriptedTransport::new(clock.clone());
        let builder = builder.clock(clock.clone()).transport(transport.clone());
        let dispatcher = builder.build().await.unwrap();
        let worker = dispatcher.start_worker();
        worker.idle().await;
        Self { dispatcher, clock, transport, worker, join_count }
    }
}

async fn run_nodes(nodes: &[&SkewedNode], seconds: u32) {
    for _ in 0..seconds {
        for node in nodes {
            node.transport.run_for(&[&node.worker], SECOND).await;
        }
    }
}

async fn workers_whose_clocks_differ_keep_their_leases(backend: Backend) {
    let start = ManualClock::new().now();
    let ahead = SkewedNode::start(&backend, start + HOUR).await;
    let behind = SkewedNode::start(&backend, start).await;
    let nodes = [&ahead, &behind];
    let get_join_counts = || nodes.map(|node| node.join_count.load(Ordering::SeqCst));
    run_nodes(&nodes, 20).await;
    for time in [start + DAY, start - DAY] {
        behind.clock.step_to(time);
        run_nodes(&nodes, 20).await;
    }
    assert_eq!(get_join_counts(), [1, 1]);

    // A worker that starts an hour ahead cannot tell its peers from dead ones, but only once.
    let third = SkewedNode::start(&backend, start + 2 * HOUR).await;
    run_nodes(&[&ahead, &behind, &third], 20).await;
    assert_eq!(get_join_counts(), [2, 2]);
    assert_eq!(third.join_count.load(Ordering::SeqCst), 1);
}

async fn a_worker_that_is_behind_leaves_the_waits_of_a_live_worker_alone(backend: Backend) {
    let start = ManualClock::new().now();
    let ahead = SkewedNode::start(&backend, start + HOUR).await;
    let config = configure_endpoint("a").policy(create_policy(DELAY));
    register_endpoint(&ahead.dispatcher, config).await;
    ahead.transport.script([Answer::status(500)]);
    publish_event(&ahead.dispatcher, create_numbered_event(1)).await;
    run_nodes(&[&ahead], 1).await;

    let behind = SkewedNode::start(&backend, start).await;
    run_nodes(&[&ahead, &behind], 45).await;
    let times = Vec::from_iter(ahead.transport.sent().iter().map(|sent| sent.at));
    assert_eq!(times, [start + HOUR, start + HOUR + DELAY]);
    assert!(behind.transport.sent().is_empty());
}

async fn a_forward_step_does_not_shorten_the_grace_period(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").at_most_once()).await;
    kit.transport.script([Answer::status(200).after(3 * SECOND)]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    let mut shutdown = Box::pin(kit.worker.shutdown(MINUTE));
    for step in [Duration::ZERO, HOUR, HOUR] {
        assert!(tokio::time::timeout(SECOND / 20, &mut shutdown).await.is_err());
        kit.clock.step_to(kit.clock.now() + step);
        kit.clock.advance(SECOND);
    }
    assert_eq!(shutdown.await.aborted_request_count, 0);
    assert!(kit.dispatcher.delivery(id).await.unwrap().state.is_delivered());
}

async fn a_forward_step_prunes_nothing_for_a_day(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    kit.clock.step_to(kit.clock.now() + 365 * DAY);
    for (duration, expected_count) in [(23 * HOUR, 1), (2 * HOUR, 0)] {
        kit.run_for(duration).await;
        assert_eq!(kit.dispatcher.events(Seek::oldest(1)).await.unwrap().len(), expected_count);
    }
}

async fn an_erasure_takes_no_longer(backend: Backend) {
    let kit = create_kit(&backend).await;
    let tenant = kit.dispatcher.tenant("erased");
    register_endpoint(&tenant, configure_endpoint("a")).await;
    let id = tenant.erase_tenant().await.unwrap();

    let kit = step_back(kit, Situation::ShutDown).await;
    for (duration, expected) in [(59 * SECOND, true), (SECOND, false)] {
        kit.run_for(duration).await;
        assert_eq!(kit.dispatcher.is_erasing(id).await.unwrap(), expected);
    }
}

/// A clock that implements only the required methods.
struct PlainClock(ManualClock);

impl Clock for PlainClock {
    fn now(&self) -> Timestamp {
        self.0.now()
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        self.0.sleep_until(time)
    }
}

async fn a_clock_without_a_monotonic_clock_may_go_back(backend: Backend) {
    let clock = ManualClock::new();
    let transport = ScriptedTransport::new(clock.clone());
    let builder = backend.create_builder().clock(PlainClock(clock.clone()));
    let dispatcher = builder.transport(transport.clone()).build().await.unwrap();
    let worker = dispatcher.start_worker();
    register_endpoint(&dispatcher, configure_endpoint("a").policy(create_policy(DELAY))).await;
    transport.script([Answer::status(500)]);
    publish_event(&dispatcher, create_numbered_event(1)).await;
    transport.run_until_idle(&[&worker]).await;

    clock.step_to(clock.now() - HOUR);
    transport.run_for(&[&worker], DELAY).await;
    assert_eq!(transport.sent().len(), 2);
}
