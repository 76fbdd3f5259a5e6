//! Filters as sorted 64-bit hashes of their entries.
//!
//! A filter of 4,096 entries can hold megabytes of text, and matching it compares every entry. As
//! fingerprints it takes 32 KiB, and matching is a few binary searches. Two different texts have
//! the same fingerprint with a probability of 2⁻⁶⁴. A collision that is constructed gains nothing
//! that an empty filter would not: it selects an event of the endpoint's own tenant.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};

use smallvec::SmallVec;

use crate::{Event, Filter};

type FingerprintList = SmallVec<u64, 8>;

/// The fingerprints of the entries of a valid [`Filter`].
pub(crate) struct FilterFingerprints {
    event_types: Box<[u64]>,
    topics: Box<[u64]>,
}

/// The fingerprints of all filter entries that select an event, computed on first use.
pub(crate) struct EventFingerprints<'a> {
    event: &'a Event,
    event_types: OnceCell<FingerprintList>,
    topics: OnceCell<FingerprintList>,
}

impl FilterFingerprints {
    pub(crate) fn new(filter: &Filter) -> Self {
        let hash_pattern = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => hash_event_type(prefix, true),
            None => hash_event_type(pattern, false),
        };
        let topics = filter.topics.iter().map(|topic| hash_topic(topic, |_| {}));
        Self {
            event_types: collect_sorted(filter.event_types.iter().map(hash_pattern)),
            topics: collect_sorted(topics),
        }
    }

    /// Returns what [`Filter::matches`] returns for the filter and the event.
    pub(crate) fn matches(&self, event: &EventFingerprints<'_>) -> bool {
        (self.event_types.is_empty() || intersects(&self.event_types, event.get_event_types()))
            && (self.topics.is_empty() || intersects(&self.topics, event.get_topics()))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.event_types) + size_of_val(&*self.topics)
    }
}

impl<'a> EventFingerprints<'a> {
    pub(crate) fn new(event: &'a Event) -> Self {
        Self { event, event_types: OnceCell::new(), topics: OnceCell::new() }
    }

    /// The event type itself, `*`, and each prefix that ends with a dot.
    fn get_event_types(&self) -> &[u64] {
        self.event_types.get_or_init(|| {
            let event_type = &self.event.event_type;
            let mut fingerprints = FingerprintList::new();
            fingerprints.push(hash_event_type(event_type, false));
            fingerprints.push(hash_event_type("", true));
            for (index, _) in event_type.match_indices('.') {
                fingerprints.push(hash_event_type(&event_type[..=index], true));
            }
            fingerprints.sort_unstable();
            fingerprints
        })
    }

    fn get_topics(&self) -> &[u64] {
        self.topics.get_or_init(|| {
            let mut fingerprints = FingerprintList::new();
            for topic in &self.event.topics {
                hash_topic(topic, |prefix| fingerprints.push(prefix.finish()));
            }
            fingerprints.sort_unstable();
            fingerprints
        })
    }
}

fn hash_event_type(text: &str, is_prefix: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    (text, is_prefix).hash(&mut hasher);
    hasher.finish()
}

/// Returns the fingerprint of `topic`. Calls `visit_prefix` with the hasher's state before and
/// after each `/`, and at the end.
fn hash_topic(topic: &str, mut visit_prefix: impl FnMut(&DefaultHasher)) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (index, segment) in topic.split('/').enumerate() {
        if index > 0 {
            hasher.write_u8(b'/');
            visit_prefix(&hasher);
        }
        if !segment.is_empty() {
            hasher.write(segment.as_bytes());
            visit_prefix(&hasher);
        }
    }
    hasher.finish()
}

fn collect_sorted(fingerprints: impl Iterator<Item = u64>) -> Box<[u64]> {
    let mut fingerprints = Box::from_iter(fingerprints);
    fingerprints.sort_unstable();
    fingerprints
}

/// Returns whether the sorted lists `a` and `b` have a common element.
fn intersects(a: &[u64], b: &[u64]) -> bool {
    let (shorter, longer) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    shorter.iter().any(|fingerprint| longer.binary_search(fingerprint).is_ok())
}
