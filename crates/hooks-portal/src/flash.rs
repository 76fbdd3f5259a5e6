//! Confirmation messages, shown once after a form's redirect.

use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};

/// The URL carries a variant's name and not its text, so a link cannot inject text into a page.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FlashMessage {
    Added,
    Saved,
    Removed,
    Disabled,
    Enabled,
    Reset,
    Rotated,
    Sent,
}

#[derive(Serialize, Deserialize)]
struct FlashQuery {
    done: FlashMessage,
}

impl FlashMessage {
    pub(crate) fn from_query(query: &str) -> Option<Self> {
        serde_urlencoded::from_str(query).ok().map(|FlashQuery { done }| done)
    }

    /// Redirects to `url`, whose page then shows this message.
    pub(crate) fn redirect_to(self, url: &str) -> Response {
        let separator = if url.contains('?') { '&' } else { '?' };
        let query = serde_urlencoded::to_string(FlashQuery { done: self }).unwrap_or_default();
        Redirect::to(&format!("{url}{separator}{query}")).into_response()
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Added => "Endpoint added. Send it a test event to check that it responds.",
            Self::Saved => "Changes saved.",
            Self::Removed => "Endpoint removed.",
            Self::Disabled => "Endpoint disabled.",
            Self::Enabled => "Endpoint enabled.",
            Self::Reset => "Breaker reset. Deliveries that are due are sent now.",
            Self::Rotated => "Secret rotated.",
            Self::Sent => "Queued to be sent. The response appears below.",
        }
    }
}
