//! An endpoint's transformation, and the parts of a request that it may change.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use http::Method;
use serde::{Deserialize, Serialize};

use super::text::check_content_type;
use crate::{EndpointUrl, Event, Headers, InvalidInput};

const MAX_CODE_BYTES: usize = 64 << 10;
const MAX_VARIABLE_COUNT: usize = 100;
const MAX_VARIABLES_BYTES: usize = 16 << 10;

/// The settings with which a dispatcher's transformer changes an endpoint's requests. They are
/// sealed with the endpoint, and `Debug` shows neither the code nor the variables' values.
///
/// ```
/// let transformation = hooks_core::Transformation::new("slack").variable("channel", "#orders");
/// assert!(transformation.enabled);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transformation {
    /// Text for the transformer to interpret, such as a name or a script, of at most 64 KiB.
    pub code: String,
    /// Up to 100 values for the transformer, of 16 KiB in total. They are treated as credentials.
    pub variables: BTreeMap<String, String>,
    /// Whether requests are transformed.
    pub enabled: bool,
}

impl Transformation {
    /// Creates an enabled transformation with `code` and no variables.
    pub fn new(code: impl Into<String>) -> Self {
        Self { code: code.into(), variables: BTreeMap::new(), enabled: true }
    }

    /// Sets the variable `name` to `value`.
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Checks the sizes of the code and the variables.
    pub fn check(&self) -> Result<(), InvalidInput> {
        if self.code.len() > MAX_CODE_BYTES {
            let rule = "be at most 64 KiB";
            return Err(InvalidInput::from_size("transformation code", rule, self.code.len()));
        }
        if self.variables.len() > MAX_VARIABLE_COUNT {
            let rule = "number at most 100";
            return Err(InvalidInput::from_value(
                "transformation variables",
                rule,
                self.variables.len(),
            ));
        }
        let size_bytes =
            self.variables.iter().map(|(name, value)| name.len() + value.len() + 1).sum();
        if size_bytes > MAX_VARIABLES_BYTES {
            let rule = "be at most 16 KiB";
            return Err(InvalidInput::from_size("transformation variables", rule, size_bytes));
        }
        Ok(())
    }
}

impl fmt::Debug for Transformation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transformation")
            .field("code_bytes", &self.code.len())
            .field("variables", &self.variables.keys())
            .field("enabled", &self.enabled)
            .finish()
    }
}

/// A request before it is authenticated and signed.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnsignedRequest {
    /// `POST`, `PUT` or `PATCH`.
    pub method: Method,
    /// At first the endpoint's URL, without its user name and password. A request to another origin
    /// gets none of the endpoint's credentials, and no custom header of the endpoint or the event.
    pub url: EndpointUrl,
    /// Headers to add, which take precedence over the endpoint's and the event's. At first none.
    pub headers: Headers,
    /// The body's media type.
    pub content_type: Cow<'static, str>,
    /// At first the event's payload.
    pub body: Bytes,
}

impl UnsignedRequest {
    /// Creates the request that sends `event` to `url` unchanged.
    pub fn new(url: &EndpointUrl, event: &Event) -> Self {
        Self {
            method: Method::POST,
            url: url.without_user_info(),
            headers: Headers::default(),
            content_type: event.content_type.clone(),
            body: event.payload.clone(),
        }
    }

    pub(crate) fn check(&self, payload_limit: usize) -> Result<(), InvalidInput> {
        if ![Method::POST, Method::PUT, Method::PATCH].contains(&self.method) {
            return Err(InvalidInput::from_text(
                "method",
                "be POST, PUT or PATCH",
                self.method.as_str(),
            ));
        }
        if self.body.len() > payload_limit {
            return Err(InvalidInput::PayloadTooLarge {
                size: self.body.len(),
                limit: payload_limit,
            });
        }
        check_content_type(&self.content_type)
    }
}

/// Omits the body, which may be large or private.
impl fmt::Debug for UnsignedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnsignedRequest")
            .field("method", &self.method)
            .field("url", &self.url)
            .field("headers", &self.headers)
            .field("body_bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}
