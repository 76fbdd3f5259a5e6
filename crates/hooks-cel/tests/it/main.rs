//! Tests of the CEL engine through the `FilterEngine` interface.

mod expressions;
mod limits;

use hooks_cel::Cel;
use hooks_core::{Event, FilterEngine, FilterMiss};

fn evaluate_all(expressions: &[&str], event: &Event) -> Vec<Result<(), FilterMiss>> {
    let compile = |source: &&str| Cel.compile(source).unwrap_or_else(|e| panic!("{source}: {e}"));
    let compiled = Vec::from_iter(expressions.iter().map(compile));
    Cel.evaluate(&Vec::from_iter(compiled.iter().map(Box::as_ref)), event).results
}

/// Returns `true`, `false` or the error message of `expression` on `payload`.
fn evaluate_filter(expression: &str, payload: impl Into<Vec<u8>>) -> String {
    let event = Event::new("order.paid", payload.into()).topic("/eu/fr");
    match evaluate_all(&[expression], &event).remove(0) {
        Ok(()) => "true".to_owned(),
        Err(FilterMiss::False) => "false".to_owned(),
        Err(FilterMiss::Error(message)) => message,
    }
}

fn get_compile_error(expression: &str) -> String {
    let Err(error) = Cel.compile(expression) else { panic!("{expression} compiled") };
    error.to_string()
}
