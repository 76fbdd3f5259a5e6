use hooks_core::policy::validation::check_repair;
use hooks_core::{Filter, Repair};
use proptest::prelude::*;

use crate::seeded;

const NO_TOPICS: &[&str] = &[];

fn create_filter(event_types: &[&str], topics: &[&str]) -> Filter {
    let to_strings = |list: &[&str]| list.iter().copied().map(String::from).collect();
    Filter { event_types: to_strings(event_types), topics: to_strings(topics) }
}

#[test]
fn types_and_topics_count_together_towards_the_limit() {
    let is_valid = |topics| {
        check_repair(&Repair::cancel().event_types(["a"; 4000]).topics(vec!["/a"; topics])).is_ok()
    };
    assert!(is_valid(96) && !is_valid(97));
}

#[test]
fn event_types_match_exactly_or_by_prefix() {
    for (pattern, event_type, matches) in [
        ("order.paid", "order.paid", true),
        ("order.paid", "Order.paid", false),
        ("order", "order.paid", false),
        ("order.*", "order.paid", true),
        ("order.*", "order.item.added", true),
        ("order.*", "order", false),
        ("order.*", "orders.paid", false),
        ("*", "anything", true),
    ] {
        let actual = create_filter(&[pattern], &[]).matches(event_type, NO_TOPICS);
        assert_eq!(actual, matches, "{pattern} on {event_type}");
    }
}

#[test]
fn topics_match_on_whole_segments() {
    for (prefix, topic, matches) in [
        ("/a", "/a", true),
        ("/a", "/a/b", true),
        ("/a", "/ab", false),
        ("/a/b", "/a", false),
        ("/a/", "/a/b", true),
        ("/a/", "/a", false),
        ("/", "/a/b", true),
    ] {
        assert_eq!(
            create_filter(&[], &[prefix]).matches("t", &[topic]),
            matches,
            "{prefix} on {topic}"
        );
    }
}

#[test]
fn an_event_needs_one_match_in_each_list_that_is_not_empty() {
    assert!(Filter::default().matches("a", NO_TOPICS));
    let both = create_filter(&["a", "b"], &["/x", "/y"]);
    assert!(both.matches("b", &["/z", "/y"]));
    assert!(!both.matches("c", &["/x"]));
    assert!(!both.matches("a", &["/z"]));
    assert!(!both.matches("a", NO_TOPICS));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_topic_matches_when_its_segments_begin_with_the_filters(
        prefix in prop::collection::vec("[aé]{1,2}", 1..3),
        topic in prop::collection::vec("[aé]{1,2}", 1..4),
    ) {
        let path = |segments: &[String]| format!("/{}", segments.join("/"));
        let actual = create_filter(&[], &[&path(&prefix)]).matches("t", &[path(&topic)]);
        prop_assert_eq!(actual, topic.starts_with(&prefix));
    }
}
