//! A change, as an Activity Streams document.

use hooks_core::{EndpointUrl, Event, InvalidInput, Timestamp};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;
use uuid::Uuid;

/// Matches the event type of every notification.
pub(super) const EVENT_TYPES: &str = "resource.*";
/// Repeats the document's `id`.
pub(super) const ID_HEADER: &str = "x-solid-notification-id";

/// The characters that a URL's path cannot contain. `%` is excluded, so a path may be pre-encoded.
#[rustfmt::skip]
const PATH_ENCODE_SET: &AsciiSet = &CONTROLS
    .add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'?').add(b'[').add(b'\\').add(b']')
    .add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// What happened to the resource at a path, such as `/photos/cat.jpg`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The resource was created.
    Created(String),
    /// The resource's content changed.
    Updated(String),
    /// The resource was deleted.
    Deleted(String),
}

/// The URL that resources' paths are relative to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl(String);

impl BaseUrl {
    /// Parses an `http` or `https` `url` with no query. Any credentials in it are removed.
    pub fn new(url: &str) -> Result<Self, InvalidInput> {
        let url: EndpointUrl = url.parse()?;
        if url.uri().query().is_some() {
            return Err(InvalidInput::Url("a base URL cannot have a query".into()));
        }
        Ok(Self(url.to_string().trim_end_matches('/').to_owned()))
    }
}

impl Change {
    /// Builds the notification, with a new id that is also its idempotency key.
    pub(super) fn to_event(&self, base: &BaseUrl, now: Timestamp) -> Result<Event, InvalidInput> {
        let (event_type, activity, path) = match self {
            Self::Created(path) => ("resource.created", "Create", path),
            Self::Updated(path) => ("resource.updated", "Update", path),
            Self::Deleted(path) => ("resource.deleted", "Delete", path),
        };
        let id = Uuid::new_v4().urn().to_string();
        let path = encode_topic(path);
        let document = json!({
            "@context": "https://www.w3.org/ns/activitystreams",
            "id": id,
            "type": activity,
            "object": format!("{}{path}", base.0),
            "published": now.to_string(),
        });
        let event = Event::new(event_type, document.to_string()).header(ID_HEADER, &id)?;
        Ok(event.content_type("application/ld+json").topic(path).idempotency_key(id))
    }
}

/// Percent-encodes `path` as a topic. Subscriptions and changes are matched in this form.
pub(super) fn encode_topic(path: &str) -> String {
    format!("/{}", utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), PATH_ENCODE_SET))
}
