//! Seeded random values.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

pub(super) struct Generator(TestRunner);

impl Generator {
    pub(super) fn new() -> Self {
        Self(TestRunner::deterministic())
    }

    pub(super) fn generate<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.0).unwrap().current()
    }

    pub(super) fn choose<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.generate(0..values.len())]
    }
}
