//! Error responses. The SDKs retry a 5xx, so it is returned only when a retry could succeed.

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hooks_dispatch::Error::{
    Blocked, Invalid, Transform, UnknownEndpoint, UnknownEvent, UnknownTask, UnknownTenant,
};
use hooks_dispatch::InvalidInput;

use super::response::build_json_response;
use crate::documents::encode_json;
use crate::error::{Error, ErrorClass};
use crate::service::OPERATIONS_TENANT;
use crate::shared::BodyError;
use crate::wire::{ErrorDetail, ErrorOut, ValidationError};

/// Messages are truncated to this length, since they can quote a long request.
const MAX_MESSAGE_CHARS: usize = 600;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub(crate) status: StatusCode,
    pub(crate) body: ErrorOut,
    /// The `Retry-After` of a 429 or a 503, in seconds.
    retry_after_seconds: u32,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, code: &str, detail: impl ToString) -> Self {
        let detail = ErrorDetail::Text(truncate_message(detail));
        Self { status, body: ErrorOut { code: code.to_owned(), detail }, retry_after_seconds: 1 }
    }

    /// Creates a 422 for the value at `location`, such as `["body", "url"]`.
    pub(crate) fn invalid(
        location: impl IntoIterator<Item = impl ToString>,
        message: impl ToString,
    ) -> Self {
        let error = ValidationError {
            loc: location.into_iter().map(truncate_message).collect(),
            msg: truncate_message(message),
            kind: "value_error".to_owned(),
        };
        let body = ErrorOut { code: "validation".into(), detail: ErrorDetail::Errors(vec![error]) };
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, body, retry_after_seconds: 1 }
    }

    pub(crate) fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", detail)
    }

    pub(crate) fn forbidden(detail: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "insufficient_access", detail)
    }

    pub(crate) fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", detail)
    }

    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Self {
        let detail = format_args!("{cause}: try again, with the same idempotency key");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
    }
}

fn truncate_message(message: impl ToString) -> String {
    message.to_string().chars().take(MAX_MESSAGE_CHARS).collect()
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = build_json_response(self.status, encode_json(&self.body));
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (RETRY_AFTER, self.retry_after_seconds.into())
            }
            _ => return response,
        };
        response.headers_mut().insert(name, value);
        response
    }
}

impl From<BodyError> for ApiError {
    fn from(error: BodyError) -> Self {
        let code = match error {
            BodyError::TooLarge { .. } => "payload_too_large",
            BodyError::Timeout { .. } => "timeout",
            BodyError::Incomplete { .. } => "bad_body",
        };
        Self::new(error.status_code(), code, error)
    }
}

impl From<InvalidInput> for ApiError {
    fn from(error: InvalidInput) -> Self {
        Error::from(error).into()
    }
}

impl From<hooks_dispatch::Error> for ApiError {
    fn from(error: hooks_dispatch::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        if let Error::Dispatch(Invalid(InvalidInput::PayloadTooLarge { .. })) = error {
            return Self::new(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", error);
        }
        if let Error::Body(error) = error {
            return error.into();
        }
        match error.class() {
            ErrorClass::Invalid => Self::invalid(locate_in_body(&error), &error),
            ErrorClass::Forbidden => Self::forbidden(error),
            ErrorClass::NotFound => Self::not_found(to_api_terms(error)),
            ErrorClass::Conflict => Self::conflict(error),
            ErrorClass::TooManyRequests => Self {
                retry_after_seconds: error.retry_after().as_secs().try_into().unwrap_or(u32::MAX),
                ..Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", error)
            },
            ErrorClass::Overloaded => Self::unavailable(error),
            ErrorClass::Unavailable => {
                tracing::error!(%error, "a request failed");
                Self::unavailable("the store is unavailable")
            }
        }
    }
}

/// Renames a missing tenant to an application, and a missing event to a message.
fn to_api_terms(error: Error) -> Error {
    match error {
        // The operations tenant does not exist until it has an endpoint.
        Error::Dispatch(UnknownTenant(uid)) if uid == OPERATIONS_TENANT => {
            Error::not_found("endpoint in tenant", uid)
        }
        Error::Dispatch(UnknownTenant(name)) => Error::not_found("application", name),
        Error::Dispatch(UnknownEndpoint(id)) => Error::not_found("endpoint", id),
        Error::Dispatch(UnknownEvent(id)) => Error::not_found("message", id),
        Error::Dispatch(UnknownTask(id)) => Error::not_found("task", id),
        other => other,
    }
}

/// Returns the path to the field that `error` is about, or to the whole body if that is unknown.
fn locate_in_body(error: &Error) -> Vec<&str> {
    let field = match error {
        Error::Payload { path, .. } => {
            return ["body", "payload"]
                .into_iter()
                .chain(path.iter().map(String::as_str))
                .collect();
        }
        Error::ExampleIndex { .. } => "exampleIndex",
        Error::PayloadTooComplex(_) => "payload",
        Error::Schema { .. } => "schemas",
        Error::Dispatch(Transform(_)) => "code",
        Error::Dispatch(Blocked(_) | Invalid(InvalidInput::Url(_))) => "url",
        Error::Dispatch(Invalid(InvalidInput::Secret(_))) => "secret",
        Error::Dispatch(Invalid(InvalidInput::PayloadFilter { .. })) => "filter",
        Error::Dispatch(Invalid(InvalidInput::Header { .. })) => "headers",
        Error::Dispatch(Invalid(
            InvalidInput::Field { field, .. } | InvalidInput::Authentication { field, .. },
        )) => match *field {
            "event type filter" => "eventTypes",
            "topic" | "topics" => "channels",
            "ordering key" => "orderingKey",
            "session ids" => "sessionIds",
            "transformation code" => "code",
            "transformation variables" => "variables",
            "transformation params" => "transformationsParams",
            "payload filter" => "filter",
            "retry schedule" => "retrySchedule",
            "token URL" => "tokenUrl",
            "client id" => "clientId",
            "client secret" => "clientSecret",
            "refresh token" => "refreshToken",
            "scope" => "scopes",
            "token request parameter" => "extraParams",
            "token request header" => "extraHeaders",
            "JWT parameters" | "JWT private key" | "JWT lifetime" => "jwtParams",
            "client identity" => "identity",
            "trusted roots" => "cert",
            "rate limit" => "throttleRate",
            "grace period" => "gracePeriodSeconds",
            "metadata" | "expiry" | "status" => field,
            _ => return vec!["body"],
        },
        _ => return vec!["body"],
    };
    vec!["body", field]
}
