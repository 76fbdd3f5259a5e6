//! Counts the steps of an evaluation, and ends it at a limit.
//!
//! The evaluator's own budget counts only iterations, but one iteration can copy the whole payload
//! or double a string. So the [compiler](crate::compiler) inserts calls to the functions here.
//!
//! Every function that a filter may call takes time and memory linear in its arguments, and only a
//! variable lets a value be used twice. It is therefore enough to charge for each read of a
//! variable by the size of the value, and for each iteration by the size of the loop's body.

use std::cell::Cell;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelString};
use cel::common::value::{CowVal, Val};

/// The function that charges for its argument, and returns it. No expression can spell its name.
pub(crate) const READ_FUNCTION: &str = "@read";
/// The function that charges its second argument for each element of its first, and returns that.
pub(crate) const ITERATE_FUNCTION: &str = "@iterate";

const TEXT_BYTES_PER_STEP: usize = 64;

thread_local! {
    /// The steps left to the evaluation on this thread, or `None` once it has exceeded its limit.
    static REMAINING_STEPS: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `evaluate` with a budget of `limit` steps. Returns its output and the steps that it took,
/// or `None` if it exceeded the limit.
pub(crate) fn run_metered<T>(limit: usize, evaluate: impl FnOnce() -> T) -> Option<(T, usize)> {
    REMAINING_STEPS.set(Some(limit));
    let output = evaluate();
    Some((output, limit - REMAINING_STEPS.get()?))
}

/// The error is one that `||`, `&&` and the macros do not absorb.
pub(crate) fn charge_steps(steps: usize) -> Result<(), ExecutionError> {
    let remaining = REMAINING_STEPS.get().and_then(|remaining| remaining.checked_sub(steps));
    REMAINING_STEPS.set(remaining);
    remaining.map(drop).ok_or(ExecutionError::Interrupted)
}

/// Returns the cost of a string of `byte_count` bytes. Any other value costs one step, plus those
/// of the values that it contains.
pub(crate) fn count_text_steps(byte_count: usize) -> usize {
    1 + byte_count / TEXT_BYTES_PER_STEP
}

/// Charges while it traverses, so that a large value costs no more than the budget to reject.
fn charge_value(value: &dyn Val) -> Result<(), ExecutionError> {
    if let Some(text) = value.downcast_ref::<CelString>() {
        return charge_steps(count_text_steps(text.len()));
    }
    if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        return charge_steps(count_text_steps(bytes.inner().len()));
    }
    if let Some(list) = value.downcast_ref::<CelList>() {
        for element in list.inner() {
            charge_value(element.as_ref())?;
        }
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        for (key, element) in map.inner() {
            charge_value(key.inner())?;
            charge_value(element.as_ref())?;
        }
    }
    charge_steps(1)
}

pub(crate) fn charge_read<'b, 'v>(
    args: Vec<CowVal<'b, 'v>>,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let [value] = unpack_args(args)?;
    charge_value(value.as_ref())?;
    Ok(value)
}

pub(crate) fn charge_iterations<'b, 'v>(
    args: Vec<CowVal<'b, 'v>>,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let [range, body_steps] = unpack_args(args)?;
    if range.as_iterable().is_some()
        && let Some(sizer) = range.as_sizer()
        && let Some(body_steps) = body_steps.downcast_ref::<CelInt>()
    {
        let steps = sizer.size().inner().saturating_mul(*body_steps.inner());
        charge_steps(steps.try_into().unwrap_or(usize::MAX))?;
    }
    Ok(range)
}

pub(crate) fn unpack_args<T, const N: usize>(args: Vec<T>) -> Result<[T; N], ExecutionError> {
    args.try_into().map_err(|args: Vec<T>| ExecutionError::invalid_argument_count(N, args.len()))
}
