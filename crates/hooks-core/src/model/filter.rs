//! Subscriptions by event type and topic.

use serde::{Deserialize, Serialize};

/// Selects events by type and topic. An event must match both lists; an empty list matches all.
///
/// ```
/// let filter = hooks_core::Filter {
///     event_types: vec!["order.*".into()],
///     topics: vec!["/eu".into()],
/// };
/// assert!(filter.matches("order.paid", &["/eu/fr"]));
/// assert!(!filter.matches("order.paid", &["/europe"]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    /// Exact types, or patterns: `order.*` matches every type that starts with `order.`, and `*`
    /// every type.
    pub event_types: Vec<String>,
    /// Topics, matched on whole path segments: `/a` matches `/a` and `/a/b`, never `/ab`; `/` and
    /// `/a/` match everything beneath them.
    pub topics: Vec<String>,
}

impl Filter {
    /// Returns whether an event with `event_type` and `topics` matches the filter.
    pub fn matches(&self, event_type: &str, topics: &[impl AsRef<str>]) -> bool {
        let has_type = |pattern: &String| matches_event_type(pattern, event_type);
        let has_topic =
            |prefix: &String| topics.iter().any(|topic| matches_topic(prefix, topic.as_ref()));
        (self.event_types.is_empty() || self.event_types.iter().any(has_type))
            && (self.topics.is_empty() || self.topics.iter().any(has_topic))
    }
}

fn matches_event_type(pattern: &str, event_type: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => event_type.starts_with(prefix),
        None => pattern == event_type,
    }
}

fn matches_topic(prefix: &str, topic: &str) -> bool {
    topic
        .strip_prefix(prefix)
        .is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('/') || prefix.ends_with('/'))
}
