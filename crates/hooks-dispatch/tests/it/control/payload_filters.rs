//! Payload filters: routing, `why`, the outbox, replays, limits, and nodes without an engine.

use std::sync::atomic::AtomicUsize;
use std::sync::{Mutex, mpsc};

use hooks_cel::Cel;
use hooks_dispatch::{
    CompiledFilter, Error, FilterEngine, FilterEvaluation, InvalidInput, Repair, TaskStatus, Why,
};
use hooks_test_support::WAIT_TIMEOUT;
use serde_json::json;

use super::*;

test_every_store!(
    filters_select_events_and_why_reports_the_recorded_result,
    the_outbox_relay_applies_cheap_and_expensive_filters,
    sending_missed_events_applies_the_current_filter,
    a_node_without_an_engine_routes_nothing_for_the_tenant_and_loses_nothing,
);

const LARGE_ORDERS: &str = "payload.amount > 100";
/// Equivalent to [`LARGE_ORDERS`], but its cost has no linear bound, so it never runs inline.
const LARGE_ORDERS_IN_LOOPS: &str = "[1].all(a, [1].all(b, payload.amount > 100))";

async fn create_filtering_kit(backend: &Backend) -> TestKit {
    // The store dates outbox events, and by the manual clock they would have expired.
    let builder = backend.create_builder().retention(Duration::MAX);
    TestKit::with(builder.filter_engine(Cel)).await.unwrap()
}

async fn register_filter(dispatcher: &Dispatcher, expression: &str) -> EndpointId {
    register_endpoint(dispatcher, configure_endpoint("a").payload_filter(expression)).await
}

async fn set_filter(
    dispatcher: &Dispatcher,
    id: EndpointId,
    expression: Option<&str>,
) -> Result<(), Error> {
    let update = dispatcher.update_endpoint(id, |config| {
        config.payload_filter = expression.map(str::to_owned);
        Ok(())
    });
    update.await.map(drop)
}

fn create_order(amount: usize) -> Event {
    Event::json("order.paid", &json!({"amount": amount})).unwrap()
}

/// Runs the worker until it has sent `count` requests, and returns their bodies. The kit does not
/// count the outbox relay's tasks as work in progress.
async fn wait_for_bodies(kit: &TestKit, count: usize) -> Vec<String> {
    let wait = async {
        while kit.transport.sent().len() < count {
            kit.run_for(Duration::from_millis(100)).await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(WAIT_TIMEOUT, wait).await.unwrap();
    take_bodies(kit)
}

async fn filters_select_events_and_why_reports_the_recorded_result(backend: Backend) {
    let kit = create_filtering_kit(&backend).await;
    let dispatcher = &kit.dispatcher;
    let large = register_filter(dispatcher, LARGE_ORDERS).await;
    let users = configure_endpoint("users").event_types(["user.*"]).payload_filter("true");
    let users = register_endpoint(dispatcher, users).await;
    let looping = register_filter(dispatcher, LARGE_ORDERS_IN_LOOPS).await;
    let plain = register_endpoint(dispatcher, configure_endpoint("plain")).await;
    let refunds = register_filter(dispatcher, "payload.refund > 0").await;

    assert_eq!(dispatcher.precheck(create_order(5)).await.unwrap().endpoints, [plain]);
    let published = dispatcher.publish(create_order(101)).await.unwrap();
    assert_eq!(published.endpoints, [large, looping, plain]);
    let binary = dispatcher.publish(Event::new("a", &b"\xff"[..])).await.unwrap();
    let small = dispatcher.publish(create_order(5)).await.unwrap();
    assert_eq!([&binary.endpoints[..], &small.endpoints], [[plain]; 2]);
    let selected = dispatcher.publish_where(create_order(5), |_| true).await.unwrap();
    assert_eq!(selected.endpoints, [plain]);
    assert_eq!(dispatcher.publish_to(large, create_order(5)).await.unwrap().endpoints, [large]);

    // The explanations do not depend on the endpoints' later filters.
    set_filter(dispatcher, large, None).await.unwrap();
    set_filter(dispatcher, refunds, Some("true")).await.unwrap();
    let create_error = |message: &str| Why::FilterError { message: message.to_owned() };
    for (event, endpoint, expected) in [
        (small.id, large, Why::FilterFalse),
        (small.id, users, Why::FilteredOut),
        (small.id, looping, Why::FilterFalse),
        (small.id, refunds, create_error(r#"no such field "refund""#)),
        (binary.id, large, create_error("the payload is not JSON")),
    ] {
        assert_eq!(dispatcher.why(event, endpoint).await.unwrap(), expected);
    }
    let published = dispatcher.publish(create_order(5)).await.unwrap();
    assert_eq!(published.endpoints, [large, plain, refunds]);
}

async fn the_outbox_relay_applies_cheap_and_expensive_filters(backend: Backend) {
    let kit = create_filtering_kit(&backend).await;
    let outbox = backend.store.outbox().unwrap();
    for (uid, expression) in [("cheap", LARGE_ORDERS), ("expensive", LARGE_ORDERS_IN_LOOPS)] {
        let tenant = kit.dispatcher.tenant(uid);
        let endpoint = register_filter(&tenant, expression).await;
        let small = outbox.write_outbox(&uid.into(), &create_order(5)).await.unwrap().unwrap();
        outbox.write_outbox(&uid.into(), &create_order(500)).await.unwrap().unwrap();
        assert_eq!(wait_for_bodies(&kit, 1).await, [r#"{"amount":500}"#]);
        assert_eq!(tenant.why(small, endpoint).await.unwrap(), Why::FilterFalse);
    }
}

async fn sending_missed_events_applies_the_current_filter(backend: Backend) {
    let kit = create_filtering_kit(&backend).await;
    let endpoint = register_filter(&kit.dispatcher, "false").await;
    let list = vec![0; 1000];
    let create_event = |amount| Event::json("a", &json!({"amount": amount, "list": list})).unwrap();
    publish_events(&kit.dispatcher, (0..8).map(create_event).chain([Event::new("a", "{}")])).await;

    // The first three events exceed the filter's limit, so each ends a step of the task.
    let expression = "payload.amount < 3 ? payload.list.all(a, payload.list.all(b, true)) \
                      : payload.amount % 2 == 1";
    set_filter(&kit.dispatcher, endpoint, Some(expression)).await.unwrap();
    let task = kit.dispatcher.repair(endpoint, Repair::send_missed()).await.unwrap();
    let task = kit.dispatcher.wait_for_task(task.id).await.unwrap();
    assert_eq!((task.status, task.counts.examined), (TaskStatus::Finished, 9));
    kit.run_until_idle().await;
    let mut bodies = take_bodies(&kit);
    bodies.sort();
    assert_eq!(bodies, [3, 5, 7].map(|amount| create_event(amount).payload));
}

async fn a_node_without_an_engine_routes_nothing_for_the_tenant_and_loses_nothing(
    backend: Backend,
) {
    let kit = TestKit::with(backend.create_builder().retention(Duration::MAX)).await.unwrap();
    let filtering_node = build_node(&kit, backend.create_builder().filter_engine(Cel)).await;
    let acme = kit.dispatcher.tenant("acme");
    let config = configure_endpoint("a").payload_filter(LARGE_ORDERS);
    let error = acme.register(config.clone()).await.unwrap_err();
    assert!(error.to_string().contains("Builder::filter_engine"), "{error}");
    let endpoint = register_endpoint(&filtering_node.tenant("acme"), config).await;

    let result = acme.publish(create_order(500)).await;
    assert!(matches!(result, Err(Error::NoFilterEngine(_))), "{result:?}");
    // The node still changes other settings, and keeps the filter.
    let stored = acme.reset_breaker(endpoint).await.unwrap();
    assert_eq!(stored.config.payload_filter.as_deref(), Some(LARGE_ORDERS));

    // The tenant's events stay in the outbox, and hold up no other tenant's.
    register_endpoint(&kit.dispatcher.tenant("other"), configure_endpoint("other")).await;
    let outbox = backend.store.outbox().unwrap();
    for (uid, amount) in [("acme", 5), ("acme", 500), ("other", 1)] {
        outbox.write_outbox(&uid.into(), &create_order(amount)).await.unwrap().unwrap();
    }
    assert_eq!(wait_for_bodies(&kit, 1).await, [r#"{"amount":1}"#]);
    assert_eq!(outbox.read_outbox(10, usize::MAX).await.unwrap().len(), 2);
    let _worker = filtering_node.start_worker();
    assert_eq!(wait_for_bodies(&kit, 1).await, [r#"{"amount":500}"#]);

    set_filter(&filtering_node.tenant("acme"), endpoint, None).await.unwrap();
    assert_eq!(acme.publish(create_order(5)).await.unwrap().endpoints, [endpoint]);
}

#[tokio::test]
async fn equal_results_of_many_filters_are_recorded_as_one_range() {
    let kit = create_filtering_kit(&Backend::create_in_memory().await).await;
    let mut ids = Vec::new();
    for amount in 0..200 {
        ids.push(register_filter(&kit.dispatcher, &format!("payload.amount == {amount}")).await);
    }
    kit.dispatcher.disable_endpoint(ids[9]).await.unwrap();
    let published = kit.dispatcher.publish(create_order(70)).await.unwrap();
    assert_eq!(published.endpoints, [ids[70]]);
    let routing = kit.dispatcher.event_summary(published.id).await.unwrap().routing.unwrap();
    assert_eq!(routing.filter_misses.len(), 1);
    for (index, expected) in [(0, Why::FilterFalse), (9, Why::Disabled), (199, Why::FilterFalse)] {
        assert_eq!(kit.dispatcher.why(published.id, ids[index]).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_filter_and_a_tenants_filters_are_limited_in_size() {
    let kit = create_filtering_kit(&Backend::create_in_memory().await).await;
    let acme = kit.dispatcher.tenant("acme");
    let first = register_filter(&acme, LARGE_ORDERS).await;
    let error = set_filter(&acme, first, Some(&format!("true{:4093}", ""))).await.unwrap_err();
    assert!(error.to_string().contains("at most 4096 bytes, got 4097"), "{error}");
    let result = set_filter(&acme, first, Some("payload.amount >")).await;
    assert!(matches!(result, Err(Error::Invalid(InvalidInput::PayloadFilter { column: 17, .. }))));

    let long_filter = format!("payload.amount in [{}1]", "0,".repeat(2000));
    let config = configure_endpoint("a").payload_filter(&long_filter);
    let results = futures_util::future::join_all((0..60).map(|_| acme.register(config.clone())));
    let results = results.await;
    assert_eq!(results.iter().flatten().count(), 49);
    let error = results.iter().find_map(|result| result.as_ref().err()).unwrap();
    assert!(error.to_string().contains("all filters of a tenant"), "{error}");
    assert!(set_filter(&acme, first, Some(&long_filter)).await.is_err());

    // A replaced filter does not count, and neither do another tenant's.
    let id = results.iter().flatten().next().unwrap().id;
    set_filter(&acme, id, Some(&long_filter.replace('1', "2"))).await.unwrap();
    register_filter(&kit.dispatcher.tenant("other"), &long_filter).await;
}

/// Counts the calls of the CEL engine, and blocks in the evaluation of the event type `block`.
#[derive(Clone, Default)]
struct ObservedEngine {
    compile_count: Arc<AtomicUsize>,
    evaluate_count: Arc<AtomicUsize>,
    release: Arc<Mutex<Option<mpsc::Receiver<()>>>>,
}

impl ObservedEngine {
    /// Returns and resets the numbers of compilations and evaluations.
    fn take_counts(&self) -> [usize; 2] {
        [&self.compile_count, &self.evaluate_count].map(|count| count.swap(0, Ordering::SeqCst))
    }
}

impl FilterEngine for ObservedEngine {
    fn compile(&self, expression: &str) -> Result<Box<dyn CompiledFilter>, InvalidInput> {
        self.compile_count.fetch_add(1, Ordering::SeqCst);
        Cel.compile(expression)
    }

    fn evaluate(&self, filters: &[&dyn CompiledFilter], event: &Event) -> FilterEvaluation {
        self.evaluate_count.fetch_add(1, Ordering::SeqCst);
        if event.event_type == "block" {
            let release = self.release.lock().unwrap();
            let result = release.as_ref().unwrap().recv_timeout(WAIT_TIMEOUT);
            assert_eq!(result, Err(mpsc::RecvTimeoutError::Disconnected));
        }
        Cel.evaluate(filters, event)
    }
}

#[tokio::test]
async fn compiled_filters_are_cached_and_count_toward_the_cache_size() {
    let engine = ObservedEngine::default();
    let builder = Backend::create_in_memory().await.create_builder().filter_engine(engine.clone());
    // The route cache gets 96 KiB.
    let node = builder.payload_limit(1024).memory_budget(512 << 10).build().await.unwrap();
    let small = node.tenant("small");
    register_filter(&small, LARGE_ORDERS).await;
    engine.take_counts();
    publish_events(&small, [create_order(1), create_order(2)]).await;
    register_endpoint(&small, configure_endpoint("plain")).await;
    publish_event(&small, create_order(3)).await;
    assert_eq!(engine.take_counts()[0], 1);

    // These filters have 5 KiB of text, and take 400 KiB when compiled.
    let large = node.tenant("large");
    let mut ids = Vec::new();
    for index in 0..12 {
        let expression = format!("payload.amount in [{}{}]", "9,".repeat(200), index % 2);
        ids.push(register_filter(&large, &expression).await);
    }
    let odd = Vec::from_iter(ids.iter().copied().skip(1).step_by(2));
    assert_eq!(large.publish(create_order(1)).await.unwrap().endpoints, odd);
    engine.take_counts();
    let published = large.publish(create_order(1)).await.unwrap();
    assert_eq!(published.endpoints, odd);
    let [compile_count, evaluate_count] = engine.take_counts();
    assert!(compile_count >= 9, "only {compile_count} filters were evicted");
    assert_eq!(evaluate_count, 1, "cached and uncached filters share one parse and one budget");
    assert_eq!(large.why(published.id, ids[4]).await.unwrap(), Why::FilterFalse);
}

/// The runtime has one thread, which an evaluation on it would block.
#[tokio::test]
async fn expensive_filters_block_neither_the_runtime_nor_another_tenant() {
    let (release, receiver) = mpsc::channel();
    let engine = ObservedEngine::default();
    *engine.release.lock().unwrap() = Some(receiver);
    let builder = Backend::create_in_memory().await.create_builder().filter_engine(engine.clone());
    let node = builder.build().await.unwrap();
    let [noisy, quiet] = ["noisy", "quiet"].map(|uid| node.tenant(uid));
    register_filter(&noisy, LARGE_ORDERS_IN_LOOPS).await;
    let endpoint = register_filter(&quiet, LARGE_ORDERS_IN_LOOPS).await;

    let mut publishes = tokio::task::JoinSet::new();
    for _ in 0..512 {
        let noisy = noisy.clone();
        publishes.spawn(async move { noisy.publish(Event::new("block", "{}")).await });
    }
    while engine.evaluate_count.load(Ordering::SeqCst) == 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(quiet.publish(create_order(500)).await.unwrap().endpoints, [endpoint]);
    assert!(publishes.try_join_next().is_none());
    drop(release);
    assert!(publishes.join_all().await.iter().all(Result::is_ok));
}
