//! Payload filters: the interface of the engine that evaluates them, and their results.

use std::any::Any;

use serde::{Deserialize, Serialize};

use crate::{Event, InvalidInput};

/// The reason why an endpoint's payload filter did not select an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilterMiss {
    /// The expression was false.
    False,
    /// The evaluation failed, as it does for a missing field. The text quotes no payload value.
    Error(String),
}

/// Compiles and evaluates [payload filters](crate::EndpointConfig::payload_filter). The crate
/// `hooks-cel` implements it.
///
/// Expressions are untrusted, so an engine must bound its time and memory, and must not panic. It
/// measures work in *steps* of roughly 100 ns.
pub trait FilterEngine: Send + Sync + 'static {
    /// Compiles `expression`, or fails with [`InvalidInput::PayloadFilter`].
    fn compile(&self, expression: &str) -> Result<Box<dyn CompiledFilter>, InvalidInput>;

    /// Evaluates `filters`, which this engine compiled for one tenant, on `event`.
    fn evaluate(&self, filters: &[&dyn CompiledFilter], event: &Event) -> FilterEvaluation;
}

/// A filter in the form that its [`FilterEngine`] evaluates.
pub trait CompiledFilter: Any + Send + Sync {
    /// Returns an upper bound on the steps of an evaluation on `event`, without parsing the payload.
    /// A dispatcher evaluates only cheap filters on the runtime's threads.
    fn estimate_steps(&self, event: &Event) -> usize;
}

/// The output of [`FilterEngine::evaluate`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterEvaluation {
    /// The result of each filter, in order. It is `Ok` if the filter selects the event.
    pub results: Vec<Result<(), FilterMiss>>,
    /// The steps that the evaluation took.
    pub steps: usize,
}
