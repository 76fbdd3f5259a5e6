//! An Aho-Corasick automaton. Tenants choose both the patterns and the text, so building and
//! searching must take linear time. The `aho-corasick` crate lists every overlapping match, which
//! is not linear, and cannot report a match that the end of the text truncates.

use std::ops::Range;

use foldhash::HashMap;

const ROOT: usize = 0;

pub(super) struct Matcher {
    states: Vec<State>,
    transitions: HashMap<(usize, u8), usize>,
}

/// A prefix of some pattern.
#[derive(Clone, Copy, Default)]
struct State {
    prefix_length: usize,
    /// The length of the longest pattern that is a suffix of this prefix, or 0.
    match_length: usize,
    /// The state of the longest proper suffix of this prefix that has a state.
    fallback: usize,
}

impl Matcher {
    /// Builds a matcher for texts of at most `max_text_bytes`. No pattern may be empty.
    pub(super) fn new<'a>(patterns: impl Iterator<Item = &'a [u8]>, max_text_bytes: usize) -> Self {
        let mut matcher = Self { states: vec![State::default()], transitions: HashMap::default() };
        // All patterns advance one byte at a time, so the shorter fallback states are complete.
        let mut cursors: Vec<_> = patterns.map(|pattern| (pattern, ROOT)).collect();
        let mut index = 0;
        while index < max_text_bytes && !cursors.is_empty() {
            cursors.retain_mut(|(pattern, state)| {
                *state = matcher.insert_transition(*state, pattern[index]);
                let is_complete = index + 1 == pattern.len();
                if is_complete {
                    matcher.states[*state].match_length = pattern.len();
                }
                !is_complete
            });
            index += 1;
        }
        matcher
    }

    fn insert_transition(&mut self, parent: usize, byte: u8) -> usize {
        if let Some(state) = self.transitions.get(&(parent, byte)) {
            return *state;
        }
        let fallback = if parent == ROOT {
            ROOT
        } else {
            self.get_next_state(self.states[parent].fallback, byte)
        };
        let state = self.states.len();
        self.states.push(State {
            prefix_length: self.states[parent].prefix_length + 1,
            match_length: self.states[fallback].match_length,
            fallback,
        });
        self.transitions.insert((parent, byte), state);
        state
    }

    fn get_next_state(&self, mut state: usize, byte: u8) -> usize {
        loop {
            match self.transitions.get(&(state, byte)) {
                Some(next) => return *next,
                None if state == ROOT => return ROOT,
                None => state = self.states[state].fallback,
            }
        }
    }

    /// Returns sorted, disjoint ranges that cover every match in `text`, and the start of a pattern
    /// at its end if that has at least `min_prefix_bytes`, which must not be 0.
    pub(super) fn find_ranges(&self, text: &[u8], min_prefix_bytes: usize) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        let mut state = ROOT;
        for (index, byte) in text.iter().enumerate() {
            state = self.get_next_state(state, *byte);
            let match_length = self.states[state].match_length;
            if match_length > 0 {
                push_merged(&mut ranges, index + 1 - match_length..index + 1);
            }
        }
        let prefix_length = self.states[state].prefix_length;
        if prefix_length >= min_prefix_bytes {
            push_merged(&mut ranges, text.len() - prefix_length..text.len());
        }
        ranges
    }
}

/// Appends `range`, which ends at or after all of `ranges`, and merges those that it overlaps.
fn push_merged(ranges: &mut Vec<Range<usize>>, mut range: Range<usize>) {
    while let Some(last) = ranges.pop_if(|last| last.end >= range.start) {
        range.start = range.start.min(last.start);
    }
    ranges.push(range);
}
