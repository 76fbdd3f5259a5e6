//! Ordering keys. An event's payload is its number, and a key is a range of a thousand numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use hooks_dispatch::{Clock, DeliveryStatus, Policy, Reason, Repair, Seek, Why};
use hooks_store::model::{QueueKind, QueueRead};
use hooks_store::testing::Fault;

use super::*;

test_every_store!(
    keys_are_sent_side_by_side_and_each_in_order,
    a_failing_key_blocks_only_itself,
    a_long_backlog_of_one_key_delays_no_other,
    a_backlog_without_keys_stays_in_place_until_a_key_follows,
    a_batch_has_one_key_and_a_failed_one_keeps_its_order,
    cancelling_or_erasing_the_head_frees_its_key,
    a_resend_keeps_its_position_and_a_replay_joins_the_end,
    switching_ordering_off_frees_blocked_deliveries,
    switching_ordering_on_orders_what_is_queued,
    removing_the_endpoint_ends_blocked_deliveries,
    order_holds_under_random_faults,
);

const KEY_SIZE: usize = 1000;

fn create_keyed_event(number: usize) -> Event {
    create_numbered_event(number).ordering_key(format!("key-{}", number / KEY_SIZE))
}

/// The numbers of `round_count` events for each of `keys`, with the keys taking turns.
fn list_interleaved(keys: Range<usize>, round_count: usize) -> impl Iterator<Item = usize> {
    (0..round_count).flat_map(move |round| keys.clone().map(move |key| key * KEY_SIZE + round))
}

async fn publish_numbers(
    kit: &TestKit,
    numbers: impl IntoIterator<Item = usize>,
) -> Vec<DeliveryId> {
    publish_events(&kit.dispatcher, numbers.into_iter().map(create_keyed_event)).await
}

fn take_numbers(kit: &TestKit) -> Vec<usize> {
    kit.transport.take_sent().iter().flat_map(parse_numbers).collect()
}

fn group_by_key(numbers: impl IntoIterator<Item = usize>) -> BTreeMap<usize, Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for number in numbers {
        groups.entry(number / KEY_SIZE).or_default().push(number);
    }
    groups
}

fn configure_ordered() -> EndpointConfig {
    configure_endpoint("a").ordered().policy(Policy::table([HOUR, HOUR]))
}

/// Responds with 500 to requests with the event `failing`, and to others with 200.
fn fail_number(kit: &TestKit, failing: usize) {
    kit.transport.answer_with(move |sent| {
        Answer::status(if parse_numbers(sent).contains(&failing) { 500 } else { 200 })
    });
}

async fn set_ordered(kit: &TestKit, endpoint: EndpointId, is_ordered: bool) {
    let update = kit.dispatcher.update_endpoint(endpoint, |config| {
        config.mode.ordered = is_ordered;
        Ok(())
    });
    update.await.unwrap();
}

async fn count_queued(backend: &Backend, endpoint: EndpointId, queue: QueueKind) -> usize {
    let read = QueueRead::from_start(endpoint, queue, 100_000);
    backend.store.read_queues(&[read]).await.unwrap()[0].len()
}

async fn keys_are_sent_side_by_side_and_each_in_order(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered().max_in_flight(16)).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_numbers(&kit, list_interleaved(0..40, 8)).await;
    kit.run_for(3 * SECOND).await;
    // There are more keys than the window, so nothing needs to move.
    assert_eq!(count_queued(&backend, endpoint, QueueKind::Blocked).await, 0);
    kit.run_for(25 * SECOND).await;

    let sent = kit.transport.sent();
    assert_eq!(compute_peak_concurrency(&sent, SECOND), 16);
    for key in 0..40 {
        let of_key = sent.iter().filter(|sent| parse_numbers(sent)[0] / KEY_SIZE == key);
        assert_eq!(compute_peak_concurrency(of_key, SECOND), 1);
    }
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key(list_interleaved(0..40, 8)));
}

async fn a_failing_key_blocks_only_itself(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered()).await;
    fail_number(&kit, 1);
    let ids = publish_numbers(&kit, [0, 1, 2, 1000, 1001]).await;
    kit.run_for(MINUTE).await;
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key([0, 1, 1000, 1001]));

    replace_worker(&mut kit).abort().await;
    let later = publish_numbers(&kit, [3, 1002]).await;
    publish_event(&kit.dispatcher, create_numbered_event(9000)).await;
    kit.run_for(MINUTE).await;
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key([1002, 9000]));
    for waiting in [ids[2], later[0]] {
        let why = kit.dispatcher.why(waiting.event, endpoint).await.unwrap();
        assert_eq!(why, Why::Blocked { by: ids[1].event });
        assert!(why.to_string().contains(&ids[1].event.to_string()), "{why}");
    }
    let why = kit.dispatcher.why(ids[1].event, endpoint).await.unwrap();
    assert!(matches!(why, Why::Retrying { .. }), "{why}");
    assert_eq!(kit.dispatcher.backlog(endpoint).await.unwrap().unfinished, 3);

    kit.run_for(3 * HOUR).await;
    assert_eq!(take_numbers(&kit), [1, 1, 2, 3]);
    assert_eq!(get_state(&kit, ids[1]).await.reason(), Some(Reason::Exhausted));
    assert_eq!(kit.dispatcher.backlog(endpoint).await.unwrap().unfinished, 0);
}

async fn a_long_backlog_of_one_key_delays_no_other(backend: Backend) {
    let load_count = Arc::new(AtomicUsize::new(0));
    let counter = load_count.clone();
    let builder = backend.create_faulty_builder(move |method| {
        counter.fetch_add(usize::from(method == "get_events"), Ordering::SeqCst);
        None
    });
    let mut kit = TestKit::with(builder).await.unwrap();
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered()).await;
    kit.transport.script([Answer::hang()]);
    let ids = publish_numbers(&kit, 0..900).await;
    kit.run_until_idle().await;
    publish_numbers(&kit, [1000, 1001]).await;
    kit.run_until_idle().await;
    assert_eq!(take_numbers(&kit), [0, 1000, 1001]);
    // Only the deliveries in memory stay there: a buffer of 256, and those in flight.
    assert!(count_queued(&backend, endpoint, QueueKind::Ready).await < 260);
    assert!(load_count.load(Ordering::SeqCst) < 5);
    let why = kit.dispatcher.why(ids[800].event, endpoint).await.unwrap();
    assert_eq!(why, Why::Blocked { by: ids[0].event });

    // The next owner finds the start of the key in the ready queue, and the rest blocked.
    replace_worker(&mut kit).abort().await;
    kit.run_for(MINUTE).await;
    assert_eq!(take_numbers(&kit), Vec::from_iter(0..900));
}

async fn a_backlog_without_keys_stays_in_place_until_a_key_follows(backend: Backend) {
    let kit = create_kit(&backend).await;
    let other_node = build_node(&kit, backend.create_builder()).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered()).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_events(&kit.dispatcher, (0..300).map(create_numbered_event)).await;
    kit.run_for(3 * SECOND).await;
    assert_eq!(count_queued(&backend, endpoint, QueueKind::Blocked).await, 0);

    publish_event(&other_node, create_keyed_event(1000)).await;
    kit.run_for(4 * SECOND).await;
    assert!(kit.transport.sent().iter().any(|sent| sent.body == "1000"));
    respond_always(&kit, Answer::status(200));
    kit.run_for(MINUTE).await;
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key((0..300).chain([1000])));
}

async fn a_batch_has_one_key_and_a_failed_one_keeps_its_order(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_ordered().batched()).await;
    fail_number(&kit, 0);
    publish_numbers(&kit, list_interleaved(0..2, 300)).await;
    kit.run_for(MINUTE).await;
    let mut sent = kit.transport.take_sent();
    let failed = sent.extract_if(.., |sent| parse_numbers(sent)[0] == 0).next().unwrap();
    assert!(parse_numbers(&failed).iter().all(|number| *number < KEY_SIZE));
    assert!(sent.iter().flat_map(parse_numbers).eq(1000..1300));

    respond_always(&kit, Answer::status(200));
    kit.run_for(2 * HOUR).await;
    assert!(kit.transport.sent().len() <= 5);
    assert_eq!(take_numbers(&kit), Vec::from_iter(0..300));
}

async fn cancelling_or_erasing_the_head_frees_its_key(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered()).await;
    kit.transport.answer_with(|sent| {
        Answer::status(if parse_numbers(sent)[0].is_multiple_of(KEY_SIZE) { 500 } else { 200 })
    });
    let erased = publish_numbers(&kit, [0]).await[0];
    let mut cancelled = create_keyed_event(1000);
    cancelled.event_type = "obsolete".into();
    publish_event(&kit.dispatcher, cancelled).await;
    publish_numbers(&kit, [1, 2, 1001, 1002]).await;
    kit.run_for(MINUTE).await;
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key([0, 1000]));

    kit.dispatcher.erase_payload(erased.event).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_numbers(&kit), [1, 2]);
    let task = kit.dispatcher.repair(endpoint, Repair::cancel().event_types(["obsolete"])).await;
    kit.dispatcher.wait_for_task(task.unwrap().id).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_numbers(&kit), [1001, 1002]);
}

async fn a_resend_keeps_its_position_and_a_replay_joins_the_end(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_ordered()).await;
    fail_number(&kit, 1);
    let ids = publish_numbers(&kit, [0, 1, 2, 1000]).await;
    kit.run_for(MINUTE).await;
    kit.transport.take_sent();

    kit.dispatcher.resend(ids[0]).await.unwrap();
    kit.dispatcher.resend(ids[3]).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_numbers(&kit), [1000]);
    respond_always(&kit, Answer::status(200));
    kit.dispatcher.resend(ids[1]).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_numbers(&kit), [1, 2, 0]);
}

async fn switching_ordering_off_frees_blocked_deliveries(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered()).await;
    fail_number(&kit, 0);
    publish_numbers(&kit, 0..600).await;
    kit.run_for(MINUTE).await;
    assert_eq!(take_numbers(&kit), [0]);

    set_ordered(&kit, endpoint, false).await;
    kit.run_for(MINUTE).await;
    assert_eq!(BTreeSet::from_iter(take_numbers(&kit)), BTreeSet::from_iter(1..600));
    respond_always(&kit, Answer::status(200));
    kit.run_for(2 * HOUR).await;
    assert_eq!(take_numbers(&kit), [0]);
}

async fn switching_ordering_on_orders_what_is_queued(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_numbers(&kit, (0..10).chain(1000..1010)).await;
    kit.run_until_idle().await;
    assert_eq!(take_numbers(&kit), [0, 1]);

    set_ordered(&kit, endpoint, true).await;
    kit.run_until_idle().await;
    assert_eq!(take_numbers(&kit), [0; 0]);
    kit.run_for(MINUTE).await;
    assert_eq!(compute_peak_concurrency(&kit.transport.sent(), SECOND), 2);
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key((2..10).chain(1000..1010)));
}

async fn removing_the_endpoint_ends_blocked_deliveries(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered()).await;
    fail_number(&kit, 0);
    let ids = publish_numbers(&kit, 0..600).await;
    kit.run_for(MINUTE).await;
    kit.dispatcher.remove_endpoint(endpoint).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_numbers(&kit), [0]);
    assert_eq!(get_state(&kit, ids[599]).await.reason(), Some(Reason::EndpointRemoved));
    assert_eq!(count_queued(&backend, endpoint, QueueKind::Blocked).await, 0);
}

/// Each event must succeed before the next of its key starts, while requests fail, store calls fail
/// or lose their replies, and the endpoint is disabled and enabled.
async fn order_holds_under_random_faults(backend: Backend) {
    let fault_random = parking_lot::Mutex::new(fastrand::Rng::with_seed(1));
    let builder = backend.create_faulty_builder(move |method| {
        let is_worker_call = ["settle", "update_leases", "read_queues"].contains(&method);
        match fault_random.lock().u8(..60) {
            0 if is_worker_call => Some(Fault::Reject),
            1 if is_worker_call => Some(Fault::LoseReply),
            _ => None,
        }
    });
    let mut kit = TestKit::with(builder).await.unwrap();
    let mut policy = Policy::table([SECOND]);
    policy.max_attempts = None;
    let config = configure_endpoint("a").ordered().policy(policy).max_in_flight(8);
    let endpoint = register_endpoint(&kit.dispatcher, config).await;

    // For each key: the next number that must succeed, and when its last request ends.
    let progress = Arc::new(parking_lot::Mutex::new(BTreeMap::new()));
    let violations = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let mut random = fastrand::Rng::with_seed(2);
    let mut response_random = random.fork();
    let (receiver_progress, receiver_violations) = (progress.clone(), violations.clone());
    kit.transport.answer_with(move |sent| {
        let numbers = parse_numbers(sent);
        let key = numbers[0] / KEY_SIZE;
        let mut progress = receiver_progress.lock();
        let (next, busy_until) = progress.entry(key).or_insert((key * KEY_SIZE, sent.at));
        if sent.at < *busy_until || !numbers.iter().copied().eq(*next..*next + numbers.len()) {
            receiver_violations.lock().push(format!("{numbers:?} in place of {next}"));
        }
        let delay = SECOND / 2 * response_random.u32(..2);
        let is_accepted = response_random.u8(..8) > 0;
        *busy_until = sent.at + delay;
        *next += if is_accepted { numbers.len() } else { 0 };
        Answer::status(if is_accepted { 200 } else { 500 }).after(delay)
    });

    let mut counts = [0; 12];
    for _ in 0..12 {
        let burst_key = random.usize(..counts.len());
        let keys = (0..70).map(|index| if index < 50 { burst_key } else { random.usize(..12) });
        let numbers = Vec::from_iter(keys.map(|key| {
            counts[key] += 1;
            key * KEY_SIZE + counts[key] - 1
        }));
        kit.dispatcher.enable_endpoint(endpoint).await.unwrap();
        publish_numbers(&kit, numbers).await;
        kit.run_for(SECOND).await;
        let is_batched = random.bool();
        let update = kit.dispatcher.update_endpoint(endpoint, |config| {
            config.mode.batched = is_batched;
            config.disabled = !is_batched;
            Ok(())
        });
        update.await.unwrap();
        kit.run_for(SECOND).await;
        if random.u8(..3) == 0 {
            kit.dispatcher.disable_endpoint(endpoint).await.unwrap();
            kit.run_for(10 * SECOND).await;
            replace_worker(&mut kit).abort().await;
        }
    }
    kit.dispatcher.enable_endpoint(endpoint).await.unwrap();
    kit.run_for(10 * MINUTE).await;
    assert_eq!(*violations.lock(), [""; 0]);
    let delivered = Vec::from_iter(progress.lock().values().map(|(next, _)| next % KEY_SIZE));
    assert_eq!(delivered, counts);
    let status = Some(DeliveryStatus::Unfinished);
    assert_eq!(kit.dispatcher.deliveries_to(endpoint, status, Seek::oldest(1)).await.unwrap(), []);
}

#[tokio::test]
async fn one_failing_key_does_not_open_the_breaker() {
    let configs = [
        configure_endpoint("a").ordered().policy(Policy::persistent()),
        configure_endpoint("a").ordered().at_most_once(),
    ];
    for config in configs {
        let kit = TestKit::new().await.unwrap();
        let endpoint = register_endpoint(&kit.dispatcher, config).await;
        kit.transport.answer_with(|sent| {
            Answer::status(if parse_numbers(sent)[0] < KEY_SIZE { 500 } else { 200 })
        });
        for number in 0..20 {
            publish_numbers(&kit, [number]).await;
            kit.run_for(MINUTE).await;
        }
        assert!(take_numbers(&kit).len() > 15);
        assert!(!kit.dispatcher.endpoint(endpoint).await.unwrap().health.is_open());
        publish_numbers(&kit, [1000]).await;
        kit.run_until_idle().await;
        assert_eq!(take_numbers(&kit), [1000]);
    }
}

#[tokio::test]
async fn failures_of_many_keys_open_the_breaker_and_a_probe_closes_it() {
    let kit = TestKit::new().await.unwrap();
    let endpoint = register_endpoint(&kit.dispatcher, configure_ordered()).await;
    respond_always(&kit, Answer::status(500));
    publish_numbers(&kit, list_interleaved(0..100, 2)).await;
    kit.run_for(SECOND).await;
    assert!(kit.dispatcher.endpoint(endpoint).await.unwrap().health.is_open());
    assert!(take_numbers(&kit).len() < 15);

    respond_always(&kit, Answer::status(200));
    kit.run_for(2 * HOUR).await;
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key(list_interleaved(0..100, 2)));
}

#[tokio::test]
async fn a_key_that_times_out_leaves_the_window_to_the_others() {
    let kit = TestKit::new().await.unwrap();
    let policy = Policy::table([SECOND; 8]);
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered().policy(policy)).await;
    kit.transport.answer_with(|sent| match &sent.body[..] {
        b"0" => Answer::failure(hooks_dispatch::FailureKind::Timeout).after(30 * SECOND),
        _ => Answer::status(200),
    });
    publish_numbers(&kit, [0]).await;
    kit.run_for(100 * SECOND).await;
    let published_at = kit.clock.now();
    publish_numbers(&kit, [1000]).await;
    kit.run_for(MINUTE).await;
    let sent = kit.transport.sent();
    assert_eq!(sent.iter().find(|sent| sent.body == "1000").unwrap().at, published_at);
}

#[tokio::test]
async fn keys_take_turns_in_a_window_of_one() {
    let kit = TestKit::new().await.unwrap();
    register_endpoint(&kit.dispatcher, configure_ordered().max_in_flight(1)).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_numbers(&kit, (0..500).chain([1000])).await;
    kit.run_for(3 * SECOND).await;
    assert_eq!(compute_peak_concurrency(&kit.transport.sent(), SECOND), 1);
    assert!(take_numbers(&kit).contains(&1000));
}

#[tokio::test]
async fn thousands_of_keys_wait_for_their_retries_and_then_resume() {
    let kit = TestKit::new().await.unwrap();
    let mut policy = Policy::table([HOUR]);
    policy.breaker = None;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered().policy(policy)).await;
    respond_always(&kit, Answer::status(500));
    publish_numbers(&kit, list_interleaved(0..3000, 2)).await;
    kit.run_for(MINUTE).await;
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key(list_interleaved(0..3000, 1)));

    respond_always(&kit, Answer::status(200));
    kit.clock.set(kit.clock.now() + 2 * HOUR);
    let new_number = 3000 * KEY_SIZE;
    publish_numbers(&kit, [new_number]).await;
    kit.run_for(MINUTE).await;
    let numbers = take_numbers(&kit);
    assert!(numbers[..2000].contains(&new_number), "a new key waited for all of the retries");
    let expected = list_interleaved(0..3000, 2).chain([new_number]);
    assert_eq!(group_by_key(numbers), group_by_key(expected));
}

#[tokio::test]
async fn an_at_most_once_key_continues_after_an_unknown_outcome() {
    let mut kit = TestKit::new().await.unwrap();
    register_endpoint(&kit.dispatcher, configure_ordered().at_most_once()).await;
    kit.transport
        .answer_with(|sent| if sent.body == "150" { Answer::hang() } else { Answer::status(200) });
    let ids = publish_numbers(&kit, (0..200).chain([1000])).await;
    kit.run_until_idle().await;
    replace_worker(&mut kit).abort().await;
    kit.run_for(MINUTE).await;
    assert_eq!(group_by_key(take_numbers(&kit)), group_by_key((0..200).chain([1000])));
    assert_eq!(get_state(&kit, ids[150]).await.reason(), Some(Reason::OutcomeUnknown));
}

#[tokio::test]
async fn an_invalid_key_is_rejected_and_another_key_is_no_repeat() {
    let kit = TestKit::new().await.unwrap();
    for key in [String::new(), "a\n".into(), "a".repeat(513)] {
        let error = kit.dispatcher.publish(create_numbered_event(1).ordering_key(key)).await;
        assert!(error.unwrap_err().to_string().contains("ordering key"));
    }
    let event = create_numbered_event(1).idempotency_key("once");
    kit.dispatcher.publish(event.clone().ordering_key("a")).await.unwrap();
    kit.dispatcher.publish(event.clone().ordering_key("a")).await.unwrap();
    kit.dispatcher.publish(event.ordering_key("b")).await.unwrap_err();
}
