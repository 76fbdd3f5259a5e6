//! Several processors and logs together.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use hooks_stream::{Log, Processor};

use crate::backend::{
    Backend, count_events, create_copier, create_tagger, format_numbers, format_vector_times,
    get_texts, read_texts, read_to_end, run_to_end,
};

test_every_store!(
    merged_sources_each_keep_their_position,
    one_source_feeds_two_targets,
    two_processors_share_a_source_and_a_target,
    a_diamond_loses_neither_side,
    a_chain_passes_events_on_as_they_come,
    two_instances_write_each_output_once,
    a_cycle_ends,
);

async fn read_sorted_texts(log: &Log) -> Result<Vec<String>> {
    let mut all = read_texts(log).await?;
    all.sort();
    Ok(all)
}

async fn merged_sources_each_keep_their_position(backend: Backend) -> Result<()> {
    let [a, b, t, u] = backend.open_logs(["a", "b", "t", "u"]);
    a.append("shop", ["a1", "a2", "a3"]).await?;
    for payload in ["b1", "b2"] {
        b.append("shop", [payload]).await?;
        run_to_end(create_copier("p", &t), a.source().merge(b.source())).await?;
    }
    assert_eq!(read_sorted_texts(&t).await?, ["a1", "a2", "a3", "b1", "b2"]);

    // The events of `t` carry counters of `a`, and must not hide its own.
    run_to_end(create_tagger("q", &u), t.source()).await?;
    let written = run_to_end(create_tagger("q", &u), t.source().merge(a.source())).await?;
    assert_eq!(get_texts(&written), ["a1q", "a2q", "a3q"]);
    Ok(())
}

async fn one_source_feeds_two_targets(backend: Backend) -> Result<()> {
    let [a, t, u] = backend.open_logs(["a", "t", "u"]);
    a.append("shop", ["1", "2"]).await?;
    assert_eq!(
        format_vector_times(&run_to_end(create_copier("p", &t), a.source()).await?),
        ["{a: 1, t: 1}", "{a: 2, t: 2}"]
    );
    assert_eq!(
        format_vector_times(&run_to_end(create_copier("p", &u), a.source()).await?),
        ["{a: 1, u: 1}", "{a: 2, u: 2}"]
    );
    Ok(())
}

async fn two_processors_share_a_source_and_a_target(backend: Backend) -> Result<()> {
    let [a, t] = backend.open_logs(["a", "t"]);
    a.append("shop", ["1", "2"]).await?;
    for id in ["p", "q", "p", "q"] {
        run_to_end(create_tagger(id, &t), a.source()).await?;
    }
    assert_eq!(read_texts(&t).await?, ["1p", "2p", "1q", "2q"]);
    Ok(())
}

async fn a_diamond_loses_neither_side(backend: Backend) -> Result<()> {
    let [a, left, right, t] = backend.open_logs(["a", "left", "right", "t"]);
    a.append("shop", ["1", "2"]).await?;
    for (id, side) in [("l", &left), ("r", &right), ("l", &left)] {
        run_to_end(create_tagger(id, side), a.source()).await?;
        run_to_end(create_copier("join", &t), left.source().merge(right.source())).await?;
    }
    let joined = read_to_end(t.source()).await?;
    assert_eq!(get_texts(&joined), ["1l", "2l", "1r", "2r"]);
    assert_eq!(
        format_vector_times(&joined[1..3]),
        ["{a: 2, left: 2, t: 2}", "{a: 1, right: 1, t: 3}"]
    );
    Ok(())
}

async fn a_chain_passes_events_on_as_they_come(backend: Backend) -> Result<()> {
    let [a, b, c, d] = backend.open_logs(["a", "b", "c", "d"]);
    let first =
        tokio::spawn(create_tagger("p", &b).run(a.source()).take(2).try_collect::<Vec<_>>());
    let mut rest = create_tagger("r", &d).run_on(create_tagger("q", &c).run(b.source()));

    for n in 1..=2 {
        a.append("shop", [n.to_string()]).await?;
        let written = Vec::from_iter(rest.try_next().await?);
        assert_eq!(get_texts(&written), [format!("{n}pqr")]);
        assert_eq!(format_vector_times(&written), [format!("{{a: {n}, b: {n}, c: {n}, d: {n}}}")]);
        assert_eq!(format!("{:?}", written[0].processors()), r#"["p", "q", "r"]"#);
    }
    assert_eq!(get_texts(&first.await??), ["1p", "2p"]);
    Ok(())
}

async fn two_instances_write_each_output_once(backend: Backend) -> Result<()> {
    let [a, t, u, v] = backend.open_logs(["a", "t", "u", "v"]);
    a.append("shop", format_numbers(1..=30)).await?;
    type ProcessorFactory = fn(&Log) -> Processor<Log>;
    let kinds: [(_, ProcessorFactory); 3] = [
        (t, |target| create_copier("p", target)),
        (u, |target| Processor::stateful("p", target, 0, count_events)),
        (v, |target| Processor::replaying("p", target, 0, count_events)),
    ];
    for (target, create_processor) in kinds {
        let start =
            |size| create_processor(&target).write_batch_size(size).run(a.source().until_end());
        let mut one = start(2);
        let mut other = start(3);
        let mut written = Vec::new();
        // Alternate first, so that each instance has a checkpoint conflict, and then race.
        for _ in 0..2 {
            written.extend(one.by_ref().take(2).try_collect::<Vec<_>>().await?);
            written.extend(other.by_ref().take(3).try_collect::<Vec<_>>().await?);
        }
        let rest = tokio::try_join!(one.try_collect::<Vec<_>>(), other.try_collect::<Vec<_>>())?;
        written.extend([rest.0, rest.1].concat());

        written.sort_by_key(|event| event.sequence());
        assert_eq!(get_texts(&written), format_numbers(1..=30));
        assert_eq!(read_to_end(target.source()).await?, written);
    }
    Ok(())
}

async fn a_cycle_ends(backend: Backend) -> Result<()> {
    let [a, b, own] = backend.open_logs(["a", "b", "own"]);
    for (log, payload) in [(&a, "a"), (&b, "b"), (&own, "o")] {
        log.append("shop", [payload]).await?;
    }
    let mut written_by_round = Vec::new();
    for _ in 0..4 {
        let forward = run_to_end(create_tagger("p", &b), a.source()).await?;
        let backward = run_to_end(create_tagger("q", &a), b.source()).await?;
        let self_loop = run_to_end(create_tagger("s", &own), own.source()).await?;
        written_by_round.push(forward.len() + backward.len() + self_loop.len());
    }
    assert_eq!(written_by_round, [4, 1, 0, 0]);
    assert_eq!(read_texts(&a).await?, ["a", "bq", "apq"]);
    assert_eq!(read_texts(&b).await?, ["b", "ap", "bqp"]);
    assert_eq!(read_texts(&own).await?, ["o", "os"]);
    Ok(())
}
