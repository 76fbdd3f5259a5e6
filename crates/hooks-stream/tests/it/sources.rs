//! Appending, reading, following and truncating.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use hooks_dispatch::Clock;
use hooks_stream::{Error, NewEvent};

use crate::backend::{
    Backend, collect_until_error, format_numbers, format_vector_times, get_text, get_texts,
    read_texts, read_to_end, select_no_fault,
};

test_every_store!(a_source_starts_filters_and_merges, a_source_follows_this_node_and_others);

async fn a_source_starts_filters_and_merges(backend: Backend) -> Result<()> {
    let [a, b] = backend.open_logs(["a", "b"]);
    let events = ["x1", "y2", "z3", "x4"].map(|text| NewEvent::new(text).aggregate(&text[..1]));
    let logged = a.append("shop", events).await?;
    b.append("shop", ["b1"]).await?;

    assert_eq!(read_to_end(a.source()).await?, logged);
    assert_eq!(format_vector_times(&logged[..2]), ["{a: 1}", "{a: 2}"]);
    assert_eq!(
        (logged[0].emitter().as_str(), logged[0].system_time()),
        ("shop", backend.clock.now())
    );
    let select_aggregate = |id| a.source().aggregate(id);
    for (source, expected) in [
        (a.source().from(0), &["x1", "y2", "z3", "x4"][..]),
        (a.source().from(3), &["z3", "x4"]),
        (a.source().from(u64::MAX), &[]),
        (select_aggregate("x")?, &["x1", "x4"]),
        (select_aggregate("x")?.from(2).merge(select_aggregate("y")?), &["y2", "x4"]),
        (select_aggregate("x")?.merge(a.source().from(3)), &["x1", "z3", "x4"]),
    ] {
        assert_eq!(get_texts(&read_to_end(source).await?), expected);
    }
    let mut merged = get_texts(&read_to_end(select_aggregate("y")?.merge(b.source())).await?);
    merged.sort();
    assert_eq!(merged, ["b1", "y2"]);
    Ok(())
}

async fn a_source_follows_this_node_and_others(backend: Backend) -> Result<()> {
    let [log] = backend.open_logs(["a"]);
    let mut source = log.source().map_ok(|event| get_text(&event));
    for payload in ["first", "second"] {
        assert!(source.next().now_or_never().is_none());
        log.append("shop", [payload]).await?;
        assert_eq!(source.try_next().await?.as_deref(), Some(payload));
    }

    backend.create_node(select_no_fault).log("a")?.append("shop", ["from afar"]).await?;
    let polled = loop {
        backend.clock.advance(Duration::from_millis(250));
        tokio::select! {
            biased;
            event = source.try_next() => break event?,
            () = tokio::task::yield_now() => {}
        }
    };
    assert_eq!(polled.as_deref(), Some("from afar"));
    Ok(())
}

#[tokio::test]
async fn a_source_reads_little_ahead_of_its_consumer() -> Result<()> {
    let backend = Backend::create_in_memory().await;
    let read_count = Arc::new(AtomicUsize::new(0));
    let counter = read_count.clone();
    let counting = backend.create_node(move |method| {
        counter.fetch_add((method == "read_log").into(), Ordering::Relaxed);
        None
    });
    let log = counting.log("a")?;
    log.append("shop", format_numbers(1..=10_000)).await?;

    let mut source = log.source().until_end();
    source.try_next().await?;
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    assert_eq!(read_count.load(Ordering::Relaxed), 3);

    log.append("shop", ["after the end"]).await?;
    assert_eq!(get_texts(&source.try_collect::<Vec<_>>().await?), format_numbers(2..=10_000));
    Ok(())
}

#[tokio::test]
async fn reading_what_was_truncated_is_an_error() -> Result<()> {
    let [log, other] = Backend::create_in_memory().await.open_logs(["a", "b"]);
    log.append("shop", format_numbers(1..=9_000)).await?;

    assert_eq!(log.truncate(8_999).await?, 8_998);
    assert_eq!(log.sequences().await?, 8_999..9_001);
    assert_eq!(read_texts(&log).await?, ["8999", "9000"]);
    let (_, error) = collect_until_error(log.source().from(8_998).merge(other.source())).await;
    assert!(matches!(error, Error::Truncated { expected: 8_998, first: 8_999, .. }), "{error}");
    Ok(())
}

#[tokio::test]
async fn one_invalid_event_fails_its_whole_append() -> Result<()> {
    let backend = Backend::create_in_memory().await;
    let [log] = backend.open_logs(["a"]);
    for invalid_event in [NewEvent::new(vec![0; (4 << 20) + 1]), NewEvent::new("").aggregate("a\0")]
    {
        let rejected = log.append("shop", [NewEvent::new("good"), invalid_event]).await;
        assert!(matches!(rejected, Err(Error::Invalid(_))), "{rejected:?}");
    }
    assert!(log.sequences().await?.is_empty());
    assert!(matches!(backend.create_node(select_no_fault).log(""), Err(Error::Invalid(_))));
    Ok(())
}
