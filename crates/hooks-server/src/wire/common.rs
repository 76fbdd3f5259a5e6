//! Types that many bodies share.

use std::borrow::Cow;
use std::fmt;

use hooks_dispatch::{Attempt, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A time, written as in RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Timestamp);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// One page of a listing. A filtered page may be short, or empty, and not the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ListOf{T}")]
pub struct List<T> {
    /// The entries.
    pub data: Vec<T>,
    /// The `iterator` parameter for the next page.
    pub iterator: Option<String>,
    /// The `iterator` parameter for the previous page.
    pub prev_iterator: Option<String>,
    /// Whether no entries remain in the direction of this request.
    pub done: bool,
}

/// The status of a message at an endpoint, or of an attempt. It is serialized as its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub enum MessageStatus {
    /// Delivered.
    Success = 0,
    /// Not yet attempted.
    Pending = 1,
    /// Dropped or dead-lettered.
    Fail = 2,
    /// In flight, or waiting for a retry.
    Sending = 3,
    /// Cancelled.
    Canceled = 4,
}

impl MessageStatus {
    /// Returns the value of `statusText`.
    pub fn as_str(self) -> &'static str {
        ["success", "pending", "fail", "sending", "canceled"][self as usize]
    }
}

impl From<MessageStatus> for u8 {
    fn from(status: MessageStatus) -> Self {
        status as Self
    }
}

impl TryFrom<u8> for MessageStatus {
    type Error = String;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        let statuses = [Self::Success, Self::Pending, Self::Fail, Self::Sending, Self::Canceled];
        let status = statuses.get(usize::from(number)).copied();
        status.ok_or_else(|| format!("status is {number}, and must be from 0 to 4"))
    }
}

impl JsonSchema for MessageStatus {
    fn schema_name() -> Cow<'static, str> {
        "MessageStatus".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let description = "0 success, 1 pending, 2 fail, 3 sending, 4 canceled";
        json_schema!({"type": "integer", "enum": [0, 1, 2, 3, 4], "description": description})
    }
}

/// The body of an error response. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorOut {
    /// A machine-readable code, such as `not_found`.
    pub code: String,
    /// The cause of the error.
    pub detail: ErrorDetail,
}

/// The cause of an error response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ErrorDetail {
    /// A human-readable message.
    Text(String),
    /// The validation errors of a 422.
    Errors(Vec<ValidationError>),
}

/// An invalid value in a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Fault")]
pub struct ValidationError {
    /// The path to the value, starting with `body`, `query`, `path` or `header`.
    pub loc: Vec<String>,
    /// The reason that the value is invalid.
    pub msg: String,
    /// Always `value_error`.
    #[serde(rename = "type")]
    pub kind: String,
}

impl fmt::Display for ErrorOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.detail {
            ErrorDetail::Text(text) => f.write_str(text),
            ErrorDetail::Errors(errors) => {
                let format_error =
                    |error: &ValidationError| format!("{}: {}", error.loc.join("."), error.msg);
                f.write_str(&errors.iter().map(format_error).collect::<Vec<_>>().join("; "))
            }
        }
    }
}

/// Returns the `responseStatusCode` of `attempt`, which is 0 if there was no response.
pub(crate) fn get_status_code(attempt: &Attempt) -> u16 {
    attempt.outcome.status().map_or(0, |status| status.as_u16())
}
