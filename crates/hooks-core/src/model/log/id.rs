//! The caller-chosen ids of logs, emitters and aggregates.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::InvalidInput;
use crate::model::text::check_key;

macro_rules! define_text_id {
    ($(#[$doc:meta])* $name:ident, $field:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(SmolStr);

        impl $name {
            /// Creates an id from `text`, which must be 1 to 512 bytes with no control characters.
            pub fn new(text: &str) -> Result<Self, InvalidInput> {
                check_key($field, text).map(|()| Self(text.into()))
            }

            /// Returns the id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

define_text_id!(
    /// The name of a log. Logs whose events are ever merged need distinct names, even across
    /// stores.
    LogId,
    "log id"
);
define_text_id!(
    /// The id of an event's writer: a part of the application, or a processor.
    EmitterId,
    "emitter id"
);
define_text_id!(
    /// The id of the entity that an event is about, such as one order.
    AggregateId,
    "aggregate id"
);
