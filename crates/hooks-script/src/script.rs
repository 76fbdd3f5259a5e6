//! One script in a QuickJS runtime of its own.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use rquickjs::context::EvalOptions;
use rquickjs::prelude::{Coerced, List};
use rquickjs::{
    CatchResultExt, CaughtError, Context, Ctx, Function, Persistent, Promise, Runtime, Value,
};
use rustix::time::{ClockId, clock_gettime};

use crate::protocol::{Call, Changes, Limits, MAX_CHANGES_BYTES, ScriptError};

const PRELUDE: &str = include_str!("prelude.js");
/// The name of the script in stack traces.
const FILE_NAME: &str = "transformation.js";
const MAX_HEADER_COUNT: usize = 100;
const MAX_MESSAGE_BYTES: usize = 1024;
/// A number holds every integer of fewer digits exactly.
const LONG_INTEGER_DIGITS: usize = 16;

pub(crate) struct Script {
    // The functions come first, because they must be dropped before their runtime.
    call_handler: Persistent<Function<'static>>,
    /// `None` until the script's code has run.
    handler: Option<Persistent<Function<'static>>>,
    context: Context,
    /// The thread's CPU time at which the current run is interrupted.
    cpu_deadline: Rc<Cell<Duration>>,
}

impl Script {
    /// Creates a runtime that has no script yet.
    pub(crate) fn new() -> rquickjs::Result<Self> {
        let runtime = Runtime::new()?;
        let cpu_deadline = Rc::new(Cell::new(Duration::MAX));
        let deadline = cpu_deadline.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || get_cpu_time() > deadline.get())));
        let context = Context::full(&runtime)?;
        let call_handler = context.with(|ctx| {
            ctx.eval::<Function<'_>, _>(PRELUDE).map(|function| Persistent::save(&ctx, function))
        })?;
        Ok(Self { call_handler, handler: None, context, cpu_deadline })
    }

    pub(crate) fn measure_memory(&self) -> usize {
        self.context.runtime().memory_usage().malloc_size.try_into().unwrap_or(usize::MAX)
    }

    /// Returns the changes and the new payload, and the CPU time that the run took.
    pub(crate) fn run(
        &mut self,
        call: &Call<'_>,
        payload: &[u8],
    ) -> (Result<(Changes, String), ScriptError>, Duration) {
        let started_at = get_cpu_time();
        self.cpu_deadline.set(started_at + call.limits.cpu_time);
        self.context.runtime().set_memory_limit(call.limits.memory_bytes);
        let result = self.context.clone().with(|ctx| {
            let result = self.load_and_call(&ctx, call, payload).catch(&ctx);
            result.map_err(|error| self.describe_error(&error, call.limits))
        });
        (result, get_cpu_time().saturating_sub(started_at))
    }

    fn load_and_call(
        &mut self,
        ctx: &Ctx<'_>,
        call: &Call<'_>,
        payload: &[u8],
    ) -> rquickjs::Result<(Changes, String)> {
        let handler = match &self.handler {
            Some(handler) => handler.clone().restore(ctx)?,
            None => load_handler(ctx, &call.code)?,
        };
        self.handler = Some(Persistent::save(ctx, handler.clone()));
        let Some(webhook) = call.webhook else { return Ok(Default::default()) };

        let Ok(payload) = str::from_utf8(payload) else {
            return Err(throw_error(ctx, "the payload is not UTF-8 text"));
        };
        let has_long_integer = payload
            .as_bytes()
            .split(|byte| !byte.is_ascii_digit())
            .any(|digits| digits.len() >= LONG_INTEGER_DIGITS);
        let webhook = ctx.json_parse(webhook.get())?;
        let arguments = (handler, webhook, payload, call.has_json_payload, has_long_integer);
        let promise: Promise<'_> = self.call_handler.clone().restore(ctx)?.call(arguments)?;
        let List((changes, new_payload)): List<(String, String)> = promise.finish()?;
        match parse_changes(&changes, &new_payload, call.max_body_bytes) {
            Ok(changes) => Ok((changes, new_payload)),
            Err(message) => Err(throw_error(ctx, &message)),
        }
    }

    fn describe_error(&self, error: &CaughtError<'_>, limits: Limits) -> ScriptError {
        let is_interrupted = get_cpu_time() > self.cpu_deadline.get();
        let mut line = None;
        let mut message = match error {
            CaughtError::Exception(exception) => {
                line = exception.stack().as_deref().and_then(find_line_number);
                format_value(exception.as_value())
            }
            CaughtError::Value(value) => format_value(value),
            CaughtError::Error(rquickjs::Error::WouldBlock) => "its promise never settles".into(),
            CaughtError::Error(error) => error.to_string(),
        };
        // QuickJS throws null if it has no memory for an error object.
        let is_out_of_memory = message.contains("out of memory") || message == "null";
        if is_interrupted {
            message = format!("it used more than {:?} of CPU time", limits.cpu_time);
        } else if is_out_of_memory {
            let alternative = if message == "null" { ", or threw null" } else { "" };
            message = format!(
                "it used more than {} MiB of memory{alternative}",
                limits.memory_bytes >> 20
            );
        }
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        if let Some(line) = line {
            message = format!("line {line}: {message}");
        }
        ScriptError { message, is_over_limit: is_interrupted || is_out_of_memory }
    }
}

/// Rejects a large result here, so that it costs the parent process no memory or time.
fn parse_changes(json: &str, payload: &str, max_body_bytes: usize) -> Result<Changes, String> {
    if payload.len() > max_body_bytes {
        return Err(format!(
            "the payload is {} bytes and the limit is {max_body_bytes}",
            payload.len()
        ));
    }
    if json.len() > MAX_CHANGES_BYTES {
        return Err(format!("the URL and headers are {} bytes, and may be 8 KiB each", json.len()));
    }
    let changes: Changes = serde_json::from_str(json)
        .map_err(|_| "the webhook's `method` and `url` must be strings")?;
    match changes.headers.len() {
        ..=MAX_HEADER_COUNT => Ok(changes),
        count => {
            Err(format!("the webhook has {count} headers, and the limit is {MAX_HEADER_COUNT}"))
        }
    }
}

fn load_handler<'js>(ctx: &Ctx<'js>, code: &str) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(FILE_NAME.into());
    ctx.eval_with_options::<Value<'_>, _>(code, options)?;
    // Not a property of the global object, if it is declared with `const`.
    let handler: Option<_> = ctx.eval("typeof handler === 'function' ? handler : undefined")?;
    handler.ok_or_else(|| throw_error(ctx, "the script must declare a function named `handler`"))
}

fn throw_error(ctx: &Ctx<'_>, message: &str) -> rquickjs::Error {
    rquickjs::Exception::throw_type(ctx, message)
}

fn format_value(value: &Value<'_>) -> String {
    value.get::<Coerced<String>>().map_or_else(|_| "null".into(), |text| text.0)
}

/// Finds the innermost frame of the script in `stack`, such as `at f (transformation.js:3:5)`.
fn find_line_number(stack: &str) -> Option<u32> {
    let (_, position) = stack.split_once(FILE_NAME)?;
    position.split([':', ')', '\n']).nth(1)?.parse().ok()
}

fn get_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
