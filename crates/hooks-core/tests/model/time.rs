use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hooks_core::{InvalidInput, Timestamp};
use proptest::prelude::*;

use crate::{any_time, noon, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_time_round_trips_through_every_conversion(time in any_time()) {
        prop_assert_eq!(time.to_string().parse(), Ok(time));
        prop_assert_eq!(Timestamp::from(SystemTime::from(time)), time);
        prop_assert_eq!(serde_json::from_str::<Timestamp>(&serde_json::to_string(&time)?)?, time);
    }

    #[test]
    fn differences_add_up(a in any_time(), b in any_time()) {
        prop_assert_eq!(a + b.since(a), a.max(b));
        prop_assert_eq!(b - b.since(a), a.min(b));
    }

    #[test]
    fn arithmetic_saturates(time in any_time()) {
        prop_assert_eq!(time + Duration::MAX, Timestamp::MAX);
        prop_assert_eq!(time - Duration::MAX, Timestamp::MIN);
    }
}

#[test]
fn times_out_of_range_are_clamped() {
    assert_eq!(Timestamp::from_micros(i64::MAX), Timestamp::MAX);
    assert_eq!(Timestamp::from(UNIX_EPOCH - Duration::from_secs(1)), Timestamp::MIN);
    assert_eq!("1969-07-20T20:17:00Z".parse(), Ok(Timestamp::MIN));
    assert_eq!(serde_json::from_str::<Timestamp>("-5").unwrap(), Timestamp::MIN);
}

#[test]
fn text_must_name_an_instant() {
    assert_eq!("2030-05-01T14:00:00.000000999+02:00".parse(), Ok(noon()));
    for text in ["", "2030-05-01", "2030-05-01T12:00:00", "2030-02-30T12:00:00Z", "1900000000"] {
        let expected = InvalidInput::Time { actual: format!("{text:?}") };
        assert_eq!(text.parse::<Timestamp>(), Err(expected));
    }
}
