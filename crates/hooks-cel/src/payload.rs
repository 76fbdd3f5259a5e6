//! Parses the parts of a JSON payload that filters read, and skips the rest.
//!
//! A parsed value takes up to 40 times the memory of its text. Skipping keeps a filter on a few
//! fields cheap, and within the limit, whatever the size of the payload.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::meter::count_text_steps;

/// The limit on the parsed values, which the meter would charge this many steps for. They take at
/// most about 11 MB.
pub(crate) const MAX_PAYLOAD_VALUES: usize = 100_000;

/// If any crate in the program enables its `arbitrary_precision` feature, `serde_json` presents a
/// float as a map with this key.
const NUMBER_KEY: &str = "$serde_json::private::Number";

/// A part of the payload that an expression reads.
pub(crate) struct PayloadRead {
    /// The keys of the nested objects that lead to the part.
    pub(crate) fields: Box<[Box<str>]>,
    /// False if the expression only tests whether the part exists.
    pub(crate) needs_value: bool,
}

/// The union of several [`PayloadRead`]s.
#[derive(Default)]
struct Projection<'a> {
    needs_value: bool,
    fields: BTreeMap<&'a str, Projection<'a>>,
}

#[derive(Debug)]
pub(crate) enum PayloadError {
    NotJson,
    /// The parts that were read exceed [`MAX_PAYLOAD_VALUES`].
    TooLarge,
    /// The parts that were read are nested too deeply, or hold a number or string that is invalid.
    Unsupported,
}

/// Returns `payload` without the object members that `reads` do not need.
pub(crate) fn parse_payload<'a, 'p>(
    payload: &'p [u8],
    reads: impl Iterator<Item = &'a PayloadRead>,
) -> Result<Box<dyn Val + 'p>, PayloadError> {
    let mut projection = Projection::default();
    for read in reads {
        let mut node = &mut projection;
        for field in &read.fields {
            node = node.fields.entry(field).or_default();
        }
        node.needs_value |= read.needs_value;
    }
    let json = str::from_utf8(payload).map_err(|_| PayloadError::NotJson)?;
    let json = json.trim_start_matches('\u{feff}');
    let value_count = Cell::new(0);
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let seed = ValueSeed { projection: &projection, value_count: &value_count };
    match seed.deserialize(&mut deserializer) {
        Ok(value) if deserializer.end().is_ok() => Ok(value),
        _ if serde_json::from_str::<IgnoredAny>(json).is_err() => Err(PayloadError::NotJson),
        _ if value_count.get() > MAX_PAYLOAD_VALUES => Err(PayloadError::TooLarge),
        _ => Err(PayloadError::Unsupported),
    }
}

#[derive(Clone, Copy)]
struct ValueSeed<'a> {
    projection: &'a Projection<'a>,
    value_count: &'a Cell<usize>,
}

impl ValueSeed<'_> {
    fn count_values<E: de::Error>(self, count: usize) -> Result<(), E> {
        self.value_count.update(|total| total + count);
        if self.value_count.get() > MAX_PAYLOAD_VALUES {
            return Err(E::custom("too many values"));
        }
        Ok(())
    }

    fn create_string<'de, E: de::Error>(
        self,
        text: CelString<'de>,
    ) -> Result<Box<dyn Val + 'de>, E> {
        // `deserialize` has counted one.
        self.count_values(count_text_steps(text.len()) - 1)?;
        Ok(Box::new(text))
    }
}

impl<'de> DeserializeSeed<'de> for ValueSeed<'_> {
    type Value = Box<dyn Val + 'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        self.count_values(1)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueSeed<'_> {
    type Value = Box<dyn Val + 'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        // CEL has no arithmetic between `int` and `uint`, and a literal such as `1` is an `int`.
        match i64::try_from(value) {
            Ok(value) => Ok(Box::new(CelInt::from(value))),
            Err(_) => Ok(Box::new(CelUInt::from(value))),
        }
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Box::new(CelDouble::from(value)))
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        self.create_string(text.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        self.create_string(text.to_owned().into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        let mut elements = Vec::new();
        if self.projection.needs_value {
            while let Some(element) = access.next_element_seed(self)? {
                elements.push(element);
            }
        } else {
            IgnoredAny.visit_seq(access)?;
        }
        Ok(Box::new(CelList::from(elements)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        let mut members = HashMap::new();
        while let Some(key) = access.next_key_seed(KeySeed)? {
            if key.inner() == NUMBER_KEY {
                let text = access.next_value::<String>()?;
                return self.visit_f64(text.parse().map_err(de::Error::custom)?);
            }
            let projection = match self.projection.fields.get(key.inner()) {
                _ if self.projection.needs_value => self.projection,
                Some(projection) => projection,
                None => {
                    access.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            self.count_values(count_text_steps(key.len()))?;
            let value = access.next_value_seed(Self { projection, ..self })?;
            members.insert(CelMapKey::String(key), value);
        }
        Ok(Box::new(CelMap::from(members)))
    }
}

/// Deserializes a key, which is copied only if it has an escape sequence.
struct KeySeed;

impl<'de> DeserializeSeed<'de> for KeySeed {
    type Value = CelString<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for KeySeed {
    type Value = CelString<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_borrowed_str<E>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(key.into())
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(key.to_owned().into())
    }
}
