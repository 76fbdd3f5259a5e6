//! The names that an expression may use, and the functions behind them.

use std::sync::{Arc, LazyLock};

use cel::common::ast::operators::{ADD, DIVIDE, MULTIPLY, SUBSTRACT};
use cel::common::functions::Function;
use cel::common::types::{CelDouble, CelInt, CelUInt, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use crate::meter::{ITERATE_FUNCTION, READ_FUNCTION, charge_iterations, charge_read, unpack_args};

pub(crate) const PAYLOAD: &str = "payload";
pub(crate) const EVENT_TYPE: &str = "event_type";
pub(crate) const TOPICS: &str = "topics";

pub(crate) const TYPE_NAMES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

// The meter relies on each of these being linear in the size of its arguments.
/// The global functions, each of which takes one argument.
pub(crate) const FUNCTIONS: &[&str] =
    &["bool", "bytes", "double", "dyn", "int", "size", "string", "type", "uint"];
/// The methods, each with its number of arguments.
pub(crate) const METHODS: &[(&str, usize)] = &[
    ("contains", 1),
    ("endsWith", 1),
    ("lowerAscii", 0),
    ("size", 0),
    ("startsWith", 1),
    ("trim", 0),
    ("upperAscii", 0),
];

/// Each operator that CEL does not define for an integer and a double, and the function that
/// replaces it. The same JSON field can hold `10` in one event and `10.5` in the next.
pub(crate) const ARITHMETIC: [(&str, &str, Function); 4] = [
    (ADD, "@add", |args| apply_operator(args, "+", |a, b| Some(a.as_adder()?.add(b)))),
    (SUBSTRACT, "@sub", |args| apply_operator(args, "-", |a, b| Some(a.as_subtractor()?.sub(b)))),
    (MULTIPLY, "@mul", |args| apply_operator(args, "*", |a, b| Some(a.as_multiplier()?.mul(b)))),
    (DIVIDE, "@div", |args| apply_operator(args, "/", |a, b| Some(a.as_divider()?.div(b)))),
];

pub(crate) static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(create_environment().expect("the function names are distinct")));

fn create_environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)?;
    env.add_overload(READ_FUNCTION, READ_FUNCTION, vec![DYN_TYPE], charge_read)?;
    let create_signature = || vec![DYN_TYPE, DYN_TYPE];
    env.add_overload(ITERATE_FUNCTION, ITERATE_FUNCTION, create_signature(), charge_iterations)?;
    for (_, name, function) in ARITHMETIC {
        env.add_overload(name, name, create_signature(), function)?;
    }
    Ok(env)
}

/// Returns `None` if the left operand's type lacks the operator.
type Operator<'v> = for<'a> fn(
    &'a (dyn Val + 'v),
    &'a (dyn Val + 'v),
) -> Option<Result<CowVal<'a, 'v>, ExecutionError>>;

/// Applies `operator`, after converting an integer operand to a double if the other is one.
fn apply_operator<'b, 'v>(
    args: Vec<CowVal<'b, 'v>>,
    symbol: &str,
    operator: Operator<'v>,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let mut operands: [_; 2] = unpack_args(args)?;
    if operands.iter().any(|operand| operand.downcast_ref::<CelDouble>().is_some()) {
        operands = operands.map(convert_integer);
    }
    match operator(operands[0].as_ref(), operands[1].as_ref()) {
        Some(Ok(value)) => Ok(CowVal::Owned(value.into_owned())),
        Some(Err(error @ (ExecutionError::Overflow(..) | ExecutionError::DivisionByZero(_)))) => {
            Err(error)
        }
        _ => {
            let types = operands.iter().map(|operand| operand.get_type().name().to_owned());
            Err(ExecutionError::no_such_overload(symbol, types.collect()))
        }
    }
}

fn convert_integer<'b, 'v>(value: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    let signed = value.downcast_ref::<CelInt>().map(|int| *int.inner() as f64);
    let unsigned = value.downcast_ref::<CelUInt>().map(|uint| *uint.inner() as f64);
    match signed.or(unsigned) {
        Some(double) => CowVal::owned(CelDouble::from(double)),
        None => value,
    }
}
