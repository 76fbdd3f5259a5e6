//! The store that a test runs on, and helpers for logs and processors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{Dispatcher, ManualClock, Store};
use hooks_store::testing::{Fault, FaultyStore};
use hooks_stream::{Error, Log, LoggedEvent, Processor, Source, Streams, Target};
use hooks_test_support::store_fixture::{StoreFixture, StoreKind, TempStorage};

/// Returns the fault to inject into a store call, given the method's name.
pub(crate) trait FaultSelector:
    Fn(&'static str) -> Option<Fault> + Send + Sync + 'static
{
}

impl<F: Fn(&'static str) -> Option<Fault> + Send + Sync + 'static> FaultSelector for F {}

/// An empty store with a manual clock, so that no poll wakes a source.
pub(crate) struct Backend {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) clock: ManualClock,
    streams: Streams,
    _storage: TempStorage,
}

impl From<StoreFixture> for Backend {
    fn from(fixture: StoreFixture) -> Self {
        let clock = ManualClock::new();
        let streams = Streams::from(fixture.store.clone()).clock(clock.clone());
        Self { store: fixture.store, clock, streams, _storage: fixture.storage }
    }
}

impl Backend {
    pub(crate) async fn create(kind: StoreKind) -> Self {
        StoreFixture::create(kind).await.into()
    }

    pub(crate) async fn create_in_memory() -> Self {
        Self::create(StoreKind::Memory).await
    }

    pub(crate) fn open_logs<const N: usize>(&self, names: [&str; N]) -> [Log; N] {
        names.map(|name| self.streams.log(name).expect("a name"))
    }

    /// Opens the logs on another node, whose store calls fail as `faults` selects.
    pub(crate) fn create_node(&self, faults: impl FaultSelector) -> Streams {
        Streams::new(FaultyStore::new(self.store.clone(), faults)).clock(self.clock.clone())
    }

    /// Starts a dispatcher and a worker on another node, with their own clock.
    pub(crate) async fn create_kit(&self, faults: impl FaultSelector) -> Result<TestKit> {
        let builder = Dispatcher::builder(FaultyStore::new(self.store.clone(), faults));
        Ok(TestKit::with(builder.master_key([1; 32].into())).await?)
    }
}

pub(crate) fn select_no_fault(_: &'static str) -> Option<Fault> {
    None
}

/// Injects `fault` into the `nth` call of the method `name`, counting from 1.
pub(crate) fn fail_nth_call(
    nth: usize,
    name: &'static str,
    fault: impl Fn() -> Fault + Send + Sync + 'static,
) -> impl FaultSelector {
    let calls = AtomicUsize::new(0);
    move |method| (method == name && calls.fetch_add(1, Ordering::Relaxed) + 1 == nth).then(&fault)
}

pub(crate) fn get_text(event: &LoggedEvent) -> String {
    String::from_utf8_lossy(event.payload()).into_owned()
}

pub(crate) fn get_texts(events: &[LoggedEvent]) -> Vec<String> {
    events.iter().map(get_text).collect()
}

pub(crate) fn format_numbers(range: std::ops::RangeInclusive<u32>) -> Vec<String> {
    range.map(|n| n.to_string()).collect()
}

/// Formats each event's vector time, as in `{a: 1}`.
pub(crate) fn format_vector_times(events: &[LoggedEvent]) -> Vec<String> {
    events.iter().map(|event| format!("{:?}", event.vector_time()).replace('"', "")).collect()
}

pub(crate) async fn read_to_end(source: Source) -> Result<Vec<LoggedEvent>, Error> {
    source.until_end().try_collect().await
}

pub(crate) async fn read_texts(log: &Log) -> Result<Vec<String>> {
    Ok(get_texts(&read_to_end(log.source()).await?))
}

/// Runs `processor` until the current end of `source`.
pub(crate) async fn run_to_end<T: Target>(
    processor: Processor<T>,
    source: Source,
) -> Result<Vec<T::Written>, Error> {
    processor.run(source.until_end()).try_collect().await
}

/// Returns the items of `stream` and its error, which must be the last item.
pub(crate) async fn collect_until_error<T>(
    stream: impl Stream<Item = Result<T, Error>>,
) -> (Vec<T>, Error) {
    let mut items: Vec<_> = stream.collect().await;
    let error = items.pop().and_then(Result::err).expect("the stream ends with an error");
    (items.into_iter().map(|item| item.expect("only the last item is an error")).collect(), error)
}

pub(crate) fn create_copier(id: &str, target: &Log) -> Processor<Log> {
    Processor::stateless(id, target, |event| Ok([event.payload().clone()]))
}

/// Creates a processor that appends `id` to each payload.
pub(crate) fn create_tagger(id: &'static str, target: &Log) -> Processor<Log> {
    Processor::stateless(id, target, move |event| Ok([format!("{}{id}", get_text(event))]))
}

/// Processor logic that writes the number of events that it has processed.
pub(crate) fn count_events(
    count: u32,
    _: &LoggedEvent,
) -> Result<(u32, [Bytes; 1]), hooks_stream::LogicError> {
    Ok((count + 1, [(count + 1).to_string().into()]))
}
