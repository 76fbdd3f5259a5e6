//! The optional capability `event_log`.

use std::sync::Arc;

use bytes::Bytes;
use hooks_core::log::{AggregateId, EmitterId, Entry, LogId, LoggedEvent, VectorTime};
use hooks_core::queue::QueueKind;
use tokio::task::JoinSet;

use super::fixture::*;
use crate::{
    AppendResult, CheckpointResult, Document, DocumentId, LogAppendResult, LogPage, LogRead, Result,
};

pub async fn entries_round_trip(fixture: ConformanceFixture) -> Result<()> {
    let large: Vec<u8> = (0..300_000_u32).map(|index| (index % 251) as u8).collect();
    let payloads = [Bytes::new(), Bytes::from_static(b"\xff\xfe\0"), large.into()];
    for (key, payload) in list_unusual_keys().iter().zip(payloads.iter().cycle()) {
        let name = build_log_id(key);
        let emitter = EmitterId::new(key).expect("an id");
        let full = Arc::new(Entry {
            payload: payload.clone(),
            emitter: emitter.clone(),
            aggregate: Some(build_aggregate_id(key)),
            system_time: get_time(7),
            cause: VectorTime::from_iter([(name.clone(), 1), (build_log_id("other"), u64::MAX)]),
            processors: vec![emitter.clone(), emitter],
        });
        let entries = [build_entry("plain", None), full];
        fixture.event_log()?.append_log(&name, &entries, None).await?;

        let events =
            (1..).zip(entries).map(|(index, entry)| LoggedEvent::new(name.clone(), index, entry));
        let expected = LogPage { events: events.collect(), truncated: 0, last: 2 };
        assert_eq!(fixture.event_log()?.read_log(&build_full_read(key)).await?, expected);
    }
    assert_eq!(
        fixture.event_log()?.read_log(&build_full_read("unwritten")).await?,
        LogPage::default()
    );
    Ok(())
}

pub async fn racing_batches_are_contiguous_and_leave_no_gap(
    fixture: ConformanceFixture,
) -> Result<()> {
    let mut writers = JoinSet::new();
    for writer in 0..8 {
        let fixture = fixture.clone();
        writers.spawn(async move {
            let batch = vec![build_entry(&writer.to_string(), None); 3];
            let mut firsts = Vec::new();
            for _ in 0..5 {
                firsts.extend(
                    fixture
                        .event_log()?
                        .append_log(&build_log_id("a"), &batch, None)
                        .await?
                        .map(|result| result.first),
                );
            }
            Ok(firsts)
        });
    }
    let mut page = LogPage::default();
    while page.last < 120 {
        page = fixture.event_log()?.read_log(&build_full_read("a")).await?;
        assert_eq!(list_sequence_numbers(&page), Vec::from_iter(1..=page.last));
        assert_eq!(page.last % 3, 0);
        tokio::task::yield_now().await;
    }
    assert!(page.events.chunks(3).all(|batch| batch[0].payload() == batch[2].payload()));
    let firsts = writers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    assert_eq!(collect_sorted(firsts.concat()), Vec::from_iter((1..120).step_by(3)));
    Ok(())
}

pub async fn a_page_respects_its_start_aggregate_and_limits(
    fixture: ConformanceFixture,
) -> Result<()> {
    let entries =
        [Some("x"), None, Some("y"), Some("x"), Some("x")].map(|id| build_entry("1234", id));
    fixture.event_log()?.append_log(&build_log_id("a"), &entries, None).await?;
    fixture.event_log()?.append_log(&build_log_id("b"), &entries, None).await?;
    let of = |id| LogRead { aggregate: Some(build_aggregate_id(id)), ..build_full_read("a") };

    for (read, expected) in [
        (LogRead { from: 4, ..build_full_read("a") }, &[4, 5][..]),
        (LogRead { from: u64::MAX, ..build_full_read("a") }, &[]),
        (LogRead { limit: 0, ..build_full_read("a") }, &[]),
        (LogRead { limit: 2, ..build_full_read("a") }, &[1, 2]),
        (LogRead { bytes: 1, ..build_full_read("a") }, &[1]),
        (LogRead { bytes: 8, ..build_full_read("a") }, &[1, 2]),
        (of("x"), &[1, 4, 5]),
        (LogRead { from: 2, limit: 1, ..of("x") }, &[4]),
        (LogRead { bytes: 5, ..of("x") }, &[1, 4]),
        (of("z"), &[]),
    ] {
        let page = fixture.event_log()?.read_log(&read).await?;
        assert_eq!((&list_sequence_numbers(&page)[..], page.last), (expected, 5), "{read:?}");
    }
    Ok(())
}

pub async fn truncation_is_batched_and_reuses_no_sequence_number(
    fixture: ConformanceFixture,
) -> Result<()> {
    let a = build_log_id("a");
    let entries = vec![build_entry("", Some("x")); 5];
    assert_eq!(fixture.event_log()?.truncate_log(&a, 9, NO_LIMIT).await?, 0);
    fixture.event_log()?.append_log(&a, &entries, None).await?;
    fixture.event_log()?.append_log(&build_log_id("b"), &entries, None).await?;

    assert_eq!(fixture.event_log()?.truncate_log(&a, 4, 2).await?, 2);
    assert_eq!(fixture.event_log()?.truncate_log(&a, 4, 2).await?, 1);
    assert_eq!(fixture.event_log()?.truncate_log(&a, 0, NO_LIMIT).await?, 0);
    for aggregate in [None, Some(build_aggregate_id("x"))] {
        let page =
            fixture.event_log()?.read_log(&LogRead { aggregate, ..build_full_read("a") }).await?;
        assert_eq!((list_sequence_numbers(&page), page.truncated), (vec![4, 5], 3));
    }

    assert_eq!(fixture.event_log()?.truncate_log(&a, u64::MAX, usize::MAX).await?, 2);
    let emptied = LogPage { events: Vec::new(), truncated: 5, last: 5 };
    assert_eq!(fixture.event_log()?.read_log(&build_full_read("a")).await?, emptied);
    fixture.event_log()?.append_log(&a, &entries[..1], None).await?;
    assert_eq!(
        list_sequence_numbers(&fixture.event_log()?.read_log(&build_full_read("a")).await?),
        [6]
    );
    assert_eq!(fixture.event_log()?.read_log(&build_full_read("b")).await?.events.len(), 5);
    Ok(())
}

pub async fn entries_commit_atomically_with_their_checkpoint(
    fixture: ConformanceFixture,
) -> Result<()> {
    let mut racers = JoinSet::new();
    for racer in 0..8 {
        let fixture = fixture.clone();
        let name = racer.to_string();
        racers.spawn(async move {
            fixture
                .event_log()?
                .append_log(
                    &build_log_id("a"),
                    &[build_entry(&name, None)],
                    Some(&build_checkpoint(&name)),
                )
                .await
        });
    }
    let results = racers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let LogAppendResult { first, revision } = expect_one(results.into_iter().flatten().collect());
    let kept = get_checkpoint(&fixture).await?.expect("the winner's checkpoint");
    assert_eq!((first, revision), (1, kept.revision));
    assert_eq!(
        expect_one(fixture.event_log()?.read_log(&build_full_read("a")).await?.events).payload(),
        &kept.body
    );

    let alone = fixture
        .event_log()?
        .append_log(&build_log_id("a"), &[], Some(&kept))
        .await?
        .expect("a checkpoint without entries");
    assert_eq!(get_checkpoint(&fixture).await?.map(|record| record.revision), Some(alone.revision));
    assert_eq!(
        fixture
            .event_log()?
            .append_log(&build_log_id("a"), &[build_entry("late", None)], Some(&kept))
            .await?,
        None
    );
    assert_eq!(fixture.event_log()?.read_log(&build_full_read("a")).await?.last, 1);
    Ok(())
}

pub async fn events_commit_atomically_with_their_checkpoint(
    fixture: ConformanceFixture,
) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let route = |event| fixture.route_at_revision(revision, 1, &[1], event);
    let good = route(build_event().idempotency_key("k").uid("u"));
    let rejections = [
        (fixture.route_at_revision(revision - 1, 1, &[1], build_event()), AppendResult::Stale),
        (route(build_event().idempotency_key("k")), AppendResult::Duplicate(good.event.id)),
        (route(build_event().uid("u")), AppendResult::UidTaken(good.event.id)),
    ];
    for (bad, expected_result) in rejections {
        let result = fixture
            .event_log()?
            .append_with_checkpoint(&[good.clone(), bad], &build_checkpoint("1"))
            .await?;
        let CheckpointResult::Rejected(results) = result else {
            panic!("not rejected: {result:?}")
        };
        assert!(
            matches!(results[..], [AppendResult::Stored(_), second] if second == expected_result)
        );
        assert_eq!(get_checkpoint(&fixture).await?, None);
        assert_eq!(fixture.get_events(&[good.event.id]).await?, [None]);
    }

    let result = fixture
        .event_log()?
        .append_with_checkpoint(std::slice::from_ref(&good), &build_checkpoint("1"))
        .await?;
    let CheckpointResult::Written(revision, results) = result else {
        panic!("not written: {result:?}")
    };
    assert_eq!(
        fixture
            .event_log()?
            .append_with_checkpoint(&[route(build_event())], &build_checkpoint("2"))
            .await?,
        CheckpointResult::Conflict
    );
    assert_eq!(
        fixture.read_queue(1, QueueKind::Ready).await?,
        [good.to_queued_delivery(expect_stored(expect_one(results)))]
    );
    assert_eq!(
        get_checkpoint(&fixture).await?,
        Some(Document { revision, ..build_checkpoint("1") })
    );

    let alone = fixture
        .event_log()?
        .append_with_checkpoint(&[], &Document { revision, ..build_checkpoint("3") })
        .await?;
    assert!(matches!(alone, CheckpointResult::Written(_, results) if results.is_empty()));
    Ok(())
}

fn build_log_id(name: &str) -> LogId {
    LogId::new(name).expect("an id")
}

fn build_aggregate_id(name: &str) -> AggregateId {
    AggregateId::new(name).expect("an id")
}

fn build_entry(payload: &str, aggregate: Option<&str>) -> Arc<Entry> {
    Arc::new(Entry {
        payload: payload.to_owned().into(),
        emitter: EmitterId::new("app").expect("an id"),
        aggregate: aggregate.map(build_aggregate_id),
        system_time: get_time(0),
        cause: VectorTime::default(),
        processors: Vec::new(),
    })
}

fn build_full_read(name: &str) -> LogRead {
    LogRead {
        log: build_log_id(name),
        from: 0,
        aggregate: None,
        limit: usize::MAX,
        bytes: usize::MAX,
    }
}

fn list_sequence_numbers(page: &LogPage) -> Vec<u64> {
    page.events.iter().map(LoggedEvent::sequence).collect()
}

fn build_checkpoint(body: &str) -> Document {
    Document::new(DocumentId::new("record", None, "writer"), body.to_owned())
}

async fn get_checkpoint(fixture: &ConformanceFixture) -> Result<Option<Document>> {
    Ok(expect_one(fixture.get_documents(&[build_checkpoint("").id]).await?))
}
