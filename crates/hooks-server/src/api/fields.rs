//! Field types that request and response bodies share.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer};

/// A field of a patch, where absent differs from null. It needs `#[serde(default)]`.
#[derive(Clone, Debug, Default)]
pub(super) enum PatchField<T> {
    #[default]
    Absent,
    Present(T),
}

impl<T: Clone> PatchField<T> {
    pub(super) fn to_option(&self) -> Option<T> {
        match self {
            Self::Absent => None,
            Self::Present(value) => Some(value.clone()),
        }
    }

    pub(super) fn apply_to(&self, target: &mut T) {
        if let Self::Present(value) = self {
            target.clone_from(value);
        }
    }
}

impl<T: Clone + Default> PatchField<Option<T>> {
    /// Like `apply_to`, for a `target` that null resets to its default.
    pub(super) fn apply_or_clear(&self, target: &mut T) {
        if let Some(value) = self.to_option() {
            *target = value.unwrap_or_default();
        }
    }
}

impl<T> From<Option<T>> for PatchField<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Self::Present)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PatchField<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::Present)
    }
}

impl<T: JsonSchema> JsonSchema for PatchField<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// A field of Svix's API that this server does not support. It must be null or an empty list.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unsupported;

impl<'de> Deserialize<'de> for Unsupported {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Vec::<IgnoredAny>::deserialize(deserializer) {
            Ok(items) if items.is_empty() => Ok(Self),
            _ => Err(de::Error::custom("this server does not support this field: omit it")),
        }
    }
}

impl JsonSchema for Unsupported {
    fn schema_name() -> Cow<'static, str> {
        "Unsupported".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "array", "maxItems": 0, "description": "Not supported."})
    }
}

/// Returns `None` for an empty `list`, which the API writes as null.
pub(super) fn omit_if_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    if list.is_empty() { None } else { Some(list) }
}
