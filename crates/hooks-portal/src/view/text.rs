//! Names, numbers, times and sentences.

use std::borrow::Borrow;
use std::fmt::{self, Display};
use std::time::Duration;

use askama::filters::{Escaper, Html, HtmlSafe};
use hooks_dispatch::{ArchivedEndpoint, Endpoint, Tenant, Timestamp};

/// A `<time>` element in UTC, which the script converts to the browser's time zone.
pub(crate) struct TimeElement(pub(crate) Timestamp);

impl Display for TimeElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let date = &text[..10];
        let time = &text[11..19];
        write!(f, r#"<time datetime="{date}T{time}Z">{date} {time} UTC</time>"#)
    }
}

impl HtmlSafe for TimeElement {}

/// Text in which each word that is a timestamp becomes a [`TimeElement`].
pub(crate) struct TextWithTimes(pub(crate) String);

impl Display for TextWithTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for word in self.0.split_inclusive(' ') {
            let trimmed = word.trim_end_matches([' ', '.', ',', ':', ';']);
            match trimmed.parse() {
                Ok(time) => write!(f, "{}{}", TimeElement(time), &word[trimmed.len()..])?,
                Err(_) => Html.write_escaped_str(&mut *f, word)?,
            }
        }
        Ok(())
    }
}

impl HtmlSafe for TextWithTimes {}

pub(crate) fn format_time(at: impl Borrow<Timestamp>) -> TimeElement {
    TimeElement(*at.borrow())
}

/// Formats `error` with a capital letter and a full stop.
pub(crate) fn format_sentence(error: &dyn Display) -> String {
    let mut text = format!("{error}.");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// Formats `number` with thousands separators, as in `1,234,567`.
pub(crate) fn format_number(number: impl Borrow<u64>) -> String {
    let number = *number.borrow();
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", format_number(thousands), number % 1000),
    }
}

/// Formats `duration` in milliseconds, seconds, minutes or hours, depending on its size.
pub(crate) fn format_duration(duration: &Duration) -> String {
    match duration.as_secs() {
        0 if duration.as_millis() == 0 => "<1 ms".into(),
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 60..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

pub(crate) fn format_tenant_name(Tenant { id, config, .. }: &Tenant) -> String {
    choose_name(&config.label, &config.uid, &id.to_string())
}

pub(crate) fn format_endpoint_name(Endpoint { config, .. }: &Endpoint) -> String {
    choose_name(&config.label, &config.uid, config.url.uri().host().unwrap_or_default())
}

pub(crate) fn format_removed_endpoint_name(endpoint: &ArchivedEndpoint) -> String {
    choose_name(&endpoint.label, &endpoint.uid, endpoint.url.uri().host().unwrap_or_default())
}

fn choose_name(label: &str, uid: &Option<String>, fallback: &str) -> String {
    let name = if label.trim().is_empty() { uid.as_deref().unwrap_or(fallback) } else { label };
    name.to_owned()
}
