//! Leases: renewal, fencing, rebalancing, store failures and shutdown.

use std::collections::BTreeSet;

use hooks_dispatch::testing::ScriptedTransport;
use hooks_dispatch::{Clock, Reason};
use hooks_store::testing::Fault;
use hooks_test_support::WAIT_TIMEOUT;

use super::*;

test_every_store!(
    a_request_that_outlasts_the_lease_is_sent_once,
    a_worker_that_lost_its_lease_changes_nothing,
    a_response_under_an_earlier_lease_of_the_same_worker_changes_nothing,
    delivery_resumes_after_the_store_fails_and_then_stalls,
    a_lost_join_reply_costs_no_delivery_and_no_duplicate,
    a_lost_update_leases_reply_costs_no_delivery_and_no_duplicate,
    a_lost_read_queues_reply_costs_no_delivery_and_no_duplicate,
    a_lost_get_events_reply_costs_no_delivery_and_no_duplicate,
    a_lost_get_snapshots_reply_costs_no_delivery_and_no_duplicate,
    a_lost_settle_reply_costs_no_delivery_and_no_duplicate,
    a_new_worker_gets_its_share,
    shutdown_lets_requests_finish_and_frees_the_endpoints,
    shutdown_frees_an_endpoint_while_another_hangs,
    shutdown_aborts_requests_after_the_grace_period,
    shutdown_ends_even_if_the_store_does_not_respond,
    dropping_the_handle_stops_the_worker,
    a_clock_that_goes_back_delays_no_new_event,
);

/// Advances the clock one second at a time, so that `workers` renew their leases.
async fn run_in_one_second_steps(kit: &TestKit, workers: &[&Worker], seconds: u32) {
    for _ in 0..seconds {
        kit.transport.run_for(workers, SECOND).await;
    }
}

async fn a_request_that_outlasts_the_lease_is_sent_once(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().timeout(2 * MINUTE)).await.unwrap();
    let other = build_node(&kit, backend.create_builder().timeout(2 * MINUTE)).await.start_worker();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    respond_always(&kit, Answer::status(200).after(MINUTE));
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    run_in_one_second_steps(&kit, &[&kit.worker, &other], 70).await;
    assert_eq!(take_bodies(&kit), ["1"]);
    assert!(get_state(&kit, id).await.has_ended());
}

async fn a_worker_that_lost_its_lease_changes_nothing(backend: Backend) {
    let is_partitioned = SharedFlag::default();
    let flag = is_partitioned.clone();
    let builder = backend.create_faulty_builder(move |_| flag.is_set().then_some(Fault::Reject));
    let kit = TestKit::with(builder).await.unwrap();
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script([Answer::status(404).after(SECOND), Answer::status(500)]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    is_partitioned.set(true);
    let other = build_node(&kit, backend.create_builder()).await.start_worker();
    run_in_one_second_steps(&kit, &[&kit.worker, &other], 17).await;
    assert_eq!(take_bodies(&kit), ["1", "1"], "taken over within 20 s");
    is_partitioned.set(false);
    other.shutdown(SECOND).await;
    kit.run_for(2 * MINUTE).await;

    let attempts = kit.dispatcher.attempts(id).await.unwrap();
    let statuses = attempts.iter().map(|attempt| attempt.outcome.status().unwrap().as_u16());
    assert_eq!(statuses.collect::<Vec<_>>(), [500, 200]);
    assert_eq!(kit.dispatcher.endpoint(endpoint).await.unwrap().health.consecutive_failures(), 0);
}

async fn a_response_under_an_earlier_lease_of_the_same_worker_changes_nothing(backend: Backend) {
    let is_partitioned = SharedFlag::default();
    let flag = is_partitioned.clone();
    let builder = backend.create_faulty_builder(move |_| flag.is_set().then_some(Fault::Reject));
    let kit = TestKit::with(builder.timeout(HOUR)).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let [earlier, others, later] = [(404, 1), (500, 1), (200, 2)]
        .map(|(status, minutes)| Answer::status(status).after(minutes * MINUTE));
    kit.transport.script([earlier, others, later]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    is_partitioned.set(true);
    let other = build_node(&kit, backend.create_builder().timeout(HOUR)).await.start_worker();
    run_in_one_second_steps(&kit, &[&kit.worker, &other], 17).await;
    other.shutdown(Duration::ZERO).await;
    is_partitioned.set(false);
    kit.run_for(5 * MINUTE).await;

    assert_eq!(take_bodies(&kit), ["1", "1", "1"]);
    let [attempt] = &kit.dispatcher.attempts(id).await.unwrap()[..] else { panic!("not one") };
    assert!(attempt.outcome.is_success() && get_state(&kit, id).await.is_delivered());
}

async fn delivery_resumes_after_the_store_fails_and_then_stalls(backend: Backend) {
    let is_rejecting = SharedFlag::default();
    let is_stalling = SharedFlag::default();
    let (release, released) = tokio::sync::watch::channel(false);
    let reject_flag = is_rejecting.clone();
    let stall_flag = is_stalling.clone();
    let builder = backend.create_faulty_builder(move |_| {
        let mut released = released.clone();
        let stall = Box::pin(async move { drop(released.wait_for(|released| *released).await) });
        reject_flag
            .is_set()
            .then_some(Fault::Reject)
            .or(stall_flag.is_set().then_some(Fault::Stall(stall)))
    });
    let kit = TestKit::with(builder).await.unwrap();
    let mut notices = kit.dispatcher.notices();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    let ids = publish_events(&kit.dispatcher, (0..200).map(create_numbered_event)).await;
    kit.run_until_idle().await;

    is_rejecting.set(true);
    assert!(kit.dispatcher.publish(create_numbered_event(200)).await.is_err());
    kit.run_for(MINUTE).await;
    assert!(matches!(drain_notices(&mut notices).last(), Some(Notice::StoreError { .. })));
    is_stalling.set(true);
    is_rejecting.set(false);
    for _ in 0..60 {
        kit.clock.advance(SECOND);
        tokio::task::yield_now().await;
    }
    release.send_replace(true);
    kit.run_for(MINUTE).await;

    let mut sent: Vec<_> = kit.transport.sent().iter().flat_map(parse_numbers).collect();
    sent.sort_unstable();
    assert!(sent.into_iter().eq(0..200));
    assert_eq!(
        kit.dispatcher.attempts(ids[0]).await.unwrap().len(),
        1,
        "buffered outcomes are saved"
    );
}

async fn a_lost_join_reply_costs_no_delivery_and_no_duplicate(backend: Backend) {
    assert_lost_replies_are_harmless(backend, "join").await;
}

async fn a_lost_update_leases_reply_costs_no_delivery_and_no_duplicate(backend: Backend) {
    assert_lost_replies_are_harmless(backend, "update_leases").await;
}

async fn a_lost_read_queues_reply_costs_no_delivery_and_no_duplicate(backend: Backend) {
    assert_lost_replies_are_harmless(backend, "read_queues").await;
}

async fn a_lost_get_events_reply_costs_no_delivery_and_no_duplicate(backend: Backend) {
    assert_lost_replies_are_harmless(backend, "get_events").await;
}

async fn a_lost_get_snapshots_reply_costs_no_delivery_and_no_duplicate(backend: Backend) {
    assert_lost_replies_are_harmless(backend, "get_snapshots").await;
}

async fn a_lost_settle_reply_costs_no_delivery_and_no_duplicate(backend: Backend) {
    assert_lost_replies_are_harmless(backend, "settle").await;
}

/// Loses the reply to every second call of `faulty_method` for ten minutes.
async fn assert_lost_replies_are_harmless(backend: Backend, faulty_method: &'static str) {
    let is_fault_enabled = SharedFlag::default();
    let lost_previous_reply = SharedFlag::default();
    let flag = is_fault_enabled.clone();
    let builder = backend.create_faulty_builder(move |method| {
        let should_lose_reply = method == faulty_method
            && (flag.is_set() || faulty_method == "join")
            && !lost_previous_reply.take();
        if !should_lose_reply {
            return None;
        }
        lost_previous_reply.set(true);
        Some(Fault::LoseReply)
    });
    let kit = TestKit::with(builder).await.unwrap();
    let tenant = build_node(&kit, backend.create_builder()).await.tenant(faulty_method);
    register_endpoint(&tenant, configure_endpoint("a")).await;
    register_endpoint(&tenant, configure_endpoint("b").ordered()).await;
    let mut attempted_ids = BTreeSet::new();
    kit.transport.answer_with(move |sent| {
        let first = attempted_ids.insert(sent.header("webhook-delivery").unwrap().to_owned());
        Answer::status(if first && parse_numbers(sent)[0].is_multiple_of(20) { 500 } else { 200 })
    });
    is_fault_enabled.set(true);
    let ids = publish_events(&tenant, (0..100).map(create_numbered_event)).await;
    for _ in 0..10 {
        kit.run_for(MINUTE).await;
    }
    assert_eq!(kit.transport.sent().len(), 210, "{faulty_method}");
    assert_eq!(tenant.attempts(ids[0]).await.unwrap().len(), 2, "{faulty_method}");
    is_fault_enabled.set(false);
    kit.worker.shutdown(SECOND).await;
}

async fn a_new_worker_gets_its_share(backend: Backend) {
    let kit = create_kit(&backend).await;
    for index in 0..20 {
        register_endpoint(&kit.dispatcher, configure_endpoint(index).max_in_flight(1)).await;
    }
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_events(&kit.dispatcher, (0..30).map(create_numbered_event)).await;
    kit.run_for(2 * SECOND).await;

    let transport = ScriptedTransport::new(kit.clock.clone());
    let builder = backend.create_builder().clock(kit.clock.clone()).transport(transport.clone());
    let second = builder.build().await.unwrap().start_worker();
    for _ in 0..40 {
        kit.run_for(SECOND).await;
        second.idle().await;
    }
    let second_worker_requests = transport.sent();
    assert!(second_worker_requests.iter().map(get_host).collect::<BTreeSet<_>>().len() >= 10);
    assert_eq!(second_worker_requests.len() + kit.transport.sent().len(), 20 * 30);
}

/// Sets the clock to each offset in `steps`, in seconds, and asserts that `shutdown` returns at the
/// last one and no earlier.
async fn assert_shutdown_time(kit: &TestKit, worker: Worker, grace: Duration, steps: &[u64]) {
    let start = kit.clock.now();
    let mut shutdown = Box::pin(worker.shutdown(grace));
    for seconds in steps {
        let early_result = tokio::time::timeout(SECOND / 20, &mut shutdown).await;
        assert!(early_result.is_err(), "it stopped before {seconds} s");
        kit.clock.set(start + Duration::from_secs(*seconds));
    }
    shutdown.await;
}

async fn shutdown_lets_requests_finish_and_frees_the_endpoints(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script(vec![Answer::status(200).after(3 * SECOND); 2]);
    let ids = publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    kit.run_until_idle().await;

    let old = replace_worker(&mut kit);
    assert_shutdown_time(&kit, old, MINUTE, &[2, 3]).await;
    assert!(get_state(&kit, ids[0]).await.has_ended());
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["1", "2", "3"]);
}

async fn shutdown_frees_an_endpoint_while_another_hangs(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let quiet = kit.dispatcher.tenant("quiet");
    register_endpoint(&kit.dispatcher, configure_endpoint("hanging")).await;
    register_endpoint(&quiet, configure_endpoint("quiet")).await;
    kit.transport.script([Answer::hang()]);
    for tenant in [&kit.dispatcher, &quiet] {
        publish_event(tenant, create_numbered_event(1)).await;
        kit.run_until_idle().await;
    }

    let mut shutdown = Box::pin(replace_worker(&mut kit).shutdown(MINUTE));
    assert!(tokio::time::timeout(SECOND / 20, &mut shutdown).await.is_err());
    let id = publish_event(&quiet, create_numbered_event(2)).await;
    kit.clock.advance(SECOND);
    // No more time passes, so the hanging request cannot end.
    let delivery = tokio::time::timeout(WAIT_TIMEOUT, quiet.outcome(id)).await.unwrap();
    assert!(delivery.unwrap().state.is_delivered());
}

async fn shutdown_aborts_requests_after_the_grace_period(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let again = register_endpoint(&kit.dispatcher, configure_endpoint("again")).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("once").at_most_once()).await;
    kit.transport.script([Answer::hang(), Answer::hang()]);
    let ids = publish_events(&kit.dispatcher, [create_numbered_event(1)]).await;
    kit.run_until_idle().await;
    kit.transport.take_sent();

    let old = replace_worker(&mut kit);
    assert_shutdown_time(&kit, old, 2 * SECOND, &[1, 2]).await;
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().iter().map(get_host).collect::<Vec<_>>(), ["again"]);
    assert_eq!(kit.dispatcher.attempts(ids[0]).await.unwrap().len(), 1, "no attempt was spent");
    assert_eq!(kit.dispatcher.endpoint(again).await.unwrap().health.consecutive_failures(), 0);
    assert_eq!(get_state(&kit, ids[1]).await.reason(), Some(Reason::OutcomeUnknown));
}

async fn shutdown_ends_even_if_the_store_does_not_respond(backend: Backend) {
    let stall_leave =
        |method| (method == "leave").then(|| Fault::Stall(Box::pin(std::future::pending())));
    let mut kit = TestKit::with(backend.create_faulty_builder(stall_leave)).await.unwrap();
    kit.run_until_idle().await;
    let old = replace_worker(&mut kit);
    assert_shutdown_time(&kit, old, SECOND, &[5, 6]).await;
}

async fn dropping_the_handle_stops_the_worker(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    // The stream ends when the last user of the dispatcher, which is the worker's task, is gone.
    let mut notices = kit.dispatcher.notices();
    let other = build_node(&kit, backend.create_builder()).await;
    let TestKit { worker, dispatcher, transport, .. } = kit;
    drop((worker, dispatcher));
    assert_eq!(notices.recv().await, None);
    publish_event(&other, create_numbered_event(2)).await;
    assert_eq!(transport.sent().len(), 1);
    other.start_worker().idle().await;
    assert_eq!(transport.sent().len(), 2, "the lease was released");
}

async fn a_clock_that_goes_back_delays_no_new_event(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;
    kit.clock.set(kit.clock.now() - HOUR);
    publish_event(&kit.dispatcher, create_numbered_event(2)).await;
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["1", "2"]);
}
