//! How long each read takes with two million events stored, and publishing on top of five million.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hooks_dispatch::{
    AttemptScope, DeliveryId, DeliveryStatus, Dispatcher, EndpointConfig, Event, Filter, Outcome,
    Period, Request, Seek, StatusCode, Timestamp, Transport,
};
use hooks_test_support::store_fixture::StoreKind;

use crate::portal;
use crate::report::Measurements;
use crate::sender::BenchFixture;
use crate::storage::Storage;
use crate::timing::measure_median_ms;
use crate::workload::Workload;

/// The first tenant has half of the events, and the queries read it.
const TENANT_COUNT: usize = 100;
const EVENTS_PER_ROUND: usize = 20_000;
const PAGE_SIZE: usize = 50;

/// A transport without a network that returns 400 for 1% of requests.
struct StubTransport;

#[async_trait::async_trait]
impl Transport for StubTransport {
    async fn send(&self, _: Request) -> Outcome {
        let is_rejected = fastrand::u8(..100) == 0;
        Outcome::answered(if is_rejected { StatusCode::BAD_REQUEST } else { StatusCode::OK })
    }
}

pub(crate) async fn publish_on_top(
    store_kind: StoreKind,
    workload: Workload,
) -> Result<Measurements> {
    let storage = Storage::create(store_kind).await?;
    fill_store(&storage.create_builder().await?.transport(StubTransport).build().await?, 5_000_000)
        .await?;
    BenchFixture::with_dispatcher(storage.build_dispatcher().await?, storage, workload)
        .await?
        .measure_throughput()
        .await
}

/// Reports the median duration of each query and of each portal page.
pub(crate) async fn run(store_kind: StoreKind) -> Result<Measurements> {
    let storage = Storage::create(store_kind).await?;
    let dispatcher = storage.create_builder().await?.transport(StubTransport).build().await?;
    let id @ DeliveryId { event, endpoint } = fill_store(&dispatcher, 2_000_000).await?;
    let tenant = dispatcher.tenant("0");
    let operator = dispatcher.operator();
    let events = Seek::newest(PAGE_SIZE).before(event);
    let attempts = Seek::newest(PAGE_SIZE);
    let deliveries = Seek::newest(PAGE_SIZE).before(id);
    let rare = Filter { event_types: vec!["never.*".into()], topics: Vec::new() };
    let any = Filter::default();
    let failed = Some(DeliveryStatus::Failed);
    let to_endpoint = AttemptScope::Endpoint(endpoint);
    let always = Timestamp::MIN;

    let mut notes = Vec::new();
    macro_rules! time {
        ($($name:literal => $call:expr,)*) => {
            $(notes.push(format!("{} {:.1} ms", $name, measure_median_ms(|| $call).await?));)*
        };
    }
    time! {
        "events" => tenant.events(events),
        "search_events" => tenant.search_events(&any, events),
        "search_events, no match" => tenant.search_events(&rare, events),
        "search_deliveries" => tenant.search_deliveries(None, deliveries),
        "search_deliveries, failed" => tenant.search_deliveries(failed, deliveries),
        "deliveries_of" => tenant.deliveries_of(event, Seek::oldest(PAGE_SIZE)),
        "deliveries_to" => tenant.deliveries_to(endpoint, None, events),
        "deliveries_to, failed" => tenant.deliveries_to(endpoint, failed, events),
        "attempts" => tenant.attempts(id),
        "attempts_in" => tenant.attempts_in(to_endpoint, None, attempts),
        "attempts_in, failed" => tenant.attempts_in(to_endpoint, Some(false), attempts),
        "why" => tenant.why(event, endpoint),
        "count_deliveries" => tenant.count_deliveries(endpoint, always..Timestamp::MAX),
        "backlog" => tenant.backlog(endpoint),
        "activity" => tenant.activity(endpoint, Period::Minute, always),
        "operator backlog" => operator.backlog(),
        "operator activity" => operator.activity(Period::Hour, always),
        "failures" => operator.failures(None, PAGE_SIZE),
        "troubled_endpoints" => operator.troubled_endpoints(PAGE_SIZE),
    }
    notes.extend(portal::time_pages(dispatcher, id).await?);
    Ok(Measurements { notes, ..Measurements::default() })
}

/// Publishes and delivers `events` events, except for a last round that stays scheduled. Returns a
/// delivery from the middle.
async fn fill_store(dispatcher: &Dispatcher, events: usize) -> Result<DeliveryId> {
    for tenant in 0..TENANT_COUNT {
        dispatcher
            .tenant(tenant.to_string())
            .register(EndpointConfig::new("https://example.com")?)
            .await?;
    }
    let worker = dispatcher.start_worker();
    let mut event = Event::new("order.paid", vec![b'1'; 256]);
    let mut first_deliveries = Vec::new();
    for rounds_left in (0..events / EVENTS_PER_ROUND).rev() {
        if rounds_left == 0 {
            event = event.deliver_at(dispatcher.now() + Duration::from_hours(24));
        }
        for tenant in [0, 1 + rounds_left % (TENANT_COUNT - 1)] {
            let half = vec![event.clone(); EVENTS_PER_ROUND / 2];
            let published = dispatcher.tenant(tenant.to_string()).publish_all(half).await;
            let published = published.into_iter().collect::<Result<Vec<_>, _>>()?;
            if tenant == 0 {
                first_deliveries.extend(published[0].deliveries());
            }
        }
        worker.idle().await;
    }
    worker.shutdown(Duration::ZERO).await;
    ensure!(dispatcher.operator().backlog().await?.oldest_due.is_none(), "some were not sent");
    first_deliveries.get(first_deliveries.len() / 2).copied().context("nothing was published")
}
