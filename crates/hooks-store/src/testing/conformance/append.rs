//! Appending events, and reading queues.

use std::sync::Arc;

use bytes::Bytes;
use hooks_core::queue::{QueueKey, QueueKind, QueueRead};
use hooks_core::{Event, EventId, StoredEvent, TenantId, Timestamp};

use super::fixture::*;
use crate::{AppendResult, Result, RoutedEvent, Seek};

async fn assert_kept(fixture: &ConformanceFixture, routed: &RoutedEvent) -> Result<()> {
    let queued = fixture.append_event(routed).await?;
    assert_eq!(
        expect_one(fixture.get_events(&[routed.event.id]).await?).as_ref(),
        Some(&routed.event)
    );
    assert!(fixture.read_queue(routed.endpoints[0].0, queued.queue).await?.contains(&queued));
    Ok(())
}

pub async fn payloads_are_kept_byte_for_byte(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1]).await?;
    let json = concat!(r#"{"b":1, "a":1.0,"n":18446744073709551616,"z":"\u0000"}"#, "\r\n");
    let large = (0..=250).cycle().take(4 << 20).collect();
    for payload in [json.into(), Bytes::new(), Bytes::from_static(b"\xff\xfe\0"), large] {
        assert_kept(&fixture, &fixture.route_event(1, &[1], Event::new("a", payload)).await?)
            .await?;
    }
    Ok(())
}

pub async fn every_field_of_an_event_is_kept(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1]).await?;
    let mut full = Event::new(r#"'"\,{}%"#, "x")
        .content_type(r#"text/plain; charset="utf-8""#)
        .deliver_at(Timestamp::from_micros(get_time(5).as_micros() + 1));
    full.topics = [list_unusual_keys(), list_unusual_keys()].concat();
    for (name, value) in [("x-empty", ""), ("x-odd", " a:\t\"b\\\", {c} "), ("x-null", "NULL")] {
        full.headers.set(name, value).expect("a legal header");
    }
    for key in list_unusual_keys() {
        let event = full.clone().idempotency_key(&key).uid(&key).ordering_key(&key);
        let routed = fixture.route_event(1, &[1], event).await?;
        assert_kept(&fixture, &routed).await?;
        assert_eq!(fixture.find_event(TenantId(1), &key).await?, Some(routed.event.id));
    }
    Ok(())
}

pub async fn extreme_ids_and_times_are_kept(fixture: ConformanceFixture) -> Result<()> {
    let last = i64::MAX;
    let tenant = TenantId(i64::MAX);
    let revision = fixture.create_tenant(last, &[last]).await?;
    let ids = [1, 1 << 63, 1 << 64, (1 << 127) - 1, 1 << 127, u128::MAX].map(EventId);
    for (id, time) in ids.into_iter().zip([Timestamp::MIN, Timestamp::MAX].into_iter().cycle()) {
        let stored =
            StoredEvent { id, tenant, created_at: time, event: build_event().deliver_at(time) };
        let routed = fixture.route_at_revision(revision, last, &[last], build_event());
        assert_kept(&fixture, &RoutedEvent { event: Arc::new(stored), ..routed }).await?;
    }
    let listed = fixture.list_events(tenant, Seek::oldest(usize::MAX)).await?;
    assert_eq!(Vec::from_iter(listed.iter().map(|event| event.id)), ids);
    let queue = fixture.read_queue(last, QueueKind::Scheduled).await?;
    let queued_ids = Vec::from_iter(queue.iter().map(|queued| queued.key.event));
    assert_eq!(queued_ids, [0, 2, 4, 1, 3, 5].map(|index| ids[index]));
    assert_eq!(
        expect_one(fixture.join_worker().await?.claim_leases(usize::MAX).await?.updates).tenant,
        tenant
    );
    Ok(())
}

pub async fn empty_calls_do_nothing(fixture: ConformanceFixture) -> Result<()> {
    assert_eq!(fixture.append(&[]).await?, []);
    assert_eq!(fixture.get_events(&[]).await?, []);
    assert_eq!(fixture.get_snapshots(&[], usize::MAX).await?, []);
    assert!(fixture.read_queues(&[]).await?.is_empty());
    assert!(fixture.settle(fixture.join_worker().await?.session, &[], &[]).await?.is_empty());
    Ok(())
}

pub async fn an_event_is_queued_for_exactly_its_endpoints(
    fixture: ConformanceFixture,
) -> Result<()> {
    fixture.create_tenant(1, &[1, 2, 3]).await?;
    let routed_twice = fixture.publish_event(1, &[1, 3]).await?;
    let unrouted = fixture.publish_event(1, &[]).await?;
    let pages = fixture
        .read_queues(&[3, 2, 1].map(|endpoint| build_read(endpoint, QueueKind::Ready)))
        .await?;
    assert_eq!(pages, [vec![routed_twice], vec![], vec![routed_twice]]);
    assert_eq!(
        fixture.list_event_deliveries(unrouted.key.event, Seek::oldest(NO_LIMIT)).await?,
        []
    );
    let routed_twice = routed_twice.key.event;
    let unrouted = unrouted.key.event;
    let found = fixture.get_events(&[unrouted, EventId(7), routed_twice, unrouted]).await?;
    let found = Vec::from_iter(found.iter().map(|event| event.as_ref().map(|event| event.id)));
    assert_eq!(found, [Some(unrouted), None, Some(routed_twice), Some(unrouted)]);
    Ok(())
}

pub async fn sequence_numbers_increase_regardless_of_ids(
    fixture: ConformanceFixture,
) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let mut events = Vec::from_iter(
        (0..4100).map(|_| fixture.route_at_revision(revision, 1, &[1], build_event())),
    );
    events.reverse();
    let mut sequence_numbers = Vec::new();
    for call in [&events[..1], &events[1..4097], &events[4097..]] {
        sequence_numbers.extend(fixture.append(call).await?.into_iter().map(expect_stored));
    }
    assert!(sequence_numbers[0] > 0 && sequence_numbers.is_sorted_by(|a, b| a < b));
    let expected = events
        .iter()
        .zip(sequence_numbers)
        .map(|(routed, sequence_number)| routed.to_queued_delivery(sequence_number));
    assert!(fixture.read_queue(1, QueueKind::Ready).await?.into_iter().eq(expected));
    Ok(())
}

pub async fn a_stale_event_is_rejected_without_affecting_others(
    fixture: ConformanceFixture,
) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let keyed = build_event().idempotency_key("k").uid("u");
    let events = [
        fixture.route_at_revision(revision - 1, 1, &[1], keyed.clone()),
        fixture.route_at_revision(revision + 1, 1, &[], build_event()),
        fixture.route_at_revision(1, 9, &[], build_event()),
        fixture.route_at_revision(revision, 1, &[1], keyed),
    ];
    let results = fixture.append(&events).await?;
    assert_eq!(results[..3], [AppendResult::Stale; 3]);
    assert_eq!(
        fixture.read_queue(1, QueueKind::Ready).await?,
        [events[3].to_queued_delivery(expect_stored(results[3]))]
    );
    assert_eq!(
        expect_one(fixture.list_events(TenantId(1), Seek::oldest(NO_LIMIT)).await?),
        events[3].event
    );

    fixture.rewrite_endpoint(1, 1).await?;
    assert_eq!(
        fixture.append(&[fixture.route_at_revision(revision, 1, &[1], build_event())]).await?,
        [AppendResult::Stale]
    );
    let late = fixture.route_event(1, &[1], build_event()).await?;
    fixture.remove_tenant(TenantId(1)).await?;
    assert_eq!(fixture.append(&[late]).await?, [AppendResult::Stale]);
    Ok(())
}

/// Asserts the same results for any number of events `per_call`.
async fn check_keys_and_uids(fixture: ConformanceFixture, per_call: usize) -> Result<()> {
    let revisions = [fixture.create_tenant(1, &[1]).await?, fixture.create_tenant(2, &[2]).await?];
    let route = |tenant: i64, key: &str, uid: &str| {
        let revision = revisions[tenant as usize - 1];
        fixture.route_at_revision(
            revision,
            tenant,
            &[tenant],
            build_event().idempotency_key(key).uid(uid),
        )
    };
    let events = [
        route(1, "k", "u"),
        route(1, "k", "u"),
        route(1, "k", "v"),
        route(1, "l", "u"),
        // The rejected events reserved neither this key nor this uid.
        route(1, "l", "v"),
        route(1, "l", "u"),
        route(2, "k", "u"),
        route(1, "u", "k"),
    ];
    let mut results = Vec::new();
    for call in events.chunks(per_call) {
        results.extend(fixture.append(call).await?);
    }
    let id = |index: usize| events[index].event.id;
    let duplicate = AppendResult::Duplicate(id(0));
    let taken = AppendResult::UidTaken(id(0));
    assert_eq!(results[1..4], [duplicate, duplicate, taken]);
    assert_eq!(results[5], AppendResult::Duplicate(id(4)));
    let queued = |index: usize| events[index].to_queued_delivery(expect_stored(results[index]));
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [0, 4, 7].map(queued));
    assert_eq!(fixture.read_queue(2, QueueKind::Ready).await?, [queued(6)]);
    assert_eq!(fixture.get_events(&[1, 2, 3, 5].map(id)).await?, [None, None, None, None]);
    assert_eq!(fixture.find_event(TenantId(1), "v").await?, Some(id(4)));
    assert_eq!(fixture.find_event(TenantId(2), "u").await?, Some(id(6)));
    assert_eq!(fixture.find_event(TenantId(2), "v").await?, None);
    Ok(())
}

pub async fn keys_and_uids_are_unique_across_calls(fixture: ConformanceFixture) -> Result<()> {
    check_keys_and_uids(fixture, 1).await
}

pub async fn keys_and_uids_are_unique_within_a_call(fixture: ConformanceFixture) -> Result<()> {
    check_keys_and_uids(fixture, NO_LIMIT).await
}

pub async fn racing_calls_store_each_key_and_uid_once(fixture: ConformanceFixture) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let append = |fixture: ConformanceFixture, index| async move {
        let mut events = [
            build_event().idempotency_key("k"),
            build_event().idempotency_key("l"),
            build_event().uid("u"),
        ];
        // Different lock orders could deadlock.
        events.rotate_left(index as usize % 3);
        fixture
            .append(&events.map(|event| fixture.route_at_revision(revision, 1, &[1], event)))
            .await
    };
    let results = fixture.run_concurrently(append).await?.concat();
    let stored = fixture.list_events(TenantId(1), Seek::oldest(NO_LIMIT)).await?;
    assert_eq!((stored.len(), fixture.read_queue(1, QueueKind::Ready).await?.len()), (3, 3));
    for first in stored {
        let rejection = match first.event.uid {
            Some(_) => AppendResult::UidTaken(first.id),
            None => AppendResult::Duplicate(first.id),
        };
        assert_eq!(results.iter().filter(|result| **result == rejection).count(), 15);
    }
    Ok(())
}

pub async fn a_cancelled_append_is_atomic(fixture: ConformanceFixture) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1, 2]).await?;
    for yield_count in 0..40 {
        let events =
            [(); 5].map(|()| fixture.route_at_revision(revision, 1, &[1, 2], build_event()));
        let appender = fixture.clone();
        let call = tokio::spawn(async move { appender.append(&events).await });
        for _ in 0..yield_count * yield_count {
            tokio::task::yield_now().await;
        }
        call.abort();
    }
    fixture.publish_event(1, &[1, 2]).await?;
    let queue = fixture.read_queue(1, QueueKind::Ready).await?;
    assert_eq!(queue.len() % 5, 1);
    for queued in queue {
        assert_eq!(
            fixture.list_event_deliveries(queued.key.event, Seek::oldest(NO_LIMIT)).await?.len(),
            2
        );
    }
    Ok(())
}

pub async fn queues_are_read_from_any_key_in_both_directions(
    fixture: ConformanceFixture,
) -> Result<()> {
    fixture.create_tenant(1, &[1, 2]).await?;
    fixture.publish_event(1, &[2]).await?;
    let mut ready = Vec::new();
    let mut scheduled = Vec::new();
    for due in [30, 10, 20, 10] {
        ready.push(fixture.publish_event(1, &[1]).await?);
        scheduled.push(fixture.schedule_event(1, 1, get_time(due)).await?);
    }
    scheduled.sort_by_key(|queued| queued.key);
    let mut reads = Vec::new();
    let mut expected = Vec::new();
    for (queue, all) in [(QueueKind::Ready, ready), (QueueKind::Scheduled, scheduled)] {
        let keys = all.iter().map(|queued| queued.key);
        let past = |key: QueueKey| QueueKey { event: EventId(key.event.0 + 1), ..key };
        let near = keys.flat_map(|at| [QueueKey::first_at(at.position), at, past(at)]);
        for from in near.chain([QueueKey::default(), QueueKey::first_at(i64::MAX)]) {
            for (limit, reverse) in [(0, false), (2, false), (2, true), (usize::MAX, true)] {
                let mut page = Vec::from_iter(all.iter().copied().filter(|p| p.key >= from));
                if reverse {
                    page.reverse();
                }
                page.truncate(limit);
                reads.push(QueueRead { from, limit, reverse, ..build_read(1, queue) });
                expected.push(page);
            }
        }
    }
    assert_eq!(fixture.read_queues(&reads).await?, expected);
    Ok(())
}
