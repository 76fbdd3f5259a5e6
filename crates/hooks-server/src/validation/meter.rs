//! Limits on the work of one validation.
//!
//! `jsonschema` has no such limit, but it reads a payload only through the traits of a JSON
//! representation. [`MeteredJson`] is a representation that counts those reads, and unwinds the
//! stack when a limit is reached. Under `panic = "abort"` it cannot, and the limits do not apply.

use std::borrow::Cow;
use std::cell::RefCell;
use std::iter::Map;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, JsonText, JsonTextNode, Node, NodeIdentity, Object};
use jsonschema_value::LazyInstance;
use serde_json::{Number, Value};

/// The error of a `oneOf` or `anyOf` holds the errors of all its branches, recursively.
const MAX_ERROR_COUNT: usize = 16;
/// The longest text that a regex engine which cannot be interrupted is given.
pub(super) const MAX_BACKTRACKING_TEXT_BYTES: usize = 32 << 10;
/// Scanning this many bytes of a string counts as one step.
const BYTES_PER_STEP: usize = 16;
/// A `$ref` reads the identity of a value in order to store its result.
const STEPS_PER_IDENTITY: usize = 4;
const NANOS_PER_STEP: u128 = 100;
/// Caps the steps for one interval of time, in which the thread may have been descheduled.
const MAX_STEPS_PER_INTERVAL: u128 = 1_000_000;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) step_count: usize,
    pub(super) stack_bytes: usize,
    /// Whether member names may be matched against patterns, in steps that cannot be counted.
    pub(super) has_pattern_properties: bool,
}

/// The limit that stopped a validation.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exceeded {
    Steps,
    Stack,
    /// A string or member name of this length is over [`MAX_BACKTRACKING_TEXT_BYTES`].
    TextBytes(usize),
    /// Too many errors were built, of which the first was about this value.
    Errors(Option<NodeIdentity>),
}

struct Meter {
    limits: Limits,
    stack_base: usize,
    error_count: usize,
    first_invalid_value: Option<NodeIdentity>,
    /// The start of work whose time counts as steps, until the next charge.
    timed_since: Option<Instant>,
}

impl Meter {
    fn start_timed_match(&mut self, text: &str) -> Result<(), Exceeded> {
        if text.len() > MAX_BACKTRACKING_TEXT_BYTES {
            return Err(Exceeded::TextBytes(text.len()));
        }
        self.timed_since = Some(Instant::now());
        Ok(())
    }
}

thread_local! {
    /// Thread-local because a representation's nodes cannot all carry a reference.
    static METER: RefCell<Option<Meter>> = const { RefCell::new(None) };
}

/// Runs `validate`, unless its reads of [`MeteredJson`] exceed `limits`.
pub(super) fn run_metered<T>(limits: Limits, validate: impl FnOnce() -> T) -> Result<T, Exceeded> {
    METER.set(Some(Meter {
        limits,
        stack_base: get_stack_address(),
        error_count: 0,
        first_invalid_value: None,
        timed_since: None,
    }));
    let result = panic::catch_unwind(AssertUnwindSafe(validate));
    METER.set(None);
    result.map_err(|payload| match payload.downcast() {
        Ok(exceeded) => *exceeded,
        Err(other_panic) => panic::resume_unwind(other_panic),
    })
}

/// Announces a match of `text` by a regex engine that cannot be interrupted. The time until the
/// next charge counts as steps.
pub(super) fn start_timed_match(text: &str) {
    update_meter(|meter| meter.start_timed_match(text));
}

pub(super) fn charge_steps(step_count: usize) {
    update_meter(|meter| {
        let mut step_count = step_count;
        if let Some(start) = meter.timed_since.take() {
            let timed_steps = start.elapsed().as_nanos() / NANOS_PER_STEP;
            step_count += timed_steps.min(MAX_STEPS_PER_INTERVAL) as usize;
        }
        meter.limits.step_count =
            meter.limits.step_count.checked_sub(step_count).ok_or(Exceeded::Steps)?;
        if meter.stack_base.abs_diff(get_stack_address()) > meter.limits.stack_bytes {
            return Err(Exceeded::Stack);
        }
        Ok(())
    });
}

/// Ends the current [`run_metered`] if `update` fails.
fn update_meter(update: impl FnOnce(&mut Meter) -> Result<(), Exceeded>) {
    if let Some(Err(exceeded)) = METER.with_borrow_mut(|meter| meter.as_mut().map(update))
        && cfg!(panic = "unwind")
    {
        // Unlike `panic!`, this does not call the panic hook.
        panic::resume_unwind(Box::new(exceeded));
    }
}

fn get_stack_address() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(&local).addr()
}

/// JSON text whose reads are charged to the current [`run_metered`].
pub(super) struct MeteredJson;

/// A value or an object of [`MeteredJson`].
#[derive(Clone, Copy)]
pub(super) struct Metered<T>(pub(super) T);

type TextArray<'a> = <JsonTextNode<'a> as Node<'a, JsonText>>::Array;
type TextObject<'a> = <JsonTextNode<'a> as Node<'a, JsonText>>::Object;

pub(super) struct MeteredArray<'a> {
    node: Metered<JsonTextNode<'a>>,
    array: TextArray<'a>,
}

impl Json for MeteredJson {
    type Node<'a> = Metered<JsonTextNode<'a>>;
    type PreparedKey = <JsonText as Json>::PreparedKey;
    type StringBuffer = <JsonText as Json>::StringBuffer;

    const KEYS_PER_LOOKUP: usize = JsonText::KEYS_PER_LOOKUP;
    const MEMBERS_PER_PROPERTY: usize = JsonText::MEMBERS_PER_PROPERTY;
    const ACYCLIC: bool = JsonText::ACYCLIC;

    fn prepare_key(key: &str) -> Self::PreparedKey {
        JsonText::prepare_key(key)
    }

    fn with_string_node<T>(
        buffer: &mut Self::StringBuffer,
        string: &str,
        visit: impl FnOnce(Self::Node<'_>) -> T,
    ) -> T {
        JsonText::with_string_node(buffer, string, |node| visit(Metered(node)))
    }
}

impl<'a> Metered<JsonTextNode<'a>> {
    /// Returns the value, at the cost of one step.
    fn read(&self) -> JsonTextNode<'a> {
        charge_steps(1);
        self.0
    }

    /// Returns the value, at the cost of a scan if it is a string.
    fn read_string(&self) -> JsonTextNode<'a> {
        let byte_count = if self.0.is_string() { self.count_bytes() } else { 0 };
        charge_steps(1 + byte_count / BYTES_PER_STEP);
        self.0
    }

    fn count_bytes(&self) -> usize {
        match self.0.lazy_value() {
            LazyInstance::Deferred { bytes, .. } => bytes.len(),
            LazyInstance::Ready(_) => 0,
        }
    }
}

impl<'a> Node<'a, MeteredJson> for Metered<JsonTextNode<'a>> {
    type Object = Metered<TextObject<'a>>;
    type Array = MeteredArray<'a>;
    type Number = Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.read().as_object().map(Metered)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.read().as_array().map(|array| MeteredArray { node: *self, array })
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.read_string().as_string()
    }

    fn as_number(&self) -> Option<Number> {
        self.read().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.read().as_boolean()
    }

    fn is_null(&self) -> bool {
        self.read().is_null()
    }

    fn json_type(&self) -> JsonType {
        self.read().json_type()
    }

    fn equals_value(&self, expected: &Value) -> bool {
        self.read_string().equals_value(expected)
    }

    fn to_value(&self) -> Cow<'a, Value> {
        charge_steps(self.count_bytes());
        self.0.to_value()
    }

    /// It is called once for each error that is built.
    fn lazy_value(&self) -> LazyInstance<'a> {
        update_meter(|meter| {
            meter.error_count += 1;
            meter.first_invalid_value = meter.first_invalid_value.or(self.0.identity());
            if meter.error_count > MAX_ERROR_COUNT {
                return Err(Exceeded::Errors(meter.first_invalid_value));
            }
            Ok(())
        });
        self.0.lazy_value()
    }

    fn identity(&self) -> Option<NodeIdentity> {
        charge_steps(STEPS_PER_IDENTITY);
        self.0.identity()
    }
}

impl<'a, O: Object<'a, JsonText, Node = JsonTextNode<'a>>> Object<'a, MeteredJson> for Metered<O> {
    type Node = Metered<JsonTextNode<'a>>;
    type MemberName = O::MemberName;
    type MembersIter =
        Map<O::MembersIter, fn((O::MemberName, O::Node)) -> (O::MemberName, Self::Node)>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        // The lookup is a scan of the members.
        charge_steps(1 + self.0.len() / 4);
        self.0.get(key).map(Metered)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.members().map(|(name, value)| {
            charge_steps(1 + name.as_ref().len() / BYTES_PER_STEP);
            update_meter(|meter| {
                if meter.limits.has_pattern_properties {
                    meter.start_timed_match(name.as_ref())?;
                }
                Ok(())
            });
            (name, Metered(value))
        })
    }
}

impl<'a> Array<'a, MeteredJson> for MeteredArray<'a> {
    type Node = Metered<JsonTextNode<'a>>;
    type ElementsIter = Map<
        <TextArray<'a> as Array<'a, JsonText>>::ElementsIter,
        fn(JsonTextNode<'a>) -> Self::Node,
    >;

    fn len(&self) -> usize {
        self.array.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.array.elements().map(|element| {
            charge_steps(1);
            Metered(element)
        })
    }

    fn is_unique(&self) -> bool {
        charge_steps(self.node.count_bytes());
        self.array.is_unique()
    }
}
