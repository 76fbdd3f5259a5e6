//! The layout around every page: the head, the navigation and the flash message.

use askama::Template;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{Html, IntoResponse, Response};

use crate::assets;
use crate::error::PageError;
use crate::portal::Portal;
use crate::session::{OperatorContext, Session, TenantContext};

/// A tab in the navigation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Section {
    name: &'static str,
    path: &'static str,
}

impl Section {
    pub(crate) const ENDPOINTS: Self = Self { name: "Endpoints", path: "/endpoints" };
    pub(crate) const EVENTS: Self = Self { name: "Events", path: "/events" };
    pub(crate) const EVENT_TYPES: Self = Self { name: "Event types", path: "/event-types" };
    pub(crate) const OVERVIEW: Self = Self { name: "Overview", path: "" };
    pub(crate) const DEAD_LETTERS: Self = Self { name: "Dead letters", path: "/dead-letters" };
    pub(crate) const TENANTS: Self = Self { name: "Tenants", path: "/tenants" };
}

#[derive(Template)]
#[template(path = "layout.html")]
pub(crate) struct Layout<'a> {
    base_path: &'a str,
    asset_version: &'static str,
    title: &'a str,
    session: Option<&'a Session>,
    tenant_name: Option<&'a str>,
    /// Each tab's name and URL, and whether it is the current one.
    tabs: Vec<(&'static str, String, bool)>,
    body: String,
}

impl<'a> Layout<'a> {
    /// Creates a layout without a session or tabs.
    pub(crate) fn new(portal: &'a Portal, title: &'a str) -> Self {
        Self {
            base_path: &portal.base_path,
            asset_version: assets::VERSION.as_str(),
            title,
            session: None,
            tenant_name: None,
            tabs: Vec::new(),
            body: String::new(),
        }
    }

    fn with_tabs(self, root: &str, sections: [Section; 3], current: Section) -> Self {
        let tabs = sections.map(|tab| (tab.name, format!("{root}{}", tab.path), tab == current));
        Self { tabs: tabs.into(), ..self }
    }

    pub(crate) fn render_page(self, page: &impl Template) -> Response {
        match page.render().and_then(|body| Self { body, ..self }.render()) {
            Ok(html) => Html(html).into_response(),
            Err(error) => {
                tracing::error!(%error, "a portal page failed to render");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}

impl TenantContext {
    pub(crate) fn render_page(
        &self,
        section: Section,
        title: &str,
        page: &impl Template,
    ) -> Response {
        let tabs = [Section::ENDPOINTS, Section::EVENTS, Section::EVENT_TYPES];
        let layout = Layout::new(&self.session.portal, title).with_tabs(&self.root, tabs, section);
        Layout { session: Some(&self.session), tenant_name: Some(&self.tenant_name), ..layout }
            .render_page(page)
    }
}

impl OperatorContext {
    pub(crate) fn render_page(&self, section: Section, page: &impl Template) -> Response {
        let portal = &self.session.portal;
        let tabs = [Section::OVERVIEW, Section::DEAD_LETTERS, Section::TENANTS];
        let root = format!("{}/operator", portal.base_path);
        let layout = Layout::new(portal, section.name).with_tabs(&root, tabs, section);
        Layout { session: Some(&self.session), ..layout }.render_page(page)
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    base_path: &'a str,
    title: &'a str,
    advice: &'a str,
    is_signed_out: bool,
}

pub(crate) fn render_error_page(portal: &Portal, error: &PageError) -> Response {
    let (status, title, advice) = error.get_page_content();
    let is_signed_out = matches!(error, PageError::Unauthenticated);
    let page = ErrorPage { base_path: &portal.base_path, title, advice, is_signed_out };
    let mut response = (status, Layout::new(portal, title).render_page(&page)).into_response();
    if let PageError::Busy { retry_after, .. } = error {
        response.headers_mut().insert(RETRY_AFTER, retry_after.as_secs().into());
    }
    response
}
