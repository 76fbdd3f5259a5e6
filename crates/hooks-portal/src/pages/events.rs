//! The search of a tenant's events.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use axum::extract::Query;
use axum::response::{IntoResponse, Redirect};
use hooks_dispatch::{
    DeliveryId, DeliveryStatus, Dispatcher, EndpointId, EventId, EventSummary, Filter, Page, Seek,
};
use hooks_server::service::TenantService;
use serde::{Deserialize, Serialize};

use super::form::FormErrors;
use super::listing::{PAGE_SIZE, run_reads, truncate_page};
use crate::error::Result;
use crate::layout::Section;
use crate::session::TenantContext;
use crate::view::{self, Badge};

const MAX_ENDPOINTS: usize = 1000;
/// Each status with its name, in a query and on the page, and its CSS class.
const STATUSES: [(DeliveryStatus, &str, &str); 3] = [
    (DeliveryStatus::Delivered, "delivered", "good"),
    (DeliveryStatus::Unfinished, "waiting", "warn"),
    (DeliveryStatus::Failed, "failed", "bad"),
];

#[derive(Template)]
#[template(path = "events.html")]
struct EventListPage<'a> {
    context: &'a TenantContext,
    search: &'a EventSearchForm,
    errors: &'a FormErrors,
    /// The id and the name of each endpoint.
    endpoints: &'a BTreeMap<EndpointId, String>,
    rows: Vec<(EventSummary, Vec<Badge>)>,
    /// The query string of the next page.
    next: Option<String>,
}

/// The unparsed fields of the search form.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct EventSearchForm {
    id: String,
    event_type: String,
    status: String,
    endpoint: String,
    since: String,
    until: String,
    before: Option<EventId>,
}

pub(crate) async fn list_events(
    context: TenantContext,
    Query(search): Query<EventSearchForm>,
) -> Result {
    let tenant = context.dispatcher();
    let mut errors = FormErrors::default();
    if !search.id.trim().is_empty() {
        if let Some(id) = find_event(&context.service, search.id.trim()).await? {
            return Ok(Redirect::to(&format!("{}/events/{id}", context.root)).into_response());
        }
        errors.add("id", "No event has this id.");
    }
    let endpoints = &load_endpoint_names(tenant).await?;
    let seek = search.to_seek(&mut errors);
    let events = search.search_events(tenant, endpoints, seek).await?;
    let selected_endpoint = search.endpoint.parse().ok();
    let reads = events.items.iter().map(|event| load_badges(tenant, event.id, selected_endpoint));
    let badges = run_reads(reads.collect()).await?;
    let next = events.resume.map(|id| EventSearchForm { before: Some(id), ..search.clone() });
    let page = EventListPage {
        context: &context,
        search: &search,
        errors: &errors,
        endpoints,
        rows: events.items.into_iter().zip(badges).collect(),
        next: next.and_then(|search| serde_urlencoded::to_string(search).ok()),
    };
    Ok(errors.set_status(context.render_page(Section::EVENTS, "Events", &page)))
}

impl EventSearchForm {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn is_selected(&self, endpoint: &EndpointId) -> bool {
        self.endpoint.parse() == Ok(*endpoint)
    }

    fn to_seek(&self, errors: &mut FormErrors) -> Seek<EventId> {
        let mut seek = Seek { before: self.before, ..Seek::newest(PAGE_SIZE) };
        let since = errors.parse_time("since", &self.since);
        if let Some(since) = since {
            seek = seek.since(since);
        }
        if let Some(until) = errors.parse_time("until", &self.until) {
            if since >= Some(until) {
                errors.add("until", "Choose a time after the start.");
            }
            seek = seek.until(until);
        }
        seek
    }

    async fn search_events(
        &self,
        tenant: &Dispatcher,
        endpoints: &BTreeMap<EndpointId, String>,
        seek: Seek<EventId>,
    ) -> Result<Page<EventSummary, EventId>> {
        let event_types = self.event_type.split_whitespace().map(str::to_owned).collect();
        let filter = Filter { event_types, topics: Vec::new() };
        let status = STATUSES.iter().find(|(_, name, _)| *name == self.status);
        let status = status.map(|(status, ..)| *status);
        let endpoint_ids: Vec<EndpointId> = match self.endpoint.parse() {
            Ok(selected) => vec![selected],
            Err(_) if status.is_some() => endpoints.keys().copied().collect(),
            Err(_) => return Ok(tenant.search_events(&filter, seek).await?),
        };
        // Each endpoint's deliveries are indexed by status, so a rare status needs no scan.
        let seek = Seek { limit: PAGE_SIZE + 1, ..seek };
        let reads = endpoint_ids.into_iter().map(|id| tenant.deliveries_to(id, status, seek));
        let deliveries = run_reads(reads.collect()).await?;
        let ids: BTreeSet<_> =
            deliveries.iter().flatten().map(|delivery| delivery.id.event).collect();
        let mut ids: Vec<_> = ids.into_iter().rev().collect();
        let resume = truncate_page(&mut ids).copied();
        let mut items = tenant.event_summaries(&ids).await?;
        items.retain(|event| event.matches(&filter));
        Ok(Page { items, resume })
    }
}

/// Returns the names of the tenant's first endpoints. Only one page of them is decoded, so if they
/// are large, the later ones are named by their ids.
async fn load_endpoint_names(tenant: &Dispatcher) -> Result<BTreeMap<EndpointId, String>> {
    let seek = Seek::oldest(MAX_ENDPOINTS);
    let ids = tenant.endpoint_ids(seek).await?;
    let mut names = BTreeMap::from_iter(ids.into_iter().map(|id| (id, id.to_string())));
    for endpoint in tenant.search_endpoints(seek).await?.items {
        names.insert(endpoint.id, view::format_endpoint_name(&endpoint));
    }
    Ok(names)
}

/// Finds the stored event that `text` identifies by its id, its uid or a delivery's id.
async fn find_event(service: &TenantService, text: &str) -> Result<Option<EventId>> {
    let id = match text.parse::<DeliveryId>() {
        Ok(delivery) => delivery.event,
        Err(_) => match service.resolve_event(text).await {
            Err(hooks_server::Error::NotFound { .. }) => return Ok(None),
            result => result?,
        },
    };
    Ok(service.dispatcher().event_summaries(&[id]).await?.pop().map(|event| event.id))
}

/// Returns a badge for each status, with the number of `event`'s deliveries that have it. With an
/// `endpoint`, only the delivery to it is counted.
async fn load_badges(
    tenant: &Dispatcher,
    event: EventId,
    endpoint: Option<EndpointId>,
) -> Result<Vec<Badge>> {
    let seek = endpoint.map_or(Seek::oldest(MAX_ENDPOINTS), Seek::only);
    let deliveries = tenant.deliveries_of(event, seek).await?;
    if deliveries.is_empty() {
        return Ok(vec![Badge::for_delivery(None)]);
    }
    let mut badges = Vec::new();
    for (status, name, css_class) in STATUSES {
        let count = deliveries.iter().filter(|delivery| delivery.state.status() == status).count();
        if count > 0 {
            badges.push(Badge::new(css_class, format!("{count} {name}")));
        }
    }
    Ok(badges)
}
