//! The errors of a page request, with the text that their page shows.

use std::time::Duration;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hooks_server::ErrorClass;
use hooks_server::shared::BodyError;

use crate::view;

pub(crate) type Result<T = Response, E = PageError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) enum PageError {
    Unauthenticated,
    /// Also reported for another tenant's resources.
    NotFound,
    Forbidden,
    /// The form has another origin, or lacks its session's CSRF token.
    CsrfMismatch,
    Body(BodyError),
    /// The operation was rejected with this message.
    Rejected(String),
    /// A limit was reached, which `message` describes. `status` is 429 or 503.
    Busy {
        status: StatusCode,
        message: String,
        retry_after: Duration,
    },
    /// The cause is logged, and not shown to customers.
    Unavailable,
}

impl PageError {
    /// Returns the status code, the title and the advice of the error page.
    pub(crate) fn get_page_content(&self) -> (StatusCode, &str, &str) {
        match self {
            Self::Unauthenticated => (
                StatusCode::UNAUTHORIZED,
                "This link or session has ended",
                "Open the portal again from the application that sent you here.",
            ),
            Self::NotFound => (
                StatusCode::NOT_FOUND,
                "Not found",
                "It may have been removed, or be older than the retention period.",
            ),
            Self::Forbidden => (
                StatusCode::FORBIDDEN,
                "Your link does not allow this",
                "Ask whoever gave you the link for one that does.",
            ),
            Self::CsrfMismatch => (
                StatusCode::FORBIDDEN,
                "That form is out of date",
                "Nothing was changed. Go back, reload the page and try again.",
            ),
            Self::Body(error @ BodyError::TooLarge { .. }) => (
                error.status_code(),
                "That form is too large",
                "Nothing was changed. A form may hold 256 KiB, and a sign-in 4 KiB.",
            ),
            Self::Body(error) => (
                error.status_code(),
                "That form was not received",
                "Nothing was changed. Go back and try again.",
            ),
            Self::Rejected(message) => (StatusCode::CONFLICT, "That cannot be done", message),
            Self::Busy { status, message, .. } => (*status, "Too many requests", message),
            Self::Unavailable => (
                StatusCode::SERVICE_UNAVAILABLE,
                "Something went wrong on our side",
                "Try again in a moment.",
            ),
        }
    }
}

/// The security middleware renders the page, since it knows the portal's base path.
impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

impl From<hooks_server::Error> for PageError {
    fn from(error: hooks_server::Error) -> Self {
        if let hooks_server::Error::Body(error) = error {
            return Self::Body(error);
        }
        let to_busy_error = |status| Self::Busy {
            status,
            message: view::format_sentence(&error),
            retry_after: error.retry_after(),
        };
        match error.class() {
            ErrorClass::TooManyRequests => to_busy_error(StatusCode::TOO_MANY_REQUESTS),
            ErrorClass::Overloaded => to_busy_error(StatusCode::SERVICE_UNAVAILABLE),
            ErrorClass::NotFound => Self::NotFound,
            ErrorClass::Forbidden => Self::Forbidden,
            ErrorClass::Invalid | ErrorClass::Conflict => {
                Self::Rejected(view::format_sentence(&error))
            }
            ErrorClass::Unavailable => {
                tracing::error!(%error, "a portal page failed");
                Self::Unavailable
            }
        }
    }
}

impl From<hooks_dispatch::Error> for PageError {
    fn from(error: hooks_dispatch::Error) -> Self {
        hooks_server::Error::from(error).into()
    }
}
