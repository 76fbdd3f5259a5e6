//! The formatting of the model for display.
//!
//! Templates escape everything except the types here that implement `HtmlSafe`, and each of those
//! escapes the text that it contains.

mod chart;
mod payload;
mod status;
mod text;

pub(crate) use self::chart::{Chart, ChartQuery};
pub(crate) use self::payload::BodyPreview;
pub(crate) use self::status::{Badge, summarize_health};
pub(crate) use self::text::*;
