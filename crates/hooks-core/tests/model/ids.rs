use std::time::Duration;

use hooks_core::{AttemptId, DeliveryId, EndpointId, EventId, InvalidInput, TenantId, Timestamp};
use proptest::prelude::*;

use crate::{any_time, noon, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn ids_round_trip_through_text(small: i64, large: u128) {
        let delivery = DeliveryId { event: EventId(large), endpoint: EndpointId(small) };
        prop_assert_eq!(TenantId(small).to_string().parse(), Ok(TenantId(small)));
        prop_assert_eq!(AttemptId(large).to_string().parse(), Ok(AttemptId(large)));
        prop_assert_eq!(delivery.to_string().parse(), Ok(delivery));
    }

    #[test]
    fn text_sorts_as_ids_do(a: u128, b: u128, shift in 0..128, c in 0..i64::MAX, d in 0..i64::MAX) {
        let b = EventId(a ^ (b >> shift));
        let a = EventId(a);
        prop_assert_eq!(a.to_string().cmp(&b.to_string()), a.cmp(&b));
        prop_assert_eq!(TenantId(c).to_string().cmp(&TenantId(d).to_string()), c.cmp(&d));
    }

    #[test]
    fn only_an_ids_own_text_parses(text in "ep_[0-9a-w]{12,14}|ep_\\PC{0,13}") {
        match text.parse::<EndpointId>() {
            Ok(id) => prop_assert!(id.to_string().eq_ignore_ascii_case(&text)),
            Err(error) => prop_assert_eq!(error, InvalidInput::Id { prefix: "ep_" }),
        }
    }

    #[test]
    fn ids_are_monotonic_under_any_clock(steps in prop::collection::vec((any_time(), any::<u64>()), 1..20)) {
        let mut event = EventId::default();
        let mut endpoint = EndpointId::default();
        for (now, random) in steps {
            let next = (event.next(now, random), endpoint.next(now, random));
            prop_assert!(next.0 > event && next.1 > endpoint);
            (event, endpoint) = next;
        }
    }

    #[test]
    fn a_range_of_times_is_a_range_of_ids(now in any_time(), random: u64) {
        let id = EventId::default().next(now, random);
        prop_assert_eq!(id.time(), Timestamp::from_micros(now.as_micros() / 1000 * 1000));
        prop_assert!(EventId::first_at(now) <= id);
        prop_assert!(now == Timestamp::MAX || id < EventId::first_at(now + Duration::from_millis(1)));
    }
}

#[test]
fn a_burst_of_ids_stays_within_its_millisecond() {
    let last = (0..100_000).fold(EndpointId::default(), |id, _| id.next(noon(), u64::MAX));
    assert_eq!(last.time(), noon());
}

#[test]
fn an_id_of_another_type_does_not_parse() {
    assert!(TenantId(7).to_string().parse::<EndpointId>().is_err());
    assert!(AttemptId(7).to_string().parse::<EventId>().is_err());
    assert!(EventId(7).to_string().replace("evt_", "dlv_").parse::<DeliveryId>().is_err());
}
