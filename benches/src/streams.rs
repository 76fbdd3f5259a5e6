//! A pass-through processor, beside plain appends of the same batches to the same store.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use hooks_dispatch::Bytes;
use hooks_stream::{Log, Processor, Streams};
use hooks_test_support::store_fixture::StoreKind;

use crate::report::Measurements;
use crate::storage::Storage;
use crate::workload::Workload;

/// The processor's default write batch size.
const BATCH_SIZE: usize = 64;
/// Appends and processing alternate, so that drift in machine speed does not affect their ratio.
const ROUND_COUNT: usize = 5;
const EVENTS_PER_ROUND: usize = 200 * BATCH_SIZE;

pub(crate) async fn run(store_kind: StoreKind) -> Result<Measurements> {
    let storage = Storage::create(store_kind).await?;
    let streams = Streams::from(storage.open_store().await?);
    // In a task, as a service would run it, rather than on the thread outside the runtime.
    let (plain, processed) = tokio::spawn(run_rounds(streams)).await??;
    let [plain, processed] =
        [plain, processed].map(|time| (ROUND_COUNT * EVENTS_PER_ROUND) as f64 / time.as_secs_f64());
    let note = format!("{processed:.0} events/s, {:.2} of {plain:.0} appended", processed / plain);
    Ok(Measurements { notes: vec![note], ..Measurements::default() })
}

async fn run_rounds(streams: Streams) -> Result<(Duration, Duration)> {
    let source = streams.log("source")?;
    let target = streams.log("target")?;
    let payloads: Vec<_> =
        (0..EVENTS_PER_ROUND).map(|event| Workload::DEFAULT.build_payload(event)).collect();
    let mut plain = Duration::ZERO;
    let mut processed = Duration::ZERO;
    for _ in 0..ROUND_COUNT {
        plain += measure_duration(append(&source, &payloads)).await?;
        processed += measure_duration(pass_through(&source, &target)).await?;
    }
    ensure!(target.sequences().await? == source.sequences().await?, "the logs differ in length");
    Ok((plain, processed))
}

async fn append(log: &Log, payloads: &[Bytes]) -> Result<()> {
    for batch in payloads.chunks(BATCH_SIZE) {
        log.append("bench", batch.iter().cloned()).await?;
    }
    Ok(())
}

async fn pass_through(source: &Log, target: &Log) -> Result<()> {
    let copier = Processor::stateless("copier", target, |event| Ok([event.payload().clone()]));
    let mut written = copier.run(source.source().until_end());
    while written.try_next().await?.is_some() {}
    Ok(())
}

async fn measure_duration(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let start = Instant::now();
    work.await.map(|()| start.elapsed())
}
