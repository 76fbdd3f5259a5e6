//! Describes evaluation errors.
//!
//! A description is stored with the event and outlives the erasure of its payload, so it quotes no
//! value. The evaluator's own messages do.

use cel::ExecutionError;

use crate::payload::{MAX_PAYLOAD_VALUES, PayloadError};

const MAX_QUOTED_KEY_BYTES: usize = 64;

/// Describes `error`, which came from evaluating the expression `source`.
pub(crate) fn describe_execution_error(error: &ExecutionError, source: &str) -> String {
    match error {
        // A key that is not in the expression was computed from the payload.
        ExecutionError::NoSuchKey(key)
            if key.len() <= MAX_QUOTED_KEY_BYTES && source.contains(key.as_str()) =>
        {
            format!("no such field {key:?}")
        }
        ExecutionError::NoSuchKey(_) => "no such field".to_owned(),
        ExecutionError::NoSuchOverload(overload) => {
            let name = overload.function().trim_matches(['_', '@']).replace('_', "");
            format!("`{name}` does not apply to {}", overload.argument_types().join(" and "))
        }
        ExecutionError::UnexpectedType { got, want } => format!("expected {want}, got {got}"),
        ExecutionError::FunctionError { function, .. } => {
            format!("`{function}` does not accept the value of its argument")
        }
        ExecutionError::IndexOutOfBounds(_) => "list index out of range".to_owned(),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "division by zero".to_owned()
        }
        ExecutionError::Overflow(..) => "integer overflow".to_owned(),
        ExecutionError::DuplicateKey(_) => "a map has the same key twice".to_owned(),
        _ => "an operand has a type that its operator does not accept".to_owned(),
    }
}

pub(crate) fn describe_payload_error(error: &PayloadError) -> String {
    match error {
        PayloadError::NotJson => "the payload is not JSON".to_owned(),
        PayloadError::TooLarge => {
            format!("the fields that it reads hold more than {MAX_PAYLOAD_VALUES} values")
        }
        PayloadError::Unsupported => "a field that it reads is nested more than 127 levels deep, \
            or has an invalid number or string"
            .to_owned(),
    }
}
