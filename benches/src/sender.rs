//! Sending a workload through a dispatcher.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hooks_dispatch::{AttemptScope, Dispatcher, EndpointConfig, EndpointId, Seek, Worker};
use hooks_test_support::store_fixture::StoreKind;

use crate::receiver::BenchReceiver;
use crate::report::Measurements;
use crate::steady_load::{TimedCall, call_at_constant_rate};
use crate::storage::Storage;
use crate::usage::Meter;
use crate::workload::{EventNumbers, Workload};

/// The prefix of each tenant's uid, which ends in the tenant's number.
pub(crate) const TENANT_PREFIX: &str = "tenant-";
/// The number of concurrent calls during set-up and checking.
const SETUP_CONCURRENCY: usize = 8;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

/// Publishes as fast as the dispatcher allows, and times it from first publish to last receipt.
pub(crate) async fn measure_throughput(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    BenchFixture::new(store_kind, workload).await?.measure_throughput().await
}

/// Two nodes share the store. Each has a worker, and takes half of the publishers.
pub(crate) async fn measure_two_nodes(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    let fixture =
        BenchFixture::new(store_kind, Workload { publishers: workload.publishers / 2, ..workload })
            .await?;
    let other = fixture.storage.build_dispatcher().await?;
    let workers = [fixture.dispatcher.start_worker(), other.start_worker()];
    let numbers = workload.create_event_numbers();
    let senders = [
        fixture.sender.clone(),
        WorkloadSender::new(&other, TENANT_PREFIX, fixture.sender.workload, Vec::new()),
    ];
    let halves = senders.iter().map(|sender| sender.publish_from(numbers.clone()));
    fixture
        .measure(workers, async { futures_util::future::try_join_all(halves).await.map(drop) })
        .await
}

/// A store in which a workload's endpoints are registered, and their receiver.
pub(crate) struct BenchFixture {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) receiver: Arc<BenchReceiver>,
    pub(crate) sender: Arc<WorkloadSender>,
    pub(crate) storage: Storage,
}

impl BenchFixture {
    pub(crate) async fn new(store_kind: StoreKind, workload: Workload) -> Result<Self> {
        let storage = Storage::create(store_kind).await?;
        Self::with_dispatcher(storage.build_dispatcher().await?, storage, workload).await
    }

    pub(crate) async fn with_dispatcher(
        dispatcher: Dispatcher,
        storage: Storage,
        workload: Workload,
    ) -> Result<Self> {
        let receiver = BenchReceiver::start(workload)?;
        let sender =
            WorkloadSender::register(&dispatcher, TENANT_PREFIX, workload, |n| receiver.url(n))
                .await?;
        Ok(Self { dispatcher, receiver, sender, storage })
    }

    pub(crate) async fn measure_throughput(&self) -> Result<Measurements> {
        self.measure([self.dispatcher.start_worker()], self.sender.publish_all()).await
    }

    /// Publishes `events` at a constant rate.
    pub(crate) async fn publish_steadily(&self, events: Range<usize>) -> Result<Vec<TimedCall>> {
        let sender = self.sender.clone();
        call_at_constant_rate(events, move |event| {
            let sender = sender.clone();
            async move { sender.publish(event).await }
        })
        .await
    }

    /// Measures from the start of `trigger` until every delivery has arrived.
    pub(crate) async fn measure(
        &self,
        workers: impl IntoIterator<Item = Worker>,
        trigger: impl Future<Output = Result<()>>,
    ) -> Result<Measurements> {
        let stop = async {
            for worker in workers {
                worker.shutdown(SHUTDOWN_GRACE).await;
            }
            Ok(())
        };
        self.measure_until(trigger, stop).await
    }

    /// `stop` saves the last attempts, which is part of the cost, though not of the time.
    pub(crate) async fn measure_until(
        &self,
        trigger: impl Future<Output = Result<()>>,
        stop: impl Future<Output = Result<()>>,
    ) -> Result<Measurements> {
        let deliveries = self.sender.workload.delivery_count();
        let meter = Meter::start(self.storage.find_postgres_server());
        trigger.await?;
        let last_arrival = self.receiver.tracker.wait_for_last_arrival().await?;
        stop.await?;
        let mut measurements = meter.finish(deliveries, last_arrival);
        self.sender.check_attempts().await?;
        measurements
            .notes
            .push(format!("{} connections", self.receiver.tracker.get_connection_count()));
        measurements.note_duplicates(self.receiver.tracker.get_duplicate_count());
        Ok(measurements)
    }
}

/// A workload's tenants and endpoints, registered with a dispatcher.
pub(crate) struct WorkloadSender {
    pub(crate) workload: Workload,
    tenants: Vec<Dispatcher>,
    endpoints: Vec<EndpointId>,
}

impl WorkloadSender {
    fn new(
        dispatcher: &Dispatcher,
        prefix: &str,
        workload: Workload,
        endpoints: Vec<EndpointId>,
    ) -> Arc<Self> {
        let tenants = (0..workload.tenants).map(|n| dispatcher.tenant(format!("{prefix}{n}")));
        Arc::new(Self { workload, tenants: tenants.collect(), endpoints })
    }

    /// `prefix` starts the tenants' uids, and `url` gives the URL for an endpoint's number.
    pub(crate) async fn register(
        dispatcher: &Dispatcher,
        prefix: &str,
        workload: Workload,
        url: impl Fn(usize) -> String,
    ) -> Result<Arc<Self>> {
        let register = async |n| {
            let tenant = dispatcher.tenant(format!("{prefix}{}", workload.tenant_of_endpoint(n)));
            let config = workload.configure(EndpointConfig::new(url(n))?);
            anyhow::Ok(tenant.register(config).await?.id)
        };
        let endpoints = stream::iter(0..workload.endpoint_count()).map(register);
        let endpoints = endpoints.buffered(SETUP_CONCURRENCY).try_collect().await?;
        Ok(Self::new(dispatcher, prefix, workload, endpoints))
    }

    /// Each endpoint, with the dispatcher of its tenant.
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = (&Dispatcher, EndpointId)> {
        let tenant = |n| &self.tenants[self.workload.tenant_of_endpoint(n)];
        self.endpoints.iter().enumerate().map(move |(n, &endpoint)| (tenant(n), endpoint))
    }

    pub(crate) async fn publish(&self, event: usize) -> Result<()> {
        let tenant = &self.tenants[self.workload.tenant_of_event(event)];
        let routed = tenant.publish(self.workload.build_event(event)).await?.endpoints.len();
        ensure!(routed == self.workload.fan_out, "event {event} went to {routed} endpoints");
        Ok(())
    }

    pub(crate) async fn publish_all(self: &Arc<Self>) -> Result<()> {
        self.publish_from(self.workload.create_event_numbers()).await
    }

    async fn publish_from(self: &Arc<Self>, numbers: EventNumbers) -> Result<()> {
        let publisher = || {
            let sender = self.clone();
            let numbers = numbers.clone();
            async move {
                for event in numbers {
                    sender.publish(event).await?;
                }
                Ok(())
            }
        };
        self.workload.run_publishers(publisher).await
    }

    /// Fails unless the log holds a successful attempt for every delivery.
    pub(crate) async fn check_attempts(&self) -> Result<()> {
        let counts = stream::iter(self.endpoints()).map(|(tenant, id)| count_logged(tenant, id));
        let counts: Vec<_> = counts.buffered(SETUP_CONCURRENCY).try_collect().await?;
        let logged = counts.iter().sum::<usize>();
        let expected = self.workload.delivery_count();
        ensure!(logged == expected, "{logged} of {expected} deliveries have a logged success");
        Ok(())
    }
}

/// How many of an endpoint's deliveries have a successful attempt in the log.
async fn count_logged(tenant: &Dispatcher, endpoint: EndpointId) -> Result<usize> {
    const PAGE_SIZE: usize = 1000;
    let mut events = HashSet::new();
    let mut seek = Seek::oldest(PAGE_SIZE);
    loop {
        let page = tenant.attempts_in(AttemptScope::Endpoint(endpoint), Some(true), seek).await?;
        events.extend(page.iter().map(|attempt| attempt.delivery.event));
        match page.get(PAGE_SIZE - 1) {
            Some(last) => seek = seek.after(last.id),
            None => return Ok(events.len()),
        }
    }
}
