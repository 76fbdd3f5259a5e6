//! How soon a worker makes a lease call after a notification.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::queue::LeaseReply;
use hooks_core::scheduler::{Scheduler, SchedulerSettings, StoreCall, StoreReply};
use hooks_core::{ArrayOrConcatenation, Policy, Timestamp};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Gives a notification right after each of 100 lease calls, and returns how long each one waited.
fn measure_waits(call_duration: Duration, pause: Duration) -> Vec<Duration> {
    let mut worker = Scheduler::new(SchedulerSettings {
        policy: Policy::default(),
        max_in_flight: 8,
        max_leases: 8,
        max_payload_bytes: 96 << 20,
        thread_count: 1,
        poll_interval: Duration::from_secs(1),
        handover: Duration::ZERO,
        batch: None,
        serializer: Arc::new(ArrayOrConcatenation),
    });
    let mut now = Timestamp::from_micros(1 << 50);
    let join = worker.poll_store_call(now, 0).expect("a join call");
    worker.handle_store_reply(join, StoreReply::Done, now);
    let round = |_| {
        let notified_at = now;
        worker.handle_notification();
        let call = loop {
            worker.handle_time(now);
            match worker.poll_store_call(now, 0) {
                Some(call) => break call,
                None => now = worker.get_deadline(now),
            }
        };
        assert!(matches!(call, StoreCall::Lease(_)));
        let waited = now.since(notified_at);
        worker.handle_store_reply(
            call,
            StoreReply::Leases(LeaseReply::default()),
            now + call_duration,
        );
        now = now + call_duration + pause;
        waited
    };
    (0..100).map(round).collect()
}

#[test]
fn occasional_notifications_do_not_wait() {
    assert_eq!(measure_waits(MILLISECOND, 4 * MILLISECOND), [Duration::ZERO; 100]);
}

#[test]
fn a_stream_of_notifications_gets_a_quarter_of_the_time() {
    let waits = measure_waits(MILLISECOND, Duration::ZERO);
    assert_eq!((waits[1], waits[99]), (Duration::ZERO, 3 * MILLISECOND));
}

#[test]
fn however_slow_the_store_a_notification_waits_at_most_20_ms() {
    let waits = measure_waits(100 * MILLISECOND, Duration::ZERO);
    assert_eq!(waits.into_iter().max(), Some(20 * MILLISECOND));
}
