//! The operator's pages, which span all tenants.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use axum::extract::Query;
use axum::response::{IntoResponse, Redirect};
use hooks_dispatch::{
    Backlog, Delivery, DeliveryId, DeliveryStats, Dispatcher, Endpoint, EndpointId, Error, EventId,
    Period, Seek, Tenant, TenantId, Timestamp,
};
use hooks_server::service::parse_tenant_ref;
use serde::Deserialize;

use super::form::FormErrors;
use super::listing::{PAGE_SIZE, run_reads, truncate_page};
use crate::error::Result;
use crate::layout::Section;
use crate::session::{OperatorContext, Session};
use crate::view::{self, Badge, Chart, ChartQuery, TextWithTimes};

const MAX_FAILING_ENDPOINTS: usize = 10;

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    session: &'a Session,
    last_minute: DeliveryStats,
    backlog: Backlog,
    chart: Chart,
    /// Each endpoint with its tenant's name and the summary of its health.
    failing_endpoints: Vec<(Endpoint, String, TextWithTimes)>,
}

#[derive(Template)]
#[template(path = "dead_letters.html")]
struct DeadLettersPage<'a> {
    base_path: &'a str,
    rows: Vec<(TenantId, Delivery, DisplayNames)>,
    /// The query string of the next page.
    next: Option<String>,
}

#[derive(Clone)]
struct DisplayNames {
    tenant: String,
    endpoint: String,
}

#[derive(Template)]
#[template(path = "tenants.html")]
struct TenantListPage<'a> {
    base_path: &'a str,
    search_text: &'a str,
    errors: &'a FormErrors,
    rows: Vec<Tenant>,
    next: Option<TenantId>,
}

/// The last dead letter of the previous page.
#[derive(Deserialize)]
pub(crate) struct DeadLetterCursor {
    at: Option<Timestamp>,
    event: Option<EventId>,
    endpoint: Option<EndpointId>,
}

#[derive(Deserialize)]
pub(crate) struct TenantListQuery {
    #[serde(default)]
    find: String,
    before: Option<TenantId>,
}

pub(crate) async fn show_overview(
    context: OperatorContext,
    Query(ChartQuery { span }): Query<ChartQuery>,
) -> Result {
    let dispatcher = context.session.portal.server.dispatcher();
    let operator = dispatcher.operator();
    let now = dispatcher.now();
    let minutes = operator.activity(Period::Minute, now - Period::Minute.length()).await?;
    let mut failing_endpoints = Vec::new();
    for endpoint in operator.troubled_endpoints(MAX_FAILING_ENDPOINTS).await? {
        let tenant_name = load_tenant_name(dispatcher, endpoint.tenant).await?;
        let health_summary = view::summarize_health(&endpoint, None, now);
        failing_endpoints.push((endpoint, tenant_name, health_summary));
    }
    let page = OverviewPage {
        session: &context.session,
        last_minute: minutes.first().map(|(_, stats)| *stats).unwrap_or_default(),
        backlog: operator.backlog().await?,
        chart: Chart::new(span, &operator.activity(span.period(), span.get_start_time(now)).await?),
        failing_endpoints,
    };
    Ok(context.render_page(Section::OVERVIEW, &page))
}

pub(crate) async fn list_dead_letters(
    context: OperatorContext,
    Query(cursor): Query<DeadLetterCursor>,
) -> Result {
    let portal = &context.session.portal;
    let dispatcher = portal.server.dispatcher();
    let before = match (cursor.at, cursor.event, cursor.endpoint) {
        (Some(at), Some(event), Some(endpoint)) => Some((at, DeliveryId { event, endpoint })),
        _ => None,
    };
    let mut failures = dispatcher.operator().failures(before, PAGE_SIZE + 1).await?;
    let next = truncate_page(&mut failures).and_then(|(_, Delivery { id, state, .. })| {
        let at = state.ended_at()?.as_micros();
        Some(format!("at={at}&event={}&endpoint={}", id.event, id.endpoint))
    });

    let endpoints: BTreeSet<_> =
        failures.iter().map(|(tenant, delivery)| (*tenant, delivery.id.endpoint)).collect();
    let reads =
        endpoints.iter().map(|&(tenant, endpoint)| load_names(dispatcher, tenant, endpoint));
    let names = run_reads(reads.collect()).await?;
    let names: BTreeMap<_, _> = endpoints.into_iter().zip(names).collect();
    let mut rows = Vec::new();
    for (tenant, delivery) in failures {
        let row_names = names[&(tenant, delivery.id.endpoint)].clone();
        rows.push((tenant, delivery, row_names));
    }
    let page = DeadLettersPage { base_path: &portal.base_path, rows, next };
    Ok(context.render_page(Section::DEAD_LETTERS, &page))
}

pub(crate) async fn list_tenants(
    context: OperatorContext,
    Query(query): Query<TenantListQuery>,
) -> Result {
    let base_path = &*context.session.portal.base_path;
    let dispatcher = context.session.portal.server.dispatcher();
    let search_text = query.find.trim();
    let mut errors = FormErrors::default();
    if !search_text.is_empty() {
        match dispatcher.existing_tenant(parse_tenant_ref(search_text)).get_tenant().await {
            Err(Error::UnknownTenant(_)) => errors.add("find", "No tenant has this id or uid."),
            result => {
                let path = format!("{base_path}/t/{}/endpoints", result?.id);
                return Ok(Redirect::to(&path).into_response());
            }
        }
    }
    let seek = Seek { before: query.before, ..Seek::newest(PAGE_SIZE + 1) };
    let mut rows = dispatcher.tenants(seek).await?;
    let next = truncate_page(&mut rows).map(|last| last.id);
    let page = TenantListPage { base_path, search_text, errors: &errors, rows, next };
    Ok(errors.set_status(context.render_page(Section::TENANTS, &page)))
}

async fn load_tenant_name(dispatcher: &Dispatcher, id: TenantId) -> Result<String> {
    match dispatcher.tenant(id).get_tenant().await {
        Err(Error::UnknownTenant(_) | Error::Unreadable(_)) => Ok(id.to_string()),
        result => Ok(view::format_tenant_name(&result?)),
    }
}

/// A dead letter can outlive its endpoint and its tenant, whose ids then replace their names.
async fn load_names(
    dispatcher: &Dispatcher,
    tenant: TenantId,
    id: EndpointId,
) -> Result<DisplayNames> {
    let endpoint = match dispatcher.tenant(tenant).endpoint(id).await {
        Err(Error::UnknownTenant(_) | Error::UnknownEndpoint(_) | Error::Unreadable(_)) => {
            id.to_string()
        }
        result => view::format_endpoint_name(&result?),
    };
    Ok(DisplayNames { tenant: load_tenant_name(dispatcher, tenant).await?, endpoint })
}
