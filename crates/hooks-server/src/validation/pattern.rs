//! The keyword `pattern`, with a metered match.

use std::sync::Arc;

use jsonschema::json::{JsonTextNode, Node};
use jsonschema::{Keyword, ValidationError, Validator};
use serde_json::json;

use super::meter::{Metered, MeteredJson, charge_steps, start_timed_match};
use super::nfa::Nfa;

/// The size of the table of a large Unicode class, such as `\p{L}`.
const UNICODE_CLASS_BYTES: usize = 8 << 10;
/// The ratio of a pattern's size in `jsonschema`'s engine to that of its [`Nfa`], roughly.
const LIBRARY_SIZE_FACTOR: usize = 8;
/// The size of a small pattern in `jsonschema`'s engine, with its search caches.
const LIBRARY_BASE_BYTES: usize = 16 << 10;

/// A compiled regular expression. Clones are cheap.
#[derive(Clone)]
pub(super) struct Pattern {
    source: Arc<str>,
    matcher: Arc<Matcher>,
}

enum Matcher {
    /// Automata, each with whether it must match or must not.
    Automata(Vec<(Nfa, bool)>),
    /// `jsonschema`'s own engine, for backreferences and for lookarounds that do not lead the
    /// pattern. It limits backtracking, but cannot be interrupted.
    Backtracking(Validator),
}

impl Pattern {
    /// Compiles an ECMA-262 regular expression, or returns `None` if `source` is invalid.
    pub(super) fn compile(source: &str) -> Option<Self> {
        let parts = split_lookaheads(source).unwrap_or_else(|| vec![(source.to_owned(), true)]);
        let automata = parts.iter().map(|(part, expected)| Some((Nfa::compile(part)?, *expected)));
        let matcher = match automata.collect() {
            Some(automata) => Matcher::Automata(automata),
            None => {
                Matcher::Backtracking(jsonschema::validator_for(&json!({"pattern": source})).ok()?)
            }
        };
        Some(Self { source: source.into(), matcher: Arc::new(matcher) })
    }

    pub(super) fn is_backtracking(&self) -> bool {
        matches!(*self.matcher, Matcher::Backtracking(_))
    }

    pub(super) fn estimate_size_bytes(&self) -> usize {
        match &*self.matcher {
            Matcher::Automata(automata) => automata.iter().map(|(nfa, _)| nfa.size_bytes()).sum(),
            Matcher::Backtracking(_) => estimate_library_bytes(&self.source),
        }
    }

    fn is_match(&self, text: &str) -> bool {
        match &*self.matcher {
            Matcher::Automata(automata) => {
                automata.iter().all(|(nfa, expected)| nfa.is_match(text) == *expected)
            }
            Matcher::Backtracking(validator) => {
                start_timed_match(text);
                let is_match = validator.is_valid(&text.into());
                // Charges the time that the match took.
                charge_steps(0);
                is_match
            }
        }
    }
}

impl<'i> Keyword<'i, MeteredJson> for Pattern {
    fn validate(&self, instance: Metered<JsonTextNode<'i>>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        Err(ValidationError::custom(format!(r#"value does not match "{}""#, self.source)))
    }

    fn is_valid(&self, instance: Metered<JsonTextNode<'i>>) -> bool {
        instance.as_string().is_none_or(|text| self.is_match(&text))
    }
}

/// Estimates the size of the Unicode tables in `source`, without parsing it.
pub(super) fn estimate_table_bytes(source: &str) -> usize {
    (source.matches(r"\p").count() + source.matches(r"\P").count()) * UNICODE_CLASS_BYTES
}

/// Estimates the size of `source` in `jsonschema`'s engine, which copies what is repeated.
pub(super) fn estimate_library_bytes(source: &str) -> usize {
    let parse_count = |text: &str| text.rsplit([',', '{']).next()?.parse::<usize>().ok();
    let repetition_count = source.split('}').filter_map(parse_count).max().unwrap_or(1).max(1);
    let single_bytes = source.len() * LIBRARY_SIZE_FACTOR + estimate_table_bytes(source) * 4;
    // The engine rejects a larger automaton.
    LIBRARY_BASE_BYTES + single_bytes.saturating_mul(repetition_count).min(10 << 20)
}

/// Splits `^(?=A)(?!B)C` into `^A`, `^B` and `^C`, each with whether it must match. Returns `None`
/// if `source` does not start with a lookahead.
fn split_lookaheads(source: &str) -> Option<Vec<(String, bool)>> {
    // The library splits only positive lookaheads. Both kinds have the same length, so the lengths
    // of its parts locate them in `source`.
    let mut positive_parts =
        jsonschema_regex::split_leading_lookaheads(&source.replace("(?!", "(?="))?;
    positive_parts.pop();
    let mut rest = source.strip_prefix('^')?;
    let mut parts = Vec::new();
    for part in positive_parts {
        let (lookahead, remainder) = rest.split_at_checked(part.len() - "^".len())?;
        parts
            .push((format!("^(?:{}", lookahead.get("(?=".len()..)?), lookahead.starts_with("(?=")));
        rest = remainder;
    }
    parts.push((format!("^(?:{rest})"), true));
    Some(parts)
}
