//! A caller can see that a worker stopped, and whether its shutdown saved everything.

use hooks_dispatch::{Clock, ManualClock, Sleep, StopReason, Timestamp};
use hooks_store::testing::Fault;

use super::*;

test_every_store!(
    a_clean_shutdown_reports_that_everything_was_saved,
    shutdown_reports_outcomes_that_the_store_rejected,
    shutdown_reports_outcomes_that_were_lost_with_the_leases,
    a_worker_without_the_master_key_reports_that_it_stopped,
    a_worker_that_panics_reports_that_it_stopped,
);

async fn a_clean_shutdown_reports_that_everything_was_saved(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script([Answer::status(200), Answer::hang()]);
    publish_events(&kit.dispatcher, (0..2).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert!(kit.worker.is_running());
    assert_eq!(kit.worker.stopped().now_or_never(), None);

    let report = kit.worker.shutdown(Duration::ZERO).await;
    assert!(report.all_saved);
    assert_eq!(report.aborted_request_count, 1);
}

/// Returns a kit whose worker has one outcome that it cannot save while the returned flag is set.
async fn create_kit_with_unsaved_outcome(backend: &Backend) -> (TestKit, SharedFlag) {
    let outage = SharedFlag::default();
    let store_flag = outage.clone();
    let builder = backend.create_faulty_builder(move |method| {
        (method == "settle" && store_flag.is_set()).then_some(Fault::Reject)
    });
    let kit = TestKit::with(builder).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    outage.set(true);
    publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["1"]);
    (kit, outage)
}

async fn shutdown_reports_outcomes_that_the_store_rejected(backend: Backend) {
    let (kit, _outage) = create_kit_with_unsaved_outcome(&backend).await;
    let shutdown = tokio::spawn(kit.worker.shutdown(Duration::ZERO));
    while !shutdown.is_finished() {
        kit.clock.advance(SECOND);
        tokio::task::yield_now().await;
    }
    assert!(!shutdown.await.unwrap().all_saved);
}

async fn shutdown_reports_outcomes_that_were_lost_with_the_leases(backend: Backend) {
    let (kit, outage) = create_kit_with_unsaved_outcome(&backend).await;
    // For a worker whose clock is ahead the leases have expired, so it evicts their owner.
    let clock = ManualClock::at(kit.clock.now() + HOUR);
    let builder = backend.create_builder().clock(clock).transport(kit.transport.clone());
    let other_worker = builder.build().await.unwrap().start_worker();
    other_worker.idle().await;

    outage.set(false);
    assert!(!kit.worker.shutdown(SECOND).await.all_saved);
}

async fn a_worker_without_the_master_key_reports_that_it_stopped(backend: Backend) {
    let kit = create_kit(&backend).await;
    let rekeyed =
        backend.create_builder().master_key([2; 32].into()).old_master_key([1; 32].into());
    let other = build_node(&kit, rekeyed).await;
    register_endpoint(&other, configure_endpoint("a")).await;
    publish_event(&other, create_numbered_event(1)).await;
    kit.run_for(MINUTE).await;

    assert_eq!(kit.worker.stopped().await, StopReason::WrongMasterKey);
    assert!(!kit.worker.is_running());
}

struct PanickingClock {
    clock: ManualClock,
    is_broken: SharedFlag,
}

impl Clock for PanickingClock {
    fn now(&self) -> Timestamp {
        assert!(!self.is_broken.is_set(), "bug in the clock");
        self.clock.now()
    }

    fn sleep_until(&self, time: Timestamp) -> Sleep {
        self.clock.sleep_until(time)
    }
}

async fn a_worker_that_panics_reports_that_it_stopped(backend: Backend) {
    let is_broken = SharedFlag::default();
    let clock = PanickingClock { clock: ManualClock::new(), is_broken: is_broken.clone() };
    let worker = backend.create_builder().clock(clock).build().await.unwrap().start_worker();
    is_broken.set(true);

    assert_eq!(worker.stopped().await, StopReason::Panicked { message: "bug in the clock".into() });
    assert!(!worker.is_running());
    assert!(!worker.shutdown(SECOND).await.all_saved);
}
