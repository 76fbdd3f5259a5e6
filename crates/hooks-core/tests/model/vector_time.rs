//! Vector times form a lattice, and an output's time follows its input's.

use std::cmp::Ordering;
use std::sync::Arc;

use hooks_core::log::{EmitterId, Entry, LogId, LoggedEvent, VectorTime};
use proptest::prelude::*;

use crate::{noon, seeded};

const LOGS: [&str; 3] = ["a", "b", "c"];

fn create_log_id(name: &str) -> LogId {
    LogId::new(name).expect("a name")
}

fn create_time(counters: [u64; 3]) -> VectorTime {
    LOGS.map(create_log_id).into_iter().zip(counters).rev().collect()
}

/// Few values, so that equal and ordered pairs are common.
fn any_counters() -> impl Strategy<Value = [u64; 3]> {
    prop::array::uniform3(prop_oneof![8 => 0..3_u64, 1 => Just(u64::MAX)])
}

fn any_vector() -> impl Strategy<Value = VectorTime> {
    any_counters().prop_map(create_time)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_order_is_that_of_every_counter(a in any_counters(), b in any_counters()) {
        let within = |a: [u64; 3], b: [u64; 3]| a.iter().zip(b).all(|(a, b)| *a <= b);
        prop_assert_eq!(create_time(a) <= create_time(b), within(a, b));
        prop_assert_eq!(create_time(a) >= create_time(b), within(b, a));
        prop_assert_eq!(create_time(a).is_concurrent_with(&create_time(b)), !within(a, b) && !within(b, a));
        prop_assert_eq!(create_time(a).partial_cmp(&create_time(b)) == Some(Ordering::Equal), create_time(a) == create_time(b));
    }

    #[test]
    fn merging_ignores_order_and_repeats(a in any_vector(), b in any_vector(), c in any_vector()) {
        prop_assert_eq!(a.merge(&b), b.merge(&a));
        prop_assert_eq!(a.merge(&b).merge(&c), a.merge(&b.merge(&c)));
        prop_assert_eq!(&a.merge(&a), &a);
        prop_assert_eq!(&a.merge(&VectorTime::default()), &a);
    }

    #[test]
    fn a_merge_is_the_least_upper_bound(a in any_vector(), b in any_vector(), c in any_vector()) {
        let merged = a.merge(&b);
        prop_assert!(a <= merged && b <= merged);
        prop_assert_eq!(merged <= c, a <= c && b <= c);
    }

    #[test]
    fn a_counter_set_to_zero_is_absent([a, b, c] in any_counters()) {
        let mut cleared = create_time([a, b, c]);
        cleared.set(&create_log_id("b"), 0);
        prop_assert_eq!(cleared, create_time([a, 0, c]));
    }

    #[test]
    fn a_time_survives_serializing(time in any_vector()) {
        prop_assert_eq!(serde_json::from_str::<VectorTime>(&serde_json::to_string(&time)?)?, time);
    }

    #[test]
    fn an_output_comes_after_its_input([a, b, _] in any_counters(), sequence in 1..9_u64) {
        let app = EmitterId::new("app")?;
        let processor = EmitterId::new("split")?;
        let entry = Entry {
            payload: "in".into(),
            emitter: app,
            aggregate: None,
            system_time: noon(),
            cause: create_time([a, b, 0]),
            processors: Vec::new(),
        };
        let input = LoggedEvent::new(create_log_id("a"), 7, Arc::new(entry));
        let output = input.derive(&processor, "out".into(), noon());
        let output = LoggedEvent::new(create_log_id("c"), sequence, Arc::new(output));

        prop_assert_eq!(output.vector_time(), create_time([7, b, sequence]));
        prop_assert!(input.vector_time() < output.vector_time());
        prop_assert_eq!(output.processors(), [processor]);
    }
}
