//! Background repair tasks: replay, send missed and cancel.

use hooks_dispatch::{
    DeliveryStatus, Error, FailureKind, Reason, Repair, Seek, Task, TaskCounts, TaskStatus,
};
use hooks_store::testing::Fault;

use super::*;

test_every_store!(
    a_replay_filters_by_range_status_and_type,
    missed_events_are_sent_in_order_and_once,
    cancelling_drops_buffered_deliveries_and_keeps_later_ones,
    at_most_once_deliveries_that_may_have_been_sent_are_skipped,
    a_long_task_reports_progress_and_survives_its_worker,
    a_claim_from_before_a_clock_step_does_not_delay_a_task,
    a_task_ends_when_stopped_or_when_its_endpoint_is_removed,
    tasks_belong_to_their_tenant_and_invalid_ones_are_rejected,
);

async fn run_repair(kit: &TestKit, endpoint: EndpointId, repair: Repair) -> TaskCounts {
    let id = kit.dispatcher.repair(endpoint, repair).await.unwrap().id;
    kit.run_until_idle().await;
    let task = kit.dispatcher.wait_for_task(id).await.unwrap();
    assert_eq!((task.status, task.progress()), (TaskStatus::Finished, 1.0));
    task.counts
}

fn take_sent_numbers(kit: &TestKit) -> Vec<usize> {
    kit.transport.take_sent().iter().flat_map(parse_numbers).collect()
}

async fn a_replay_filters_by_range_status_and_type(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    let start = kit.dispatcher.now();
    kit.transport.script([400, 400, 200, 400, 400].map(Answer::status));
    for (number, event_type) in ["a.x", "a.y", "a.x", "b", "a.x"].into_iter().enumerate() {
        publish_event(&kit.dispatcher, Event::new(event_type, number.to_string())).await;
        kit.run_for(MINUTE).await;
    }
    kit.transport.take_sent();

    let middle = Repair::replay_failed().since(start + MINUTE).until(start + 4 * MINUTE);
    assert_eq!(run_repair(&kit, endpoint, middle).await.changed, 2);
    assert_eq!(take_sent_numbers(&kit), [1, 3]);
    let delivered = Repair::replay(Some(DeliveryStatus::Delivered)).event_types(["a.*"]);
    let counts = run_repair(&kit, endpoint, delivered).await;
    assert_eq!((counts.examined, take_sent_numbers(&kit)), (3, vec![1, 2]));
    run_repair(&kit, endpoint, Repair::replay(None)).await;
    assert_eq!(take_sent_numbers(&kit), [0, 1, 2, 3, 4]);
}

async fn missed_events_are_sent_in_order_and_once(backend: Backend) {
    let kit = create_kit(&backend).await;
    publish_events(&kit.dispatcher, (0..600).map(create_numbered_event)).await;
    let config = configure_endpoint("a").ordered().batched().event_types(["count"]);
    let endpoint = register_endpoint(&kit.dispatcher, config).await;
    publish_events(&kit.dispatcher, [create_numbered_event(600), Event::new("unwanted", "0")])
        .await;
    kit.run_until_idle().await;
    kit.dispatcher.disable_endpoint(endpoint).await.unwrap();
    publish_events(&kit.dispatcher, [create_numbered_event(601)]).await;
    kit.dispatcher.enable_endpoint(endpoint).await.unwrap();
    assert_eq!(take_sent_numbers(&kit), [600]);

    let counts = run_repair(&kit, endpoint, Repair::send_missed()).await;
    assert_eq!(counts, TaskCounts { examined: 603, changed: 601, skipped: 0 });
    assert_eq!(take_sent_numbers(&kit), Vec::from_iter((0..600).chain([601])));
    assert_eq!(run_repair(&kit, endpoint, Repair::send_missed()).await.changed, 0);
}

async fn cancelling_drops_buffered_deliveries_and_keeps_later_ones(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    let ids = publish_events(&kit.dispatcher, (0..600).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(take_sent_numbers(&kit), [0, 1]);

    let task = kit.dispatcher.repair(endpoint, Repair::cancel()).await.unwrap();
    publish_event(&kit.dispatcher, create_numbered_event(600)).await;
    kit.run_for(MINUTE).await;
    assert_eq!(take_sent_numbers(&kit), [600]);
    assert_eq!(kit.dispatcher.task(task.id).await.unwrap().counts.changed, 600);
    assert_eq!(get_state(&kit, ids[599]).await.reason(), Some(Reason::Cancelled));
}

async fn at_most_once_deliveries_that_may_have_been_sent_are_skipped(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint =
        register_endpoint(&kit.dispatcher, configure_endpoint("a").at_most_once().ordered()).await;
    let slow = Answer::status(200).after(SECOND);
    kit.transport.script([Answer::failure(FailureKind::Timeout), Answer::status(400), slow]);
    publish_events(&kit.dispatcher, (0..4).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(run_repair(&kit, endpoint, Repair::cancel()).await.changed, 1, "one is in flight");
    kit.run_for(MINUTE).await;
    assert_eq!(take_sent_numbers(&kit), [0, 1, 2]);

    let counts = run_repair(&kit, endpoint, Repair::replay(None)).await;
    assert_eq!((counts.skipped, take_sent_numbers(&kit)), (3, vec![3]));
    run_repair(&kit, endpoint, Repair::replay_failed().even_if_sent()).await;
    assert_eq!(take_sent_numbers(&kit), [0, 1]);
}

/// Starts a replay of 1,100 deliveries whose second step commits but loses its reply.
async fn start_interrupted_task(backend: &Backend) -> (TestKit, Task) {
    let call_count = std::sync::atomic::AtomicUsize::new(0);
    let lose_second_reply = move |method| {
        (method == "requeue" && call_count.fetch_add(1, Ordering::SeqCst) == 1)
            .then_some(Fault::LoseReply)
    };
    let kit = TestKit::with(backend.create_faulty_builder(lose_second_reply)).await.unwrap();
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a").batched()).await;
    for hundred in 0..11 {
        publish_events(&kit.dispatcher, (hundred * 100..).take(100).map(create_numbered_event))
            .await;
        kit.run_for(SECOND).await;
    }
    kit.transport.take_sent();
    respond_always(&kit, Answer::status(200).after(SECOND / 100));
    let id = kit.dispatcher.repair(endpoint, Repair::replay(None)).await.unwrap().id;
    kit.run_for(10 * SECOND).await;
    let task = kit.dispatcher.task(id).await.unwrap();
    (kit, task)
}

async fn a_long_task_reports_progress_and_survives_its_worker(backend: Backend) {
    let (mut kit, task) = start_interrupted_task(&backend).await;
    assert_eq!((task.status, task.counts.changed), (TaskStatus::Running, 500));
    assert!((0.3..0.5).contains(&task.progress()), "{}", task.progress());

    replace_worker(&mut kit).abort().await;
    let other = build_node(&kit, backend.create_builder()).await.start_worker();
    // `run_for` does not stop when a claim expires, so the task resumes only in the second run.
    for _ in 0..2 {
        kit.transport.run_for(&[&kit.worker, &other], MINUTE).await;
    }
    let task = kit.dispatcher.task(task.id).await.unwrap();
    assert_eq!((task.status, task.counts.examined), (TaskStatus::Finished, 1100));
    let mut sent = take_sent_numbers(&kit);
    sent.sort_unstable();
    assert_eq!(sent, Vec::from_iter(0..1100), "the repeated step sends nothing twice");
}

async fn a_claim_from_before_a_clock_step_does_not_delay_a_task(backend: Backend) {
    let (kit, task) = start_interrupted_task(&backend).await;
    kit.clock.step_to(kit.dispatcher.now() - HOUR);
    kit.run_for(15 * SECOND).await;
    assert_eq!(kit.dispatcher.task(task.id).await.unwrap().status, TaskStatus::Finished);
}

async fn a_task_ends_when_stopped_or_when_its_endpoint_is_removed(backend: Backend) {
    let (kit, task) = start_interrupted_task(&backend).await;
    assert_eq!(kit.dispatcher.stop_task(task.id).await.unwrap().status, TaskStatus::Stopped);
    kit.run_for(MINUTE).await;
    assert_eq!(take_sent_numbers(&kit).len(), 1000);

    let TestKit { dispatcher, worker, .. } = kit;
    worker.abort().await;
    let lost = dispatcher.repair(task.endpoint, Repair::replay(None)).await.unwrap();
    dispatcher.remove_endpoint(task.endpoint).await.unwrap();
    let statuses = async |seek| {
        Vec::from_iter(dispatcher.tasks(seek).await.unwrap().iter().map(|task| task.status))
    };
    assert_eq!(statuses(Seek::newest(9)).await, [TaskStatus::Running, TaskStatus::Stopped]);
    let _worker = dispatcher.start_worker();
    dispatcher.wait_for_task(lost.id).await.unwrap();
    assert_eq!(statuses(Seek::oldest(9).past(task.id)).await, [TaskStatus::EndpointLost]);
}

async fn tasks_belong_to_their_tenant_and_invalid_ones_are_rejected(backend: Backend) {
    let kit = create_kit(&backend).await;
    let owner = &kit.dispatcher;
    let other = kit.dispatcher.tenant("other");
    let endpoint = register_endpoint(owner, configure_endpoint("a")).await;
    register_endpoint(&other, configure_endpoint("b")).await;
    let task = owner.repair(endpoint, Repair::send_missed()).await.unwrap();
    assert!(matches!(other.task(task.id).await, Err(Error::UnknownTask(_))));
    assert!(matches!(other.stop_task(task.id).await, Err(Error::UnknownTask(_))));
    assert!(matches!(
        other.repair(endpoint, Repair::cancel()).await,
        Err(Error::UnknownEndpoint(_))
    ));
    assert_eq!(other.tasks(Seek::newest(9)).await.unwrap(), []);

    let backwards = Repair::cancel().since(owner.now()).until(owner.now() - SECOND);
    for invalid_repair in [backwards, Repair::cancel().event_types(["a*b"])] {
        assert!(matches!(owner.repair(endpoint, invalid_repair).await, Err(Error::Invalid(_))));
    }
    owner.disable_endpoint(endpoint).await.unwrap();
    assert!(matches!(
        owner.repair(endpoint, Repair::replay(None)).await,
        Err(Error::NotEnabled(_))
    ));
    run_repair(&kit, endpoint, Repair::cancel()).await;
}
