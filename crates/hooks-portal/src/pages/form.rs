//! The validation errors of a form, and their markup.

use askama::Template;
use askama::filters::HtmlSafe;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hooks_dispatch::Timestamp;

/// The name and the error message of each invalid field.
#[derive(Default)]
pub(super) struct FormErrors(Vec<(&'static str, String)>);

/// The error message beside a field, if it has one.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if let Some(message) = message %}<p class="error" id="{{ field }}-error">{{ message }}</p>{% endif %}"#
)]
pub(super) struct FieldMessage<'a> {
    field: &'a str,
    message: Option<&'a str>,
}

/// The attributes that name a field and link it to its error message.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"id="{{ field }}" name="{{ field }}"{% if is_invalid %} aria-invalid="true" aria-describedby="{{ field }}-error" autofocus{% endif %}"#
)]
pub(super) struct FieldAttributes<'a> {
    field: &'a str,
    is_invalid: bool,
}

impl HtmlSafe for FieldMessage<'_> {}
impl HtmlSafe for FieldAttributes<'_> {}

impl FormErrors {
    pub(super) fn add(&mut self, field: &'static str, message: impl Into<String>) {
        self.0.push((field, message.into()));
    }

    pub(super) fn render_message<'a>(&'a self, field: &'a str) -> FieldMessage<'a> {
        let error = self.0.iter().find(|(name, _)| *name == field);
        FieldMessage { field, message: error.map(|(_, message)| message.as_str()) }
    }

    pub(super) fn render_attributes<'a>(&'a self, field: &'a str) -> FieldAttributes<'a> {
        FieldAttributes { field, is_invalid: self.render_message(field).message.is_some() }
    }

    /// Sets the status of `page` to 422 if there are errors.
    pub(super) fn set_status(&self, page: Response) -> Response {
        if self.0.is_empty() {
            page
        } else {
            (StatusCode::UNPROCESSABLE_ENTITY, page).into_response()
        }
    }

    /// Parses the `text` of a `datetime-local` field, which the script submits in UTC. Adds an
    /// error unless it is valid or empty.
    pub(super) fn parse_time(&mut self, field: &'static str, text: &str) -> Option<Timestamp> {
        let time = format!("{text}Z").parse().ok();
        if time.is_none() && !text.is_empty() {
            self.add(field, "Enter a date and a time, such as 2030-05-01T12:00.");
        }
        time
    }
}
