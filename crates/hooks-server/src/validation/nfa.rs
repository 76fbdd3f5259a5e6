//! A regular expression as a nondeterministic finite automaton over characters.
//!
//! The `regex` crate's automata are over bytes, so each repetition of a Unicode class copies
//! hundreds of states: `\p{L}{1,100}` takes megabytes. Here it takes 200 states and one table. A
//! match also counts its steps, so that the [meter](super::meter) can interrupt it.

use std::collections::HashMap;

use regex_syntax::hir::{Class, ClassUnicodeRange, Hir, HirKind, Look, Repetition};

use super::meter::charge_steps;

const MAX_STATE_COUNT: usize = 200_000;
/// Initializing the visit marks of this many states counts as one step.
const STATES_PER_SETUP_STEP: usize = 256;

type StateIndex = u32;

#[derive(Clone, Copy)]
enum State {
    Match,
    Literal { character: char, next: StateIndex },
    Class { class_index: u32, next: StateIndex },
    Assertion { look: Look, next: StateIndex },
    Split(StateIndex, StateIndex),
}

#[derive(Default)]
pub(super) struct Nfa {
    states: Vec<State>,
    classes: Vec<Box<[ClassUnicodeRange]>>,
    start: StateIndex,
    is_anchored: bool,
}

impl Nfa {
    /// Compiles an ECMA-262 `pattern`. Returns `None` if it is invalid, is too large, or has a
    /// lookaround or a backreference.
    pub(super) fn compile(pattern: &str) -> Option<Self> {
        let hir = regex_syntax::parse(&jsonschema_regex::to_rust_regex(pattern).ok()?).ok()?;
        let mut compiler = Compiler::default();
        let end = compiler.add_state(State::Match)?;
        let start = compiler.compile_node(&hir, end)?;
        compiler.nfa.states.shrink_to_fit();
        let is_anchored = hir.properties().look_set_prefix().contains(Look::Start);
        Some(Self { start, is_anchored, ..compiler.nfa })
    }

    pub(super) fn size_bytes(&self) -> usize {
        let class_bytes: usize = self.classes.iter().map(|class| size_of_val(&**class)).sum();
        size_of_val(self.states.as_slice()) + class_bytes
    }

    /// Returns whether the pattern matches anywhere in `text`.
    pub(super) fn is_match(&self, text: &str) -> bool {
        charge_steps(self.states.len() / STATES_PER_SETUP_STEP);
        // For each state, the last position at which it was visited, counted from 1.
        let mut visited_at = vec![0_u32; self.states.len()];
        let mut active = Vec::new();
        let mut advanced = Vec::new();
        let mut characters = text.chars();
        let mut previous = None;
        for position in 1.. {
            let current = characters.next();
            if position == 1 || !self.is_anchored {
                active.push(self.start);
            }
            let mut step_count = 0;
            while let Some(index) = active.pop() {
                if std::mem::replace(&mut visited_at[index as usize], position) == position {
                    continue;
                }
                step_count += 1;
                match self.states[index as usize] {
                    State::Match => return true,
                    State::Split(first, second) => active.extend([first, second]),
                    State::Assertion { look, next } if is_satisfied(look, previous, current) => {
                        active.push(next);
                    }
                    State::Literal { character, next } if current == Some(character) => {
                        advanced.push(next);
                    }
                    State::Class { class_index, next }
                        if self.is_in_class(class_index, current) =>
                    {
                        advanced.push(next);
                    }
                    _ => {}
                }
            }
            charge_steps(step_count);
            if current.is_none() || (self.is_anchored && advanced.is_empty()) {
                break;
            }
            std::mem::swap(&mut active, &mut advanced);
            previous = current;
        }
        false
    }

    fn is_in_class(&self, class_index: u32, character: Option<char>) -> bool {
        let Some(character) = character else { return false };
        let ranges = &self.classes[class_index as usize];
        let index = ranges.partition_point(|range| range.end() < character);
        ranges.get(index).is_some_and(|range| range.start() <= character)
    }
}

/// Evaluates `look` between two characters, where `None` is an end of the text.
fn is_satisfied(look: Look, previous: Option<char>, next: Option<char>) -> bool {
    let is_word = |side: Option<char>| side.is_some_and(regex_syntax::is_word_character);
    match look {
        Look::Start => previous.is_none(),
        Look::End => next.is_none(),
        Look::WordUnicode => is_word(previous) != is_word(next),
        _ => is_word(previous) == is_word(next),
    }
}

#[derive(Default)]
struct Compiler {
    nfa: Nfa,
    /// The index of each class by its address, so that repetitions share it.
    class_indexes: HashMap<*const Class, u32>,
}

impl Compiler {
    /// Adds the states that match `hir` and continue at `next`, and returns the first of them.
    fn compile_node(&mut self, hir: &Hir, next: StateIndex) -> Option<StateIndex> {
        match hir.kind() {
            HirKind::Empty => Some(next),
            HirKind::Literal(literal) => {
                let mut characters = str::from_utf8(&literal.0).ok()?.chars();
                characters.try_rfold(next, |next, character| {
                    self.add_state(State::Literal { character, next })
                })
            }
            HirKind::Class(class) => {
                let class_index = self.add_class(class)?;
                self.add_state(State::Class { class_index, next })
            }
            HirKind::Look(
                look @ (Look::Start | Look::End | Look::WordUnicode | Look::WordUnicodeNegate),
            ) => self.add_state(State::Assertion { look: *look, next }),
            HirKind::Look(_) => None,
            HirKind::Repetition(repetition) => self.compile_repetition(repetition, next),
            HirKind::Capture(capture) => self.compile_node(&capture.sub, next),
            HirKind::Concat(parts) => {
                parts.iter().try_rfold(next, |next, part| self.compile_node(part, next))
            }
            HirKind::Alternation(branches) => {
                let (first, others) = branches.split_first()?;
                let mut start = self.compile_node(first, next)?;
                for branch in others {
                    let branch_start = self.compile_node(branch, next)?;
                    start = self.add_state(State::Split(start, branch_start))?;
                }
                Some(start)
            }
        }
    }

    fn compile_repetition(
        &mut self,
        Repetition { min, max, sub, .. }: &Repetition,
        next: StateIndex,
    ) -> Option<StateIndex> {
        let mut start = next;
        if let Some(max) = max {
            for _ in *min..*max {
                let body = self.compile_node(sub, start)?;
                start = self.add_state(State::Split(body, next))?;
            }
        } else {
            start = self.add_state(State::Split(next, next))?;
            let body = self.compile_node(sub, start)?;
            self.nfa.states[start as usize] = State::Split(body, next);
        }
        (0..*min).try_fold(start, |next, _| self.compile_node(sub, next))
    }

    fn add_class(&mut self, class: &Class) -> Option<u32> {
        if let Some(index) = self.class_indexes.get(&std::ptr::from_ref(class)) {
            return Some(*index);
        }
        let index = self.nfa.classes.len() as u32;
        self.nfa.classes.push(match class {
            Class::Unicode(class) => class.ranges().into(),
            Class::Bytes(class) => class.to_unicode_class()?.ranges().into(),
        });
        self.class_indexes.insert(class, index);
        Some(index)
    }

    fn add_state(&mut self, state: State) -> Option<StateIndex> {
        let index = self.nfa.states.len();
        if index == MAX_STATE_COUNT {
            return None;
        }
        self.nfa.states.push(state);
        Some(index as StateIndex)
    }
}
