//! Tenants that take all the slots or leases that they can do not delay a quiet tenant.

use super::*;

test_every_store!(
    healthy_endpoints_that_slow_down_delay_no_other_tenant,
    new_endpoints_that_hang_delay_no_other_tenant,
    twenty_noisy_tenants_delay_no_other_tenant,
    a_short_burst_needs_none_of_the_reads_that_a_flood_delays,
    a_tenant_with_more_endpoints_than_leases_delays_no_other_tenant,
);

fn respond_to_noisy_tenants(kit: &TestKit, answer: Answer) {
    kit.transport.answer_with(move |sent| {
        if get_host(sent).starts_with("noisy") { answer.clone() } else { Answer::status(200) }
    });
}

/// Publishes for a new tenant after each of several pauses, some of which outlast its lease. Each
/// event must arrive before the clock moves.
async fn assert_quiet_tenant_is_not_delayed(kit: &TestKit) {
    let quiet = create_tenant_with_endpoints(kit, "quiet", 2).await;
    for pause in [Duration::ZERO, SECOND, 7 * SECOND, SECOND, 7 * SECOND] {
        kit.run_for(pause).await;
        kit.transport.take_sent();
        publish_events(&quiet, (0..3).map(create_numbered_event)).await;
        kit.run_until_idle().await;
        assert_eq!(filter_by_tenant(&kit.transport.sent(), "quiet").count(), 6, "{pause:?}");
    }
}

async fn healthy_endpoints_that_slow_down_delay_no_other_tenant(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().max_in_flight(64)).await.unwrap();
    let noisy = create_tenant_with_endpoints(&kit, "noisy", 70).await;
    publish_event(&noisy, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    kit.transport.take_sent();

    respond_to_noisy_tenants(&kit, Answer::status(200).after(9 * SECOND));
    publish_events(&noisy, (1..5).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert!(kit.transport.sent().len() >= 64 / 8 * 7, "a lone tenant gets nearly every slot");
    assert_quiet_tenant_is_not_delayed(&kit).await;
}

async fn new_endpoints_that_hang_delay_no_other_tenant(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().max_in_flight(64)).await.unwrap();
    let noisy = create_tenant_with_endpoints(&kit, "noisy", 70).await;
    respond_to_noisy_tenants(&kit, Answer::hang());
    publish_events(&noisy, (0..4).map(create_numbered_event)).await;
    assert_quiet_tenant_is_not_delayed(&kit).await;
}

async fn twenty_noisy_tenants_delay_no_other_tenant(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().max_in_flight(256)).await.unwrap();
    respond_to_noisy_tenants(&kit, Answer::hang());
    for index in 0..20 {
        let noisy = create_tenant_with_endpoints(&kit, &format!("noisy{index}x"), 8).await;
        publish_events(&noisy, (0..4).map(create_numbered_event)).await;
        kit.run_until_idle().await;
    }
    assert!(kit.transport.sent().len() > 256 / 8 * 7);
    assert_quiet_tenant_is_not_delayed(&kit).await;
}

async fn a_tenant_with_more_endpoints_than_leases_delays_no_other_tenant(backend: Backend) {
    let builder = backend.create_builder().max_in_flight(32).max_leases(64);
    let kit = TestKit::with(builder).await.unwrap();
    let noisy = create_tenant_with_endpoints(&kit, "noisy", 100).await;
    respond_to_noisy_tenants(&kit, Answer::hang());
    // Each lease call sweeps one more of its endpoints.
    for number in 0..30 {
        publish_event(&noisy, create_numbered_event(number)).await;
        kit.run_until_idle().await;
    }
    assert_quiet_tenant_is_not_delayed(&kit).await;
}

async fn a_short_burst_needs_none_of_the_reads_that_a_flood_delays(backend: Backend) {
    let has_read = Arc::new(AtomicBool::new(false));
    let flag = has_read.clone();
    let builder = backend.create_faulty_builder(move |method| {
        flag.fetch_or(method == "get_events", Ordering::SeqCst);
        None
    });
    let kit = TestKit::with(builder).await.unwrap();
    let quiet = create_tenant_with_endpoints(&kit, "quiet", 1).await;
    publish_event(&quiet, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    has_read.store(false, Ordering::SeqCst);

    publish_events(&quiet, (1..200).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().len(), 200);
    assert!(!has_read.load(Ordering::SeqCst));
}
