//! The error for invalid input.

use std::fmt::Display;

use crate::Timestamp;

/// The longest text that an error message quotes.
const MAX_QUOTED_BYTES: usize = 64;

/// An error for rejected input. Nothing was changed. No message includes a secret, a URL or a
/// header value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidInput {
    /// An endpoint's URL is not a valid `http` or `https` URL.
    #[error("invalid URL: {0}")]
    Url(String),
    /// A signing secret cannot be used with the endpoint's scheme.
    #[error("invalid secret: {0}")]
    Secret(String),
    /// The settings of an endpoint's signature scheme cannot be used.
    #[error("{0}")]
    Signing(String),
    /// A setting of an endpoint's OAuth client or certificates cannot be used.
    #[error("invalid {field}: {problem}")]
    Authentication {
        /// The name of the setting.
        field: &'static str,
        /// What is wrong with the setting, without its value.
        problem: String,
    },
    /// A custom header cannot be sent.
    #[error("illegal header {name:?}: {problem}")]
    Header {
        /// The header's name, truncated to 64 characters.
        name: String,
        /// The rule that the header violates.
        problem: &'static str,
    },
    /// An endpoint's payload filter cannot be compiled.
    #[error("invalid filter at line {line}, column {column}: {problem}")]
    PayloadFilter {
        /// The line of the error in the expression, from 1.
        line: usize,
        /// The character within the line, from 1.
        column: usize,
        /// What is wrong at that position.
        problem: String,
    },
    /// A value cannot be serialized as JSON, such as a map whose keys are not strings.
    #[error("the payload cannot be written as JSON: {0}")]
    Json(String),
    /// A payload exceeds the size limit.
    #[error(
        "the payload is {size} bytes and the limit is {limit}: send a link to the data instead"
    )]
    PayloadTooLarge {
        /// The payload's size in bytes.
        size: usize,
        /// The maximum size in bytes.
        limit: usize,
    },
    /// A tenant has reached its endpoint limit.
    #[error("a tenant may have {limit} endpoints: remove one first")]
    TooManyEndpoints {
        /// The maximum number of endpoints in a tenant.
        limit: u64,
    },
    /// A rotation would leave an endpoint with more unexpired secrets than can sign a request.
    #[error(
        "the endpoint already signs with {limit} secrets, which is the limit: rotate again at \
         {retry_at}, when one expires, or with a grace period of zero, which stops all of them"
    )]
    TooManySecrets {
        /// The maximum number of secrets that sign at once.
        limit: usize,
        /// The time at which the first retired secret expires.
        retry_at: Timestamp,
    },
    /// A name, key or setting violates a rule.
    #[error("invalid {field}: it must {rule}{}", format_actual(.actual.as_deref()))]
    Field {
        /// The name of the parameter.
        field: &'static str,
        /// The violated rule, as the words that follow "it must".
        rule: &'static str,
        /// The rejected value, or its size if the value is long or could be a secret. `None` if
        /// the rule is not about a single value.
        actual: Option<String>,
    },
    /// Text is not an id of the expected type. The error omits the text, so that trying a uid as an
    /// id does not allocate.
    #[error("not an id of the form {prefix}…")]
    Id {
        /// The prefix of the expected type of id, such as `evt_`.
        prefix: &'static str,
    },
    /// Text is not an RFC 3339 timestamp.
    #[error("invalid time: it must have the form 2030-05-01T12:00:00Z, got {actual}")]
    Time {
        /// The rejected text in quotes, or its size if it is long.
        actual: String,
    },
}

impl InvalidInput {
    /// Creates an [`Authentication`](Self::Authentication) error. `problem` must not quote a secret.
    pub fn from_problem(field: &'static str, problem: impl Display) -> Self {
        Self::Authentication { field, problem: problem.to_string() }
    }

    /// Creates a [`Field`](Self::Field) error that shows `actual` as it displays.
    pub fn from_value(field: &'static str, rule: &'static str, actual: impl Display) -> Self {
        Self::Field { field, rule, actual: Some(actual.to_string()) }
    }

    /// Creates a [`Field`](Self::Field) error that quotes `text`, or gives its size if it is longer
    /// than 64 bytes. `text` must not be a secret.
    pub fn from_text(field: &'static str, rule: &'static str, text: &str) -> Self {
        Self::from_value(field, rule, describe_text(text))
    }

    /// Creates a [`Field`](Self::Field) error that gives only the size of the value.
    pub fn from_size(field: &'static str, rule: &'static str, size_bytes: usize) -> Self {
        Self::from_value(field, rule, format_args!("{size_bytes} bytes"))
    }
}

fn format_actual(actual: Option<&str>) -> String {
    actual.map(|actual| format!(", got {actual}")).unwrap_or_default()
}

/// Returns `text` as a JSON string, or its size if it is long or has a control character that JSON
/// does not escape. `hooks.describe_text` in `sql/postgres` must return the same.
pub(crate) fn describe_text(text: &str) -> String {
    if text.len() > MAX_QUOTED_BYTES || text.contains(|c| matches!(c, '\u{7f}'..='\u{9f}')) {
        return format!("{} bytes", text.len());
    }
    serde_json::Value::from(text).to_string()
}
