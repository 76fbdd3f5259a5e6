//! The outputs, batches and positions of a single processor.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use hooks_stream::{Error, Log, NewEvent, Processor};

use crate::backend::{
    Backend, collect_until_error, create_copier, create_tagger, format_numbers,
    format_vector_times, get_text, get_texts, read_texts, read_to_end, run_to_end,
};

test_every_store!(
    a_processor_drops_transforms_and_splits_events,
    a_rerun_over_overlapping_input_adds_only_the_new
);

async fn a_processor_drops_transforms_and_splits_events(backend: Backend) -> Result<()> {
    let [a, t] = backend.open_logs(["a", "t"]);
    a.append("shop", [NewEvent::new("b c").aggregate("order"), "".into(), "d".into()]).await?;
    let words = Processor::stateless("words", &t, |event| {
        Ok(get_text(event).split_whitespace().map(str::to_uppercase).collect::<Vec<_>>())
    });

    let written = run_to_end(words, a.source()).await?;

    assert_eq!(get_texts(&written), ["B", "C", "D"]);
    assert_eq!(format_vector_times(&written), ["{a: 1, t: 1}", "{a: 1, t: 2}", "{a: 3, t: 3}"]);
    assert_eq!(written[1].emitter().as_str(), "words");
    assert_eq!(written[1].aggregate().map(|id| id.as_str()), Some("order"));
    assert_eq!(read_to_end(t.source()).await?, written);
    Ok(())
}

async fn a_rerun_over_overlapping_input_adds_only_the_new(backend: Backend) -> Result<()> {
    let [a, t] = backend.open_logs(["a", "t"]);
    let events = a.append("shop", format_numbers(1..=5)).await?;
    let run_on_slices = async |parts: &[&[_]]| {
        let input = stream::iter(parts.concat()).map(Ok);
        anyhow::Ok(get_texts(&create_copier("p", &t).run_on(input).try_collect::<Vec<_>>().await?))
    };

    assert_eq!(run_on_slices(&[&events[..2]]).await?, ["1", "2"]);
    assert_eq!(run_on_slices(&[&events[1..3], &events[..4]]).await?, ["3", "4"]);
    assert_eq!(get_texts(&run_to_end(create_copier("p", &t), a.source().from(1)).await?), ["5"]);
    assert_eq!(run_to_end(create_copier("p", &t), a.source()).await?, []);
    assert_eq!(read_texts(&t).await?, format_numbers(1..=5));
    Ok(())
}

/// Runs `processor`, and returns the length of `target` after each write.
async fn collect_target_lengths(
    processor: Processor<Log>,
    source: &Log,
    target: &Log,
) -> Result<Vec<u64>> {
    let mut written = processor.run(source.source().until_end());
    let mut lengths = Vec::new();
    while written.try_next().await?.is_some() {
        lengths.push(target.sequences().await?.end - 1);
    }
    lengths.dedup();
    Ok(lengths)
}

#[tokio::test]
async fn writes_are_batched_and_never_split_an_input() -> Result<()> {
    let [a, b, t, u, v] = Backend::create_in_memory().await.open_logs(["a", "b", "t", "u", "v"]);
    a.append("shop", format_numbers(1..=150)).await?;
    assert_eq!(collect_target_lengths(create_copier("p", &t), &a, &t).await?, [64, 128, 150]);

    b.append("shop", ["xx", "xx", "x", "xxxx", "xxxxxxxxx", "", "xxx", "x"]).await?;
    let split = Processor::stateless("p", &u, |event| Ok(vec!["out"; event.payload().len()]));
    assert_eq!(collect_target_lengths(split.write_batch_size(4), &b, &u).await?, [4, 5, 9, 18, 22]);

    let split = Processor::stateful("p", &v, 0, |seen: usize, event| {
        let end = seen + event.payload().len();
        Ok((end, (seen + 1..=end).map(|n| n.to_string())))
    });
    assert_eq!(collect_target_lengths(split.write_batch_size(4), &b, &v).await?, [4, 5, 9, 18, 22]);
    assert_eq!(read_texts(&v).await?, format_numbers(1..=22));
    Ok(())
}

#[tokio::test]
async fn a_single_event_is_written_without_waiting_for_more() -> Result<()> {
    let [a, t] = Backend::create_in_memory().await.open_logs(["a", "t"]);
    let mut written = create_tagger("p", &t).run(a.source());
    for n in 1..=3 {
        a.append("shop", [n.to_string()]).await?;
        assert_eq!(written.try_next().await?.as_ref().map(get_text), Some(format!("{n}p")));
    }
    Ok(())
}

#[tokio::test]
async fn a_position_skips_other_aggregates_and_is_valid_only_for_its_filter() -> Result<()> {
    let [a, t] = Backend::create_in_memory().await.open_logs(["a", "t"]);
    let create_aggregate_event = |id: &'static str| NewEvent::new(id).aggregate(id);
    a.append("shop", ["x", "y", "y"].map(create_aggregate_event)).await?;
    run_to_end(create_copier("p", &t), a.source().aggregate("x")?).await?;

    let position = create_copier("p", &t).positions().await?.get(a.id());
    assert_eq!(a.truncate(position + 1).await?, 3);
    a.append("shop", ["x"].map(create_aggregate_event)).await?;
    assert_eq!(
        format_vector_times(&run_to_end(create_copier("p", &t), a.source().aggregate("x")?).await?),
        ["{a: 4, t: 2}"]
    );

    for other in [a.source(), a.source().aggregate("y")?] {
        assert!(matches!(
            run_to_end(create_copier("p", &t), other).await,
            Err(Error::SourceChanged(_))
        ));
    }
    Ok(())
}

#[tokio::test]
async fn truncating_unprocessed_events_is_an_error() -> Result<()> {
    let [a, t] = Backend::create_in_memory().await.open_logs(["a", "t"]);
    a.append("shop", ["1"]).await?;
    run_to_end(create_copier("p", &t), a.source()).await?;
    a.append("shop", ["2", "3"]).await?;
    a.truncate(3).await?;

    let (_, error) = collect_until_error(create_copier("p", &t).run(a.source())).await;
    assert!(matches!(error, Error::Truncated { expected: 2, first: 3, .. }), "{error}");
    assert_eq!(get_texts(&run_to_end(create_copier("p", &t), a.source().from(3)).await?), ["3"]);
    Ok(())
}

#[tokio::test]
async fn invalid_settings_are_rejected() -> Result<()> {
    let [a, t] = Backend::create_in_memory().await.open_logs(["a", "t"]);
    let create_with_batch_size = |size| create_copier("p", &t).write_batch_size(size);
    for processor in
        [create_copier("", &t), create_with_batch_size(0), create_with_batch_size(usize::MAX)]
    {
        assert!(matches!(run_to_end(processor, a.source()).await, Err(Error::Invalid(_))));
    }
    Ok(())
}
