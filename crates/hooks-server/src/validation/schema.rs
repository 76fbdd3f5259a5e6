//! The compilation of a schema, and the validation of a payload against it.

use std::collections::HashMap;
use std::{fmt, panic, thread};

use jsonschema::json::{Array, JsonText, JsonTextNode, Node, NodeIdentity, Object};
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::meter::{
    Exceeded, Limits, MAX_BACKTRACKING_TEXT_BYTES, Metered, MeteredJson, run_metered,
};
use super::pattern::{Pattern, estimate_library_bytes, estimate_table_bytes};
use crate::error::{Error, Result};

/// The index of a payload takes up to 96 bytes for each value.
const MAX_PAYLOAD_VALUES: usize = 250_000;
/// The memory that a compiled schema takes for each of its JSON values, roughly.
const BYTES_PER_SCHEMA_VALUE: usize = 256;

/// A step takes about 20 ns. Ordinary schemas take under one step for each byte of a payload.
const BASE_STEP_COUNT: usize = 2_000_000;
const STEPS_PER_PAYLOAD_BYTE: usize = 64;
const MAX_STEP_COUNT: usize = 100_000_000;
const MAX_METERED_STACK_BYTES: usize = 16 << 20;
/// Leaves room for the longest chain of subschemas that does not read the payload, and so is not
/// metered. Only the pages that are used take memory.
const THREAD_STACK_BYTES: usize = 64 << 20;

const MAX_INLINE_PAYLOAD_BYTES: usize = 16 << 10;
const MAX_INLINE_CHAIN_LENGTH: usize = 500;
const INLINE_LIMITS: Limits =
    Limits { step_count: 20_000, stack_bytes: 256 << 10, has_pattern_properties: false };

pub(crate) struct CompiledSchema {
    validator: Validator<MeteredJson>,
    outline: SchemaOutline,
}

/// What determines the cost of a schema.
#[derive(Clone, Copy, Debug, Default)]
struct SchemaOutline {
    size_bytes: usize,
    object_count: usize,
    reference_count: usize,
    max_depth: usize,
    has_backtracking_pattern: bool,
    has_pattern_properties: bool,
}

impl CompiledSchema {
    /// Compiles `schema`, unless that would take over `max_bytes`. The error is a sentence.
    pub(crate) fn compile(schema: &Value, max_bytes: usize) -> Result<Self, String> {
        let mut scan =
            SchemaScan { outline: SchemaOutline::default(), patterns: HashMap::new(), max_bytes };
        scan.visit_value(schema, 1)?;
        let SchemaScan { outline, patterns, .. } = scan;
        let options = jsonschema::options_for().with_keyword("pattern", move |_, source, _| {
            match source.as_str().and_then(|source| patterns.get(source)) {
                Some(pattern) => Ok(Box::new(pattern.clone())),
                None => Err(ValidationError::custom(format!("{source} is not a valid pattern"))),
            }
        });
        match options.build(schema) {
            Ok(validator) => Ok(Self { validator, outline }),
            Err(error) => Err(format!("at {:?}, {error}", error.instance_path().as_str())),
        }
    }

    /// An estimate of the memory that the compiled schema takes.
    pub(crate) fn size_bytes(&self) -> usize {
        self.outline.size_bytes
    }

    /// Validates `payload` if that is cheap enough for a thread of the runtime, and otherwise
    /// returns `None`.
    pub(crate) fn validate_inline(&self, payload: &[u8]) -> Option<Result<()>> {
        let outline = self.outline;
        let max_chain_length =
            outline.object_count.min((outline.reference_count + 1) * outline.max_depth);
        if payload.len() > MAX_INLINE_PAYLOAD_BYTES
            || max_chain_length > MAX_INLINE_CHAIN_LENGTH
            || outline.has_backtracking_pattern
            || outline.has_pattern_properties
        {
            return None;
        }
        self.validate_within(INLINE_LIMITS, payload).ok()
    }

    /// Validates `payload`, which can block for seconds.
    pub(crate) fn validate_blocking(&self, payload: &[u8]) -> Result<()> {
        let value_count = estimate_value_count(payload);
        if value_count > MAX_PAYLOAD_VALUES {
            return Err(Error::PayloadTooComplex(format!(
                "it has about {value_count} values, and the limit is {MAX_PAYLOAD_VALUES}"
            )));
        }
        let step_count = payload.len().saturating_mul(STEPS_PER_PAYLOAD_BYTE);
        let limits = Limits {
            step_count: step_count.saturating_add(BASE_STEP_COUNT).min(MAX_STEP_COUNT),
            stack_bytes: MAX_METERED_STACK_BYTES,
            has_pattern_properties: self.outline.has_pattern_properties,
        };
        let result = thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(THREAD_STACK_BYTES);
            let thread = builder
                .spawn_scoped(scope, || self.validate_within(limits, payload))
                .map_err(|_| Error::MemoryExhausted { byte_count: THREAD_STACK_BYTES })?;
            Ok::<_, Error>(thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
        });
        result?.map_err(|exceeded| {
            Error::PayloadTooComplex(match exceeded {
                Exceeded::TextBytes(byte_count) => format!(
                    "a string or name has {byte_count} bytes, and the limit for backtracking \
                     patterns and `patternProperties` is {MAX_BACKTRACKING_TEXT_BYTES}"
                ),
                Exceeded::Stack => {
                    format!("it needs over {MAX_METERED_STACK_BYTES} bytes of stack")
                }
                Exceeded::Steps | Exceeded::Errors(_) => {
                    format!("its {} bytes need over {} steps", payload.len(), limits.step_count)
                }
            })
        })?
    }

    fn validate_within(&self, limits: Limits, payload: &[u8]) -> Result<Result<()>, Exceeded> {
        let document = match JsonText::parse(payload) {
            Ok(document) => document,
            Err(error) => {
                let problem = format!("it is not JSON: {error}");
                return Ok(Err(Error::Payload { path: Vec::new(), problem }));
            }
        };
        let root = Metered(document.root());
        // `is_valid` memoizes results and builds no errors, so it is far cheaper than `validate`.
        if run_metered(limits, || self.validator.is_valid(root))? {
            return Ok(Ok(()));
        }
        Ok(match run_metered(limits, || self.validator.validate(root)) {
            Ok(result) => result.map_err(|error| Error::Payload {
                path: error.instance_path().iter().map(|segment| segment.to_string()).collect(),
                problem: error.masked().to_string(),
            }),
            Err(Exceeded::Errors(first_invalid_value)) => Err(Error::Payload {
                path: first_invalid_value
                    .and_then(|identity| find_path(root.0, identity))
                    .unwrap_or_default(),
                problem: "value is not valid under the schemas in a 'oneOf' or 'anyOf'".to_owned(),
            }),
            Err(exceeded) => return Err(exceeded),
        })
    }
}

impl fmt::Debug for CompiledSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outline.fmt(f)
    }
}

/// A walk over all of a schema's JSON. It does not know which objects are subschemas, so it also
/// counts and compiles what only looks like a keyword.
struct SchemaScan {
    outline: SchemaOutline,
    patterns: HashMap<String, Pattern>,
    max_bytes: usize,
}

impl SchemaScan {
    fn visit_value(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        self.outline.max_depth = self.outline.max_depth.max(depth);
        self.add_size(BYTES_PER_SCHEMA_VALUE + value.as_str().map_or(0, str::len))?;
        match value {
            Value::Array(items) => {
                items.iter().try_for_each(|item| self.visit_value(item, depth + 1))
            }
            Value::Object(members) => {
                self.outline.object_count += 1;
                members.iter().try_for_each(|(name, value)| {
                    self.visit_keyword(name, value)?;
                    self.visit_value(value, depth + 1)
                })
            }
            _ => Ok(()),
        }
    }

    fn visit_keyword(&mut self, name: &str, value: &Value) -> Result<(), String> {
        match (name, value) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", _) => self.outline.reference_count += 1,
            ("pattern", Value::String(source)) if !self.patterns.contains_key(source) => {
                // Parsing a pattern already loads its Unicode tables.
                self.check_size(estimate_table_bytes(source))?;
                if let Some(pattern) = Pattern::compile(source) {
                    self.add_size(pattern.estimate_size_bytes())?;
                    self.outline.has_backtracking_pattern |= pattern.is_backtracking();
                    self.patterns.insert(source.clone(), pattern);
                }
            }
            ("patternProperties", Value::Object(properties)) => {
                self.outline.has_pattern_properties = true;
                for source in properties.keys() {
                    self.check_size(estimate_table_bytes(source))?;
                    self.add_size(estimate_library_bytes(source))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_size(&mut self, byte_count: usize) -> Result<(), String> {
        self.check_size(byte_count)?;
        self.outline.size_bytes += byte_count;
        Ok(())
    }

    fn check_size(&self, added_bytes: usize) -> Result<(), String> {
        let size_bytes = self.outline.size_bytes + added_bytes;
        if size_bytes > self.max_bytes {
            return Err(format!(
                "it takes at least {size_bytes} bytes when compiled, and the limit is {}: use \
                 fewer subschemas, or fewer repetitions in patterns",
                self.max_bytes
            ));
        }
        Ok(())
    }
}

/// Returns the keys and indexes that lead from `node` to the value with `identity`.
fn find_path(node: JsonTextNode<'_>, identity: NodeIdentity) -> Option<Vec<String>> {
    if node.identity() == Some(identity) {
        return Some(Vec::new());
    }
    let search_child = |segment: &dyn ToString, child| {
        let mut path = find_path(child, identity)?;
        path.insert(0, segment.to_string());
        Some(path)
    };
    match node.as_object() {
        Some(object) => object.members().find_map(|(name, child)| search_child(&name, child)),
        None => {
            let mut elements = node.as_array()?.elements().enumerate();
            elements.find_map(|(index, child)| search_child(&index, child))
        }
    }
}

/// Counts opening brackets and commas outside strings: one precedes each value but the first.
fn estimate_value_count(json: &[u8]) -> usize {
    let mut count = 0;
    let mut in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' | b',' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}
