use std::time::Duration;

use hooks_core::policy::retry::{classify_outcome, compute_delay, get_retry_after, is_exhausted};
use hooks_core::policy::validation::check_policy;
use hooks_core::{Breaker, FailureKind, Jitter, Outcome, OutcomeClass, Policy, Schedule};
use proptest::prelude::*;

use crate::{create_response, create_retry_after_response, noon, seeded};

const PRESETS: [&str; 4] = ["default", "standard", "exponential", "persistent"];
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

fn parse_preset(name: &str) -> Policy {
    name.parse().expect("a preset")
}

fn edit_policy(mut policy: Policy, edit: impl FnOnce(&mut Policy)) -> Policy {
    edit(&mut policy);
    policy
}

/// Returns the delays, without jitter, of a delivery that fails until `policy` is exhausted.
fn list_delays(policy: Policy) -> Vec<Duration> {
    let policy = policy.jitter(Jitter::None);
    let mut now = noon();
    let mut delays = Vec::new();
    for attempts in 1..1000 {
        if is_exhausted(&policy, attempts, noon(), now) {
            break;
        }
        let delay = compute_delay(&policy, attempts, 0);
        now = now + delay;
        delays.push(delay);
    }
    delays
}

#[test]
fn the_presets_classify_every_outcome() {
    for name in PRESETS {
        let policy = parse_preset(name);
        for status in 200..=599 {
            let expected = match status {
                200..=299 => OutcomeClass::Delivered,
                410 => OutcomeClass::Gone,
                429 | 500.. => OutcomeClass::Retry,
                _ if name == "default" => OutcomeClass::Rejected,
                _ => OutcomeClass::Retry,
            };
            assert_eq!(
                classify_outcome(&policy, &create_response(status)),
                expected,
                "{name}: {status}"
            );
        }
        for kind in (1..).map_while(FailureKind::from_code) {
            assert_eq!(classify_outcome(&policy, &Outcome::failed(kind, "")), OutcomeClass::Retry);
        }
    }
}

#[test]
fn the_presets_have_the_documented_delays() {
    let minutes = [1, 5, 30, 2 * 60, 8 * 60, 24 * 60];
    assert_eq!(list_delays(Policy::default()), minutes.map(Duration::from_mins));
    let standard = list_delays(Policy::standard());
    assert_eq!(standard[..3], [5, 5 * 60, 30 * 60].map(Duration::from_secs));
    assert_eq!(standard[3..], [2, 5, 10, 14, 20, 24].map(Duration::from_hours));
    assert_eq!(
        list_delays(Policy::exponential()),
        [500, 1000, 2000, 4000].map(Duration::from_millis)
    );

    let persistent = list_delays(Policy::persistent());
    assert_eq!(persistent[..4], [0, 10, 20, 40].map(Duration::from_millis));
    assert_eq!(persistent.iter().max(), Some(&HOUR));
    assert!((168 * HOUR..169 * HOUR).contains(&persistent.iter().sum()));

    let jitters = [Jitter::Percent(10), Jitter::Percent(10), Jitter::Full, Jitter::None];
    assert_eq!(PRESETS.map(|name| parse_preset(name).jitter), jitters);
}

#[test]
fn the_presets_are_valid_and_can_be_stored() {
    for policy in PRESETS.map(parse_preset) {
        assert_eq!(check_policy(&policy), Ok(()));
        let json = serde_json::to_string(&policy).unwrap();
        assert_eq!(serde_json::from_str::<Policy>(&json).unwrap(), policy);
    }
    assert!("Standard".parse::<Policy>().unwrap_err().to_string().contains("standard"));
}

#[test]
fn a_custom_policy_ends_by_attempts_or_by_age() {
    let table = || Policy::table([SECOND, HOUR]);
    assert_eq!(list_delays(Policy::table([])), []);
    assert_eq!(
        list_delays(edit_policy(table(), |p| p.max_attempts = Some(4))),
        [SECOND, HOUR, HOUR]
    );
    assert_eq!(list_delays(edit_policy(table(), |p| p.max_age = Some(SECOND))), [SECOND]);
    let schedule = Schedule::Exponential { first_at_once: false, base: SECOND, cap: 3 * SECOND };
    let capped = edit_policy(Policy::exponential(), |policy| policy.schedule = schedule);
    assert_eq!(list_delays(capped), [1, 2, 3, 3].map(Duration::from_secs));
}

#[test]
fn an_invalid_policy_is_rejected() {
    let never_closed = Some(Breaker { threshold: 0, ..Breaker::default() });
    for policy in [
        edit_policy(Policy::default(), |policy| policy.max_attempts = Some(0)),
        edit_policy(Policy::default(), |policy| policy.jitter = Jitter::Percent(101)),
        edit_policy(Policy::default(), |policy| policy.breaker = never_closed),
        edit_policy(Policy::table([]), |policy| policy.max_attempts = None),
        Policy::table([SECOND; 1001]),
    ] {
        assert!(check_policy(&policy).is_err(), "{policy:?}");
    }
    assert_eq!(check_policy(&Policy::table([])), Ok(()));
}

#[test]
fn jitter_reaches_both_ends_of_its_range() {
    let get_bounds = |policy: Policy| [0, u64::MAX].map(|random| compute_delay(&policy, 1, random));
    assert_eq!(get_bounds(Policy::default()), [54 * SECOND, 66 * SECOND]);
    assert_eq!(get_bounds(Policy::exponential()), [Duration::ZERO, 500 * MILLISECOND]);
}

#[test]
fn retry_after_is_read_in_both_forms_and_capped() {
    for (text, expected) in [
        ("120", Some(120 * SECOND)),
        (" 120 ", Some(120 * SECOND)),
        ("0", Some(Duration::ZERO)),
        ("-1", None),
        ("1.5", Some(1500 * MILLISECOND)),
        ("99999999999999999999", Some(HOUR)),
        ("Wed, 01 May 2030 12:02:00 GMT", Some(120 * SECOND)),
        ("Thu, 02 May 2030 12:00:00 GMT", Some(HOUR)),
        ("Wed, 01 May 2030 11:00:00 GMT", Some(Duration::ZERO)),
        ("", None),
        ("NaN", None),
        ("soon", None),
    ] {
        let retry_after =
            get_retry_after(&Policy::default(), &create_retry_after_response(503, text), noon());
        assert_eq!(retry_after, expected, "{text}");
    }
}

#[test]
fn retry_after_counts_only_on_429_and_5xx() {
    for status in 200..=599 {
        let retry_after =
            get_retry_after(&Policy::standard(), &create_retry_after_response(status, "1"), noon());
        assert_eq!(retry_after.is_some(), status == 429 || status >= 500, "{status}");
    }
}

fn any_duration() -> impl Strategy<Value = Duration> {
    prop_oneof![
        Just(Duration::ZERO),
        Just(Duration::MAX),
        any::<u64>().prop_map(Duration::from_nanos)
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn jitter_stays_in_bounds(millis in 0..1_000_000_000_u64, percent in 0..=100_u8, random: u64) {
        let delay = Duration::from_millis(millis);
        let get_delay = |jitter| compute_delay(&Policy::table([delay]).jitter(jitter), 1, random);
        prop_assert_eq!(get_delay(Jitter::None), delay);
        prop_assert!(get_delay(Jitter::Full) <= delay);
        prop_assert!(get_delay(Jitter::Percent(percent)).abs_diff(delay) <= delay * percent.into() / 100);
    }

    #[test]
    fn backoff_is_monotonic_and_capped(
        (base, cap) in (any_duration(), any_duration()),
        attempts in prop_oneof![0..200_u32, Just(10_000), Just(u32::MAX - 1)],
        first_at_once: bool,
        random: u64,
    ) {
        let schedule = Schedule::Exponential { first_at_once, base, cap };
        let mut policy = edit_policy(Policy::persistent(), |policy| policy.schedule = schedule);
        let delay = compute_delay(&policy, attempts, 0);
        let next = compute_delay(&policy, attempts + 1, 0);
        prop_assert!(delay <= next && next <= cap);
        policy.jitter = Jitter::Percent(10);
        prop_assert!(compute_delay(&policy, attempts, random) >= delay / 2);
    }

    #[test]
    fn retry_after_never_exceeds_the_cap(text in "\\PC{0,32}|[-+0-9.e]{1,24}") {
        let retry_after = get_retry_after(&Policy::default(), &create_retry_after_response(429, &text), noon());
        prop_assert!(retry_after.is_none_or(|delay| delay <= HOUR));
    }
}

#[test]
fn each_setter_changes_what_it_names_and_keeps_the_preset() {
    let policy = Policy::standard().waits([SECOND, HOUR]);
    assert_eq!(list_delays(policy.clone()), [SECOND, HOUR]);
    assert_eq!(list_delays(policy.clone().max_attempts(4)), [SECOND, HOUR, HOUR]);
    assert_eq!(list_delays(policy.clone().max_attempts(None).max_age(3 * HOUR)).len(), 4);

    let policy = policy.breaker(None);
    assert!(policy.breaker.is_none() && policy.retry_rejections && policy.gone_is_final);
}
