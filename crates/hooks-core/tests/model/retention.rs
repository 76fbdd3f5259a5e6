//! A pruning plan, driven over a model of a store.

use std::collections::BTreeMap;
use std::time::Duration;

use hooks_core::policy::retention::{PrunePlan, PruneTime};
use hooks_core::{EventId, Timestamp};

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const PAGE_SIZE: usize = 5;

/// Events with the time at which each will end, and how often each was scanned.
type Events = BTreeMap<EventId, (Timestamp, u32)>;

fn prune_events(plan: &mut PrunePlan, events: &mut Events, now: Timestamp, retention: Duration) {
    let time = PruneTime::new(now, retention);
    while let Some(ids) = plan.get_next_range(time) {
        let page = events.range(ids.start..).map(|(id, _)| *id).take_while(|id| *id < ids.end);
        let page: Vec<_> = page.take(PAGE_SIZE).collect();
        for id in &page {
            events.get_mut(id).expect("a stored event").1 += 1;
        }
        let ends = page.iter().map(|id| (*id, events[id].0)).filter(|(_, end)| *end <= now);
        let (expired, kept): (Vec<_>, _) = ends.partition(|(_, end)| *end <= time.cutoff);
        for (id, _) in &expired {
            events.remove(id);
        }
        let end = page.get(PAGE_SIZE - 1).map_or(ids.end, |last| EventId(last.0 + 1));
        plan.record_scan(ids.start..end, kept.iter().map(|(_, end)| *end).min(), time);
    }
}

fn start() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().expect("a time")
}

#[test]
fn events_are_pruned_within_a_day_of_expiring() {
    let create_event = |n: u32| {
        let published = start() + n * HOUR;
        // A spread of lifetimes from none to 70 days, with no pattern between neighbours.
        (EventId::first_at(published), (published + (n * 7919 % 41).pow(2) * HOUR, 0))
    };
    let mut events: Events = (0..500).map(create_event).collect();
    let mut plan = PrunePlan::default();
    for now in (0..130 * 24).map(|hours| start() + hours * HOUR) {
        prune_events(&mut plan, &mut events, now, 30 * DAY);
        assert!(events.values().all(|(end, _)| now < *end + 31 * DAY + HOUR), "at {now}");
    }
    assert_eq!(events, Events::new());
}

#[test]
fn a_backlog_is_rarely_scanned_at_any_retention() {
    let create_unfinished_event =
        |n| (EventId(EventId::first_at(start()).0 + n), (Timestamp::MAX, 0));
    for (retention, interval, max_scans) in [(30 * DAY, HOUR, 4), (Duration::ZERO, HOUR / 3600, 25)]
    {
        let mut events: Events = (0..200).map(create_unfinished_event).collect();
        let mut plan = PrunePlan::default();
        for step in 0..3000 {
            prune_events(&mut plan, &mut events, start() + step * interval, retention);
        }
        let scan_count = events.values().map(|(_, scan_count)| *scan_count).max().unwrap();
        assert!(
            (1..=max_scans).contains(&scan_count),
            "{scan_count} scans with a retention of {retention:?}"
        );
    }
}
