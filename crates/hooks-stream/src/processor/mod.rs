//! Processors: stream stages that write each event's outputs exactly once.

mod batch;
mod checkpoint;
mod logic;
mod runner;
mod target;

use std::fmt;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use hooks_core::log::{EmitterId, LoggedEvent, VectorTime};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::checkpoint::Checkpoint;
use self::logic::{Persisted, ProcessorLogic, Stateful, Stateless};
use self::runner::{ProcessorConfig, ProcessorInput, ProcessorRunner};
pub use self::target::Target;
use crate::{LogicError, Result, Source};

/// Turns each event into zero or more outputs, and writes them to a [`Target`].
///
/// Its position in each source log commits atomically with the outputs, under its id. No input is
/// written twice, however often it is run and on however many nodes at once. Events that have
/// passed through a processor with the same id are ignored, which breaks cycles.
///
/// The logic may be called more than once for an event, so it should have no side effects.
///
/// ```
/// use futures_util::TryStreamExt;
/// use hooks_dispatch::MemoryStore;
/// use hooks_stream::{Processor, Streams};
///
/// # #[tokio::main] async fn main() -> Result<(), hooks_stream::Error> {
/// let streams = Streams::new(MemoryStore::new());
/// let sales = streams.log("sales")?;
/// let totals = streams.log("totals")?;
/// sales.append("till", ["3", "4"]).await?;
///
/// let adder = Processor::stateful("adder", &totals, 0, |total: u64, sale| {
///     let total = total + str::from_utf8(sale.payload())?.parse::<u64>()?;
///     Ok((total, [total.to_string()]))
/// });
/// let written: Vec<_> = adder.run(sales.source().until_end()).try_collect().await?;
/// assert_eq!(written[1].payload(), "7");
/// # Ok(()) }
/// ```
#[must_use = "a processor does nothing until it is run"]
pub struct Processor<T: Target> {
    config: ProcessorConfig<T>,
}

impl<T: Target> Processor<T> {
    /// A processor whose outputs depend on the event alone. No other processor may have this `id`.
    pub fn stateless<I: IntoIterator<Item: Into<T::Output>>>(
        id: &str,
        target: &T,
        logic: impl FnMut(&LoggedEvent) -> Result<I, LogicError> + Send + 'static,
    ) -> Self {
        Self::new(id, target, Stateless(logic))
    }

    /// A processor whose logic also takes a state, starting with `initial`, and returns the next
    /// state. The state is saved as JSON with every write.
    pub fn stateful<S, I: IntoIterator<Item: Into<T::Output>>>(
        id: &str,
        target: &T,
        initial: S,
        logic: impl FnMut(S, &LoggedEvent) -> Result<(S, I), LogicError> + Send + 'static,
    ) -> Self
    where
        S: Serialize + DeserializeOwned + Send + 'static,
    {
        Self::new(id, target, Persisted(Stateful { state: Some(initial), logic }))
    }

    /// Like [`stateful`](Self::stateful), for a state that cannot be serialized. Each run rebuilds
    /// it by replaying the source from where the first run started, which fails if the source is
    /// merged or has since been truncated.
    pub fn replaying<S: Send + 'static, I: IntoIterator<Item: Into<T::Output>>>(
        id: &str,
        target: &T,
        initial: S,
        logic: impl FnMut(S, &LoggedEvent) -> Result<(S, I), LogicError> + Send + 'static,
    ) -> Self {
        Self::new(id, target, Stateful { state: Some(initial), logic })
    }

    fn new(id: &str, target: &T, logic: impl ProcessorLogic<T::Output> + 'static) -> Self {
        let config = ProcessorConfig {
            id: id.to_owned(),
            target: target.clone(),
            logic: Box::new(logic),
            write_batch_size: 64,
            write_timeout: Duration::from_secs(10),
        };
        Self { config }
    }

    /// Limits one write to `output_count` outputs, from 1 to 4,096; 64 by default. A write does not
    /// wait for a full batch. One input's outputs are never split, even if they exceed the limit.
    pub fn write_batch_size(mut self, output_count: usize) -> Self {
        self.config.write_batch_size = output_count;
        self
    }

    /// Sets the `timeout` of each write, on the target's clock; 10 s by default.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.config.write_timeout = timeout;
        self
    }

    /// Reads the last processed sequence number of each source log from the checkpoint.
    pub fn positions(&self) -> impl Future<Output = Result<VectorTime>> + Send + use<T> {
        let id = EmitterId::new(&self.config.id);
        let target = self.config.target.clone();
        async move { Ok(Checkpoint::decode(&target.load_checkpoint(&id?).await?)?.positions) }
    }

    /// Processes `source` for as long as the stream is polled, and yields what it wrote, in order.
    /// It resumes after its stored positions, unless the source starts later.
    ///
    /// The stream ends with the source, or after its first error. Dropping it is safe.
    pub fn run(self, source: Source) -> impl Stream<Item = Result<T::Written>> + Send + Unpin {
        self.start(ProcessorInput::Logs(source.readers))
    }

    /// Like [`run`](Self::run), for any stream in which each log's events are in order.
    ///
    /// The processor cannot seek in `events`. Another processor's stream omits what earlier runs
    /// wrote, so a chain that must survive a crash should read that processor's target instead.
    pub fn run_on(
        self,
        events: impl Stream<Item = Result<LoggedEvent>> + Send + 'static,
    ) -> impl Stream<Item = Result<T::Written>> + Send + Unpin {
        self.start(ProcessorInput::Stream(Box::pin(events)))
    }

    fn start(self, input: ProcessorInput) -> impl Stream<Item = Result<T::Written>> + Send + Unpin {
        let stream_writes = |runner| {
            stream::try_unfold(runner, |mut runner: ProcessorRunner<T>| async move {
                let written = runner.write_next_batch().await?;
                Ok::<_, crate::Error>(written.map(|written| (written, runner)))
            })
        };
        let runner = stream::once(ProcessorRunner::open(self.config, input));
        let stream_outputs = |written: Vec<_>| stream::iter(written.into_iter().map(Ok));
        Box::pin(runner.map_ok(stream_writes).try_flatten().map_ok(stream_outputs).try_flatten())
    }
}

impl<T: Target> fmt::Debug for Processor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor").field("id", &self.config.id).finish_non_exhaustive()
    }
}
