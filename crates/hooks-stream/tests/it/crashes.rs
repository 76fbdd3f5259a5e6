//! A pipeline that crashes at random points writes the same output as one that does not.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use hooks_store::testing::Fault;
use hooks_stream::{Error, LoggedEvent, Processor, Streams};
use hooks_test_support::store_fixture::StoreKind;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::backend::{Backend, get_text, read_to_end, select_no_fault};

/// One run of the process, from its start to its crash.
#[derive(Clone, Debug)]
struct ProcessRun {
    /// The events appended to each source before the run, each as its number of outputs.
    inputs: [Vec<u8>; 2],
    batch_size: usize,
    /// The index of the first store call that fails.
    fatal_call: usize,
    fatal_call_commits: bool,
    /// The pipeline is dropped when either stage has yielded this many items.
    max_items: usize,
}

fn generate_runs() -> impl Strategy<Value = Vec<ProcessRun>> {
    let inputs = prop::array::uniform2(vec(0..4_u8, 0..6));
    let process_run = (inputs, 1..6_usize, 0..14_usize, any::<bool>(), 1..20_usize);
    let process_run =
        process_run.prop_map(|(inputs, batch_size, fatal_call, fatal_call_commits, max_items)| {
            ProcessRun { inputs, batch_size, fatal_call, fatal_call_commits, max_items }
        });
    vec(process_run, 1..6)
}

/// Logs `a` and `b` are merged, split and numbered by source into `middle`, which is numbered
/// again into `target`. Both stages run at once, and an error in one cancels the other.
async fn run_pipeline(
    streams: &Streams,
    name: &str,
    size: usize,
    items: usize,
) -> Result<(), Error> {
    let log = |part| streams.log(&format!("{name}/{part}"));
    let split =
        Processor::stateful("split", &log("middle")?, [0, 0], |mut seen: [u32; 2], event| {
            let source = event.payload()[0];
            let outputs = event.payload()[1];
            seen[usize::from(source)] += 1;
            let nth = seen[usize::from(source)];
            Ok((seen, (0..outputs).map(move |part| format!("{source} {nth}.{part}"))))
        });
    let number =
        Processor::replaying("number", &log("target")?, BTreeMap::new(), |mut seen, event| {
            let nth = *seen.entry(event.payload()[0]).and_modify(|n| *n += 1).or_insert(1);
            Ok((seen, [format!("{} #{nth}", get_text(event))]))
        });
    let run_stage = async |processor: Processor<_>, source: hooks_stream::Source| {
        let written = processor.write_batch_size(size).run(source.until_end());
        written.take(items).try_collect::<Vec<LoggedEvent>>().await
    };
    let merged = log("a")?.source().merge(log("b")?.source());
    tokio::try_join!(run_stage(split, merged), run_stage(number, log("middle")?.source())).map(drop)
}

/// Returns the target's payloads for each source, with their input sequence numbers, after `runs`
/// and one run to completion.
async fn collect_output(
    backend: &Backend,
    name: &str,
    runs: &[ProcessRun],
    has_crashes: bool,
) -> Result<Vec<Vec<(u64, String)>>> {
    let healthy = backend.create_node(select_no_fault);
    let sources = [healthy.log(&format!("{name}/a"))?, healthy.log(&format!("{name}/b"))?];
    for process_run in runs {
        for (source, (log, inputs)) in (0..).zip(sources.iter().zip(&process_run.inputs)) {
            log.append("shop", inputs.iter().map(|outputs| vec![source, *outputs])).await?;
        }
        if has_crashes {
            run_until_crash(backend, name, process_run).await?;
        }
    }
    // The second stage may reach the end of `middle` before the first has filled it.
    for _ in 0..2 {
        run_pipeline(&healthy, name, 64, usize::MAX).await?;
    }
    let target = read_to_end(healthy.log(&format!("{name}/target"))?.source()).await?;
    let from = |log: &hooks_stream::Log| {
        let inputs =
            target.iter().map(|event| (event.vector_time().get(log.id()), get_text(event)));
        inputs.filter(|(input, _)| *input > 0).collect()
    };
    Ok(sources.iter().map(from).collect())
}

async fn run_until_crash(backend: &Backend, name: &str, process_run: &ProcessRun) -> Result<()> {
    let call_count = AtomicUsize::new(0);
    let fatal = process_run.fatal_call;
    let commits = process_run.fatal_call_commits;
    let faulty_node =
        backend.create_node(move |_| match call_count.fetch_add(1, Ordering::Relaxed) {
            call if call < fatal => None,
            call if call == fatal && commits => Some(Fault::LoseReply),
            _ => Some(Fault::Reject),
        });
    match run_pipeline(&faulty_node, name, process_run.batch_size, process_run.max_items).await {
        Ok(()) | Err(Error::Store(_)) => Ok(()),
        Err(other) => Err(other.into()),
    }
}

/// Uses the same cases on every run, unless `PROPTEST_RNG_SEED` is set.
async fn assert_crashes_change_nothing(backend: Backend, case_count: usize) -> Result<()> {
    let mut config = ProptestConfig::default();
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let mut runner = TestRunner::new(config);
    for case in 0..case_count {
        let runs = generate_runs().new_tree(&mut runner).expect("a case").current();
        let expected = collect_output(&backend, &format!("{case} calm"), &runs, false).await?;
        let actual = collect_output(&backend, &format!("{case} crashed"), &runs, true).await?;

        let outputs: u8 = runs.iter().flat_map(|process_run| process_run.inputs.concat()).sum();
        assert_eq!(expected.concat().len(), usize::from(outputs), "{runs:?}");
        assert_eq!(actual, expected, "{runs:?}");
    }
    Ok(())
}

#[tokio::test]
async fn in_memory() -> Result<()> {
    assert_crashes_change_nothing(Backend::create_in_memory().await, 256).await
}

#[tokio::test]
async fn on_sqlite() -> Result<()> {
    assert_crashes_change_nothing(Backend::create(StoreKind::Sqlite).await, 16).await
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn on_postgres() -> Result<()> {
    assert_crashes_change_nothing(Backend::create(StoreKind::Postgres).await, 16).await
}
