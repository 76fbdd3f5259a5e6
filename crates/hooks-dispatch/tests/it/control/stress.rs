//! All delivery modes together, with failing receivers and workers that crash and restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use hooks_dispatch::{Clock, FailureKind, SeededRandom};

use super::*;

test_every_store!(every_event_arrives_and_at_most_once_never_twice);

const ENDPOINT_COUNT: usize = 1000;
const EVENT_COUNT: usize = 10_000;
const LOAD_SECONDS: usize = 100;

fn is_at_most_once(number: usize) -> bool {
    number % 2 == 1
}

async fn every_event_arrives_and_at_most_once_never_twice(backend: Backend) {
    let mut kit =
        TestKit::with(backend.create_builder().random(SeededRandom::new(1))).await.unwrap();
    let mut tenants = Vec::new();
    for index in 0..ENDPOINT_COUNT {
        let mut config = configure_endpoint(index);
        config.mode.at_most_once = is_at_most_once(index);
        config.mode.batched = index % 4 >= 2;
        tenants.push(kit.dispatcher.tenant(index.to_string()));
        register_endpoint(&tenants[index], config).await;
    }

    let accepted = Arc::new(Mutex::new(BTreeSet::new()));
    let log = accepted.clone();
    let start = kit.clock.now();
    let mut random = fastrand::Rng::with_seed(2);
    kit.transport.answer_with(move |sent| {
        let second = sent.at.since(start).as_secs() as usize;
        let phase = get_host(sent).parse::<usize>().unwrap() / 4 + second / 10;
        let delay = match phase % 4 {
            _ if second > 2 * LOAD_SECONDS => Duration::ZERO,
            0 => return Answer::failure(FailureKind::Connect),
            1 if random.u8(..4) == 0 => return Answer::hang(),
            1 => random.u32(1..8) * SECOND,
            2 if random.bool() => return Answer::status(503),
            _ => Duration::ZERO,
        };
        log.lock().unwrap().extend(parse_numbers(sent));
        Answer::status(200).after(delay)
    });

    let other = build_node(&kit, backend.create_builder().random(SeededRandom::new(3))).await;
    let mut second_worker = other.start_worker();
    let mut remaining_numbers = 0..EVENT_COUNT;
    for second in 0..2 * LOAD_SECONDS {
        let publishing =
            (remaining_numbers.by_ref().take(EVENT_COUNT / LOAD_SECONDS)).map(|number| {
                publish_event(
                    &tenants[number / 8 * 4 % ENDPOINT_COUNT + number % 4],
                    create_numbered_event(number),
                )
            });
        futures_util::future::join_all(publishing).await;
        // Stop a worker while it is handling those events.
        match second % 9 {
            0 => replace_worker(&mut kit).abort().await,
            3 => std::mem::replace(&mut second_worker, other.start_worker()).abort().await,
            6 => _ = replace_worker(&mut kit).shutdown(Duration::ZERO).await,
            _ => {}
        }
        kit.transport.run_until_idle(&[&kit.worker, &second_worker]).await;
        kit.clock.advance(SECOND);
    }
    second_worker.shutdown(Duration::ZERO).await;
    for _ in 0..60 {
        kit.run_until_idle().await;
        kit.clock.advance(MINUTE);
    }

    let accepted = accepted.lock().unwrap();
    let lost =
        (0..EVENT_COUNT).filter(|number| !is_at_most_once(*number) && !accepted.contains(number));
    assert_eq!(lost.collect::<Vec<_>>(), [0; 0]);
    let mut requests = BTreeMap::<usize, u32>::new();
    for number in kit.transport.sent().iter().flat_map(parse_numbers) {
        *requests.entry(number).or_default() += 1;
    }
    let (at_most_once, at_least_once): (Vec<_>, Vec<_>) =
        requests.iter().partition(|(n, _)| is_at_most_once(**n));
    assert!(at_most_once.iter().all(|(_, count)| **count == 1));
    assert!(
        at_most_once.len() > EVENT_COUNT * 4 / 10,
        "only {} at-most-once events were sent",
        at_most_once.len()
    );
    assert!(
        at_least_once.iter().filter(|(_, count)| **count > 1).count() > EVENT_COUNT / 10,
        "too few retries occurred"
    );
}
