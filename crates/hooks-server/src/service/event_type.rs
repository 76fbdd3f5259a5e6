//! An entry in the catalog of event types.

use std::collections::{BTreeMap, BTreeSet};

use hooks_dispatch::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};

/// The description of a kind of event. A type can be published without being in the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EventType {
    /// The type's name, such as `order.paid`.
    pub name: String,
    /// The description that customers see.
    pub description: String,
    /// Whether listings omit the type.
    pub archived: bool,
    /// Whether the type is marked as deprecated. Its events are still sent.
    pub deprecated: bool,
    /// JSON Schemas of the payload, by version.
    pub schemas: BTreeMap<String, Value>,
    /// Whether the API rejects a payload that does not match the latest schema.
    pub validate: bool,
    /// The heading under which the portal lists the type.
    pub group_name: Option<String>,
    /// If not empty, only portal tokens with one of these flags can view the type.
    pub feature_flags: BTreeSet<String>,
    /// The creation time.
    pub created_at: Timestamp,
    /// The time of the last update.
    pub updated_at: Timestamp,
}

impl EventType {
    /// Returns the schema with the highest version number.
    pub fn get_latest_schema(&self) -> Option<&Value> {
        self.schemas.get(self.get_latest_version()?)
    }

    pub(super) fn get_latest_version(&self) -> Option<&str> {
        self.schemas.keys().map(String::as_str).max_by_key(|version| version.parse::<u64>().ok())
    }

    /// Returns the latest schema's example at `index`, or a generated one if it has no `examples`.
    pub fn get_example(&self, index: usize) -> Result<Value> {
        let Some(schema) = self.get_latest_schema() else { return Ok(json!({})) };
        match schema["examples"].as_array() {
            Some(examples) if !examples.is_empty() => {
                let count = examples.len();
                examples.get(index).cloned().ok_or(Error::ExampleIndex { index, count })
            }
            _ => Ok(generate_example(schema)),
        }
    }
}

/// Generates a value with the shape that `schema` describes, without following references.
fn generate_example(schema: &Value) -> Value {
    let pointers = ["/examples/0", "/example", "/const", "/default", "/enum/0"];
    if let Some(value) = pointers.into_iter().find_map(|pointer| schema.pointer(pointer)) {
        return value.clone();
    }
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("string") => json!("string"),
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(0)),
        Some("boolean") => json!(true),
        Some("null") => Value::Null,
        Some("array") => Value::from_iter(schema.get("items").map(generate_example)),
        _ => {
            let mut object = Map::new();
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                object.insert(name.clone(), generate_example(property));
            }
            object.into()
        }
    }
}
