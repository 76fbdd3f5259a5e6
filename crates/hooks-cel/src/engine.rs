//! Evaluates the filters of one tenant on one event, within their budgets.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::OnceLock;

use cel::common::types::{CelBool, CelList, CelString};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, ExecutionError, Value};
use hooks_core::{CompiledFilter, Event, FilterEngine, FilterEvaluation, FilterMiss, InvalidInput};

use crate::compiler::{Program, compile_program};
use crate::environment::{ENVIRONMENT, EVENT_TYPE, PAYLOAD, TOPICS};
use crate::errors::{describe_execution_error, describe_payload_error};
use crate::meter::{charge_steps, count_text_steps, run_metered};
use crate::payload::{MAX_PAYLOAD_VALUES, PayloadError, parse_payload};
use crate::syntax::create_error;

/// The limit of one filter on one event.
const MAX_FILTER_STEPS: usize = 250_000;
/// The steps that each filter may take whatever the others took, so that expensive filters cannot
/// make a cheap one fail.
const RESERVED_FILTER_STEPS: usize = 1_000;
/// The limit of all filters on one event, in addition to their reserved steps.
const MAX_SHARED_STEPS: usize = 2_000_000;

/// The [`FilterEngine`] for CEL expressions over `payload`, `event_type` and `topics`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cel;

impl FilterEngine for Cel {
    fn compile(&self, expression: &str) -> Result<Box<dyn CompiledFilter>, InvalidInput> {
        let program = catch_unwind(|| compile_program(expression))
            .map_err(|_| create_error(expression, 0, "it cannot be parsed"))??;
        Ok(Box::new(program))
    }

    fn evaluate(&self, filters: &[&dyn CompiledFilter], event: &Event) -> FilterEvaluation {
        let variables = Variables::new(event, filters);
        let mut budget = Budget { shared_steps: MAX_SHARED_STEPS, total_steps: 0 };
        let mut results = Vec::with_capacity(filters.len());
        for filter in filters {
            let mut result = evaluate_filter(*filter, &variables, &mut budget);
            // What another filter reads must not make this one fail, so it gets a parse of its own.
            if let Some(PayloadError::TooLarge | PayloadError::Unsupported) =
                variables.get_payload_error()
                && matches!(result, Err(FilterMiss::Error(_)))
                && filters.len() > 1
            {
                let own_variables = Variables::new(event, slice::from_ref(filter));
                result = budget
                    .charge_shared_steps(count_parse_steps(event))
                    .and_then(|()| evaluate_filter(*filter, &own_variables, &mut budget));
            }
            results.push(result);
        }
        if variables.payload.get().is_some() {
            budget.total_steps += count_parse_steps(event);
        }
        FilterEvaluation { results, steps: budget.total_steps }
    }
}

/// Returns the most that parsing the payload of `event` can cost.
fn count_parse_steps(event: &Event) -> usize {
    count_text_steps(event.payload.len()) + MAX_PAYLOAD_VALUES.min(event.payload.len() / 2)
}

fn downcast_program(filter: &dyn CompiledFilter) -> Option<&Program> {
    (filter as &dyn Any).downcast_ref()
}

fn evaluate_filter(
    filter: &dyn CompiledFilter,
    variables: &Variables<'_>,
    budget: &mut Budget,
) -> Result<(), FilterMiss> {
    let Some(program) = downcast_program(filter) else {
        return Err(FilterMiss::Error("another engine compiled the filter".to_owned()));
    };
    let evaluate = AssertUnwindSafe(|| evaluate_program(program, variables));
    let message = match budget.run_filter(|| catch_unwind(evaluate))? {
        Ok(Ok(true)) => return Ok(()),
        Ok(Ok(false)) => return Err(FilterMiss::False),
        Ok(Err(error)) => match (&error, variables.get_payload_error()) {
            (ExecutionError::UndeclaredReference(_), Some(cause)) => describe_payload_error(cause),
            _ => describe_execution_error(&error, &program.source),
        },
        Err(_panic) => "the evaluator panicked".to_owned(),
    };
    Err(FilterMiss::Error(message))
}

fn evaluate_program(program: &Program, variables: &Variables<'_>) -> Result<bool, ExecutionError> {
    charge_steps(program.node_steps)?;
    let mut context = Context::with_env(ENVIRONMENT.clone());
    context.set_variable_resolver(variables);
    let value = Value::resolve_val(&program.tree, &context)?;
    match value.downcast_ref::<CelBool>() {
        Some(result) => Ok(*result.inner()),
        None => Err(ExecutionError::UnexpectedType {
            got: value.get_type().name().to_owned(),
            want: "bool".to_owned(),
        }),
    }
}

/// The steps of one event's filters.
struct Budget {
    /// What is left of [`MAX_SHARED_STEPS`].
    shared_steps: usize,
    /// The steps taken so far.
    total_steps: usize,
}

impl Budget {
    fn run_filter<T>(&mut self, evaluate: impl FnOnce() -> T) -> Result<T, FilterMiss> {
        let limit = MAX_FILTER_STEPS.min(RESERVED_FILTER_STEPS + self.shared_steps);
        let metered = run_metered(limit, evaluate);
        let steps = metered.as_ref().map_or(limit, |(_, steps)| *steps);
        self.shared_steps -= steps.saturating_sub(RESERVED_FILTER_STEPS);
        self.total_steps += steps;
        match metered {
            Some((output, _)) => Ok(output),
            None if limit < MAX_FILTER_STEPS => Err(create_shared_limit_error()),
            None => Err(FilterMiss::Error(format!("it takes more than {MAX_FILTER_STEPS} steps"))),
        }
    }

    fn charge_shared_steps(&mut self, steps: usize) -> Result<(), FilterMiss> {
        self.shared_steps =
            self.shared_steps.checked_sub(steps).ok_or_else(create_shared_limit_error)?;
        self.total_steps += steps;
        Ok(())
    }
}

fn create_shared_limit_error() -> FilterMiss {
    FilterMiss::Error(format!(
        "the tenant's filters take more than {MAX_SHARED_STEPS} steps in all"
    ))
}

/// The variables of one event. Each is built when a filter first reads it.
struct Variables<'a> {
    event: &'a Event,
    /// The filters for which the payload is parsed.
    filters: &'a [&'a dyn CompiledFilter],
    event_type: CelString<'a>,
    payload: OnceLock<Result<Box<dyn Val + 'a>, PayloadError>>,
    topics: OnceLock<CelList<'a>>,
}

impl<'a> Variables<'a> {
    fn new(event: &'a Event, filters: &'a [&'a dyn CompiledFilter]) -> Self {
        let event_type = event.event_type.as_str().into();
        Self { event, filters, event_type, payload: OnceLock::new(), topics: OnceLock::new() }
    }

    fn get_payload_error(&self) -> Option<&PayloadError> {
        self.payload.get()?.as_ref().err()
    }

    fn parse_payload(&self) -> Result<Box<dyn Val + 'a>, PayloadError> {
        let programs = self.filters.iter().filter_map(|filter| downcast_program(*filter));
        parse_payload(&self.event.payload, programs.flat_map(|program| &program.payload_reads))
    }

    fn convert_topics(&self) -> CelList<'a> {
        let mut topics = Vec::<Box<dyn Val + 'a>>::new();
        for topic in &self.event.topics {
            topics.push(Box::new(CelString::from(topic.as_str())));
        }
        topics.into()
    }
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let value: &dyn Val = match name {
            PAYLOAD => self.payload.get_or_init(|| self.parse_payload()).as_deref().ok()?,
            EVENT_TYPE => &self.event_type,
            TOPICS => self.topics.get_or_init(|| self.convert_topics()),
            _ => return None,
        };
        Some(CowVal::Borrowed(value))
    }
}
