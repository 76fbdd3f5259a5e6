use std::time::Duration;

use hooks_core::policy::health::{apply_resets, record_outcome};
use hooks_core::{
    BreakerState, Health, Outcome, Policy, Timestamp, Unavailable, UnavailableReason,
};
use proptest::prelude::*;

use crate::{create_response, create_retry_after_response, create_timeout, noon, seeded};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

/// An endpoint under a policy, and a clock.
struct TestEndpoint {
    policy: Policy,
    health: Health,
    now: Timestamp,
}

impl TestEndpoint {
    fn new(policy: Policy) -> Self {
        Self { policy, health: Health::default(), now: noon() }
    }

    /// Records `outcome` `count` times, and advances the clock by `interval` before each.
    fn record_outcomes(&mut self, count: u32, outcome: &Outcome, interval: Duration) -> &Health {
        for _ in 0..count {
            self.now = self.now + interval;
            let is_probe = self.health.is_open();
            record_outcome(&mut self.health, &self.policy, outcome, is_probe, self.now);
        }
        &self.health
    }

    fn record_failures(&mut self, count: u32, interval: Duration) -> &Health {
        self.record_outcomes(count, &create_response(500), interval)
    }

    fn get_blocked_duration(&self) -> Duration {
        self.health.blocked_until().since(self.now)
    }

    fn reload_health(&mut self) {
        let stored = serde_json::to_string(&self.health).expect("JSON");
        self.health = serde_json::from_str(&stored).expect("a health");
    }
}

#[test]
fn the_breaker_opens_at_ten_failures_and_probes_with_backoff() {
    let mut endpoint = TestEndpoint::new(Policy::default());
    assert!(!endpoint.record_failures(9, SECOND).is_open());
    for seconds in [5, 10, 20, 40, 80, 160, 300, 300] {
        assert!(endpoint.record_failures(1, endpoint.get_blocked_duration()).is_open());
        assert_eq!(endpoint.get_blocked_duration(), seconds * SECOND);
    }
    assert_eq!(endpoint.health.consecutive_failures(), 17);
    let expected = Health { last_wait_at: endpoint.health.last_wait_at, ..Health::default() };
    assert_eq!(endpoint.record_outcomes(1, &create_response(200), HOUR), &expected);
}

#[test]
fn requests_still_in_flight_do_not_delay_the_probe() {
    let mut endpoint = TestEndpoint::new(Policy::default());
    let opened = endpoint.record_failures(10, SECOND).breaker;
    record_outcome(
        &mut endpoint.health,
        &endpoint.policy,
        &create_timeout(),
        false,
        endpoint.now + SECOND,
    );
    assert_eq!((endpoint.health.breaker, endpoint.health.timed_out), (opened, true));
}

#[test]
fn a_rejection_closes_the_breaker_but_is_no_success() {
    let mut endpoint = TestEndpoint::new(Policy::default());
    endpoint.record_failures(10, SECOND);
    let health = endpoint.record_outcomes(1, &create_response(400), SECOND);
    assert_eq!((health.breaker, health.consecutive_failures()), (BreakerState::default(), 11));
}

#[test]
fn the_breaker_and_unavailability_can_be_disabled() {
    let mut policy = Policy::default();
    policy.breaker = None;
    policy.unavailable_after = None;
    let health = TestEndpoint::new(policy).record_failures(100, DAY).clone();
    assert_eq!((health.is_open(), health.unavailable), (false, None));
}

#[test]
fn only_429_and_503_pause_the_endpoint() {
    for (status, retry_after, paused) in [(429, "120", 120), (503, "86400", 3600), (500, "120", 0)]
    {
        let mut endpoint = TestEndpoint::new(Policy::default());
        endpoint.record_outcomes(1, &create_retry_after_response(status, retry_after), SECOND);
        // A shorter `Retry-After` does not end the pause early.
        endpoint.record_outcomes(1, &create_retry_after_response(429, "0"), Duration::ZERO);
        assert_eq!(endpoint.get_blocked_duration(), paused * SECOND, "{status}");
    }
}

#[test]
fn a_failure_run_continues_across_a_restart() {
    let mut endpoint = TestEndpoint::new(Policy::default());
    endpoint.record_failures(3 * 24, HOUR);
    endpoint.reload_health();
    assert_eq!(endpoint.record_failures(4 * 24, HOUR).unavailable, None);
    let unavailable = endpoint.record_failures(1, HOUR).unavailable;
    let expected = Unavailable { since: endpoint.now, reason: UnavailableReason::Failing };
    assert_eq!(unavailable, Some(expected));
    assert_eq!(
        endpoint.record_outcomes(1, &create_response(200), HOUR).unavailable,
        Some(expected)
    );
}

#[test]
fn neither_a_burst_nor_a_few_failures_make_it_unavailable() {
    assert_eq!(
        TestEndpoint::new(Policy::default()).record_failures(1000, SECOND / 100).unavailable,
        None
    );
    let mut endpoint = TestEndpoint::new(Policy::default());
    assert_eq!(endpoint.record_failures(9, DAY).unavailable, None);
    assert!(endpoint.record_failures(1, DAY).unavailable.is_some());
}

#[test]
fn a_success_or_two_idle_days_start_a_new_run() {
    let mut endpoint = TestEndpoint::new(Policy::default());
    endpoint.record_failures(6 * 24, HOUR);
    assert_eq!(endpoint.record_failures(1, 2 * DAY).consecutive_failures(), 1);
    endpoint.record_failures(6 * 24, HOUR);
    endpoint.record_outcomes(1, &create_response(204), HOUR);
    endpoint.reload_health();
    assert_eq!(endpoint.record_failures(6 * 24, HOUR).unavailable, None);
}

#[test]
fn gone_is_final_under_every_preset_but_the_default() {
    for name in ["default", "standard", "exponential", "persistent"] {
        let mut endpoint = TestEndpoint::new(name.parse().unwrap());
        let reason = endpoint
            .record_outcomes(1, &create_response(410), SECOND)
            .unavailable
            .map(|state| state.reason);
        assert_eq!(reason, (name != "default").then_some(UnavailableReason::Gone), "{name}");
    }
}

#[test]
fn a_reset_discards_the_earlier_health() {
    let health = TestEndpoint::new(Policy::default()).record_failures(10, DAY).clone();
    assert_eq!(apply_resets(health.clone(), 0), health);
    let expected = Health { resets: 1, last_wait_at: health.last_wait_at, ..Health::default() };
    assert_eq!(apply_resets(health, 1), expected);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_breaker_is_open_exactly_when_the_last_ten_were_retryable(
        statuses in prop::collection::vec(prop_oneof![1 => 200..500_u16, 12 => 500..600_u16], 1..60),
    ) {
        let mut endpoint = TestEndpoint::new(Policy::default());
        let mut streak = 0;
        for status in statuses {
            streak = if status == 429 || status >= 500 { streak + 1 } else { 0 };
            prop_assert_eq!(endpoint.record_outcomes(1, &create_response(status), SECOND).is_open(), streak >= 10);
            prop_assert!(endpoint.get_blocked_duration() <= 300 * SECOND);
            endpoint.reload_health();
        }
    }
}
