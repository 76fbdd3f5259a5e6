//! The catalog of event types.

use askama::Template;
use axum::extract::Query;
use hooks_dispatch::{Page, Seek};
use hooks_server::service::EventType;
use serde::Deserialize;

use crate::error::Result;
use crate::layout::Section;
use crate::session::TenantContext;

const MAX_EVENT_TYPES: usize = 1000;

/// An event type without its schemas, and the heading and JSON of each section that shows them.
type CatalogEntry = (EventType, Vec<(&'static str, String)>);

#[derive(Template)]
#[template(path = "catalog.html")]
struct CatalogPage<'a> {
    root: &'a str,
    groups: Vec<&'a [CatalogEntry]>,
    /// The query string of the next page.
    next: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct CatalogQuery {
    after: Option<String>,
}

pub(crate) async fn show_catalog(
    context: TenantContext,
    Query(query): Query<CatalogQuery>,
) -> Result {
    let Page { mut items, resume } = load_page(&context, query.after.as_deref(), to_entry).await?;
    items.sort_by(|(a, _), (b, _)| a.group_name.cmp(&b.group_name));
    let groups = items.chunk_by(|(a, _), (b, _)| a.group_name == b.group_name).collect();
    let next = resume.and_then(|name| serde_urlencoded::to_string([("after", name)]).ok());
    let page = CatalogPage { root: &context.root, groups, next };
    Ok(context.render_page(Section::EVENT_TYPES, "Event types", &page))
}

/// Loads the unarchived event types that the caller can view, without their schemas.
pub(super) async fn load_event_types(context: &TenantContext) -> Result<Vec<EventType>> {
    Ok(load_page(context, None, discard_schemas).await?.items)
}

async fn load_page<T: Send + 'static>(
    context: &TenantContext,
    after: Option<&str>,
    convert: fn(EventType) -> (T, usize),
) -> Result<Page<T, String>> {
    let session = &context.session;
    let seek = Seek { after, ..Seek::oldest(MAX_EVENT_TYPES) };
    let catalog = context.service.event_types();
    let page = catalog.list_visible(&session.caller, &session.budget, false, seek, convert).await?;
    let items = page.items.into_iter().filter_map(|(_, entry)| entry).collect();
    Ok(Page { items, resume: page.resume })
}

/// Returns `event_type` without its schemas, and its size in bytes.
fn discard_schemas(mut event_type: EventType) -> (EventType, usize) {
    event_type.schemas.clear();
    let size_bytes = event_type.description.len();
    (event_type, size_bytes)
}

/// Formats an example and the latest schema, and returns the entry with its size in bytes.
fn to_entry(event_type: EventType) -> (CatalogEntry, usize) {
    let mut sections = Vec::new();
    if let Some(schema) = event_type.get_latest_schema() {
        let example = event_type.get_example(0).unwrap_or_default();
        sections = vec![("Example", format!("{example:#}")), ("Schema", format!("{schema:#}"))];
    }
    let section_bytes: usize = sections.iter().map(|(_, json)| json.len()).sum();
    let (event_type, size_bytes) = discard_schemas(event_type);
    ((event_type, sections), size_bytes + section_bytes)
}
