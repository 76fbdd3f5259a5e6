//! A portal on the manual clock, with one tenant that has something on every page.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request, StatusCode, request};
use hooks_dispatch::testing::{Answer, TestKit};
use hooks_dispatch::{
    Dispatcher, EndpointConfig, EndpointId, Event, EventId, Repair, TaskId, TenantConfig, TenantId,
};
use hooks_portal::Portal;
use hooks_server::service::Grant;
use hooks_server::{Server, Settings};
use tower::ServiceExt;

pub(crate) const ADMIN_TOKEN: &str = "the-admin-token-for-tests";
pub(crate) const TOKEN_LIFETIME: Duration = Duration::from_hours(1);
pub(crate) const OPERATOR_PAGES: [&str; 3] =
    ["/p/operator", "/p/operator/dead-letters", "/p/operator/tenants"];
/// Fields that are valid for every form.
pub(crate) const VALID_FORM_FIELDS: &str = "url=https://example.com/new&all_event_types=on\
    &event_type=test.ping&selection=failed&since=2000-01-01T00:00";

pub(crate) struct TestFixture {
    pub(crate) kit: TestKit,
    pub(crate) server: Server,
    pub(crate) portal: Portal,
}

#[derive(Clone)]
pub(crate) struct Customer {
    pub(crate) id: TenantId,
    pub(crate) tenant: Dispatcher,
    pub(crate) token: String,
    pub(crate) endpoint: EndpointId,
    /// An event that the receiver rejected.
    pub(crate) event: EventId,
    pub(crate) task: TaskId,
}

pub(crate) struct PageResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl TestFixture {
    pub(crate) async fn new() -> Self {
        let kit = TestKit::new().await.unwrap();
        let settings =
            Settings::new(ADMIN_TOKEN.parse().unwrap(), "https://hooks.example").unwrap();
        let server = Server::new(kit.dispatcher.clone(), settings);
        Self { kit, portal: Portal::new(server.clone(), "/p").unwrap(), server }
    }

    pub(crate) async fn create_customer(&self, uid: &str) -> Customer {
        let id = self.kit.dispatcher.create_tenant(TenantConfig::new(uid)).await.unwrap().id;
        let tenant = self.kit.dispatcher.tenant(id);
        let config = EndpointConfig::new("https://user:pass-word@example.com/hooks").unwrap();
        let config = config.header("x-key", "header-value").unwrap();
        let endpoint = tenant.register(config).await.unwrap().id;
        let task = tenant.repair(endpoint, Repair::replay_failed()).await.unwrap().id;
        self.kit.run_until_idle().await;
        self.kit.transport.script([Answer::status(400)]);
        let event = tenant.publish(Event::new("order.paid", "{}")).await.unwrap().id;
        self.kit.run_until_idle().await;
        let token = self.server.tokens().issue(id, &Grant::full(), TOKEN_LIFETIME).await.unwrap();
        Customer { id, tenant, token, endpoint, event, task }
    }

    pub(crate) async fn get(&self, token: &str, path: &str) -> PageResponse {
        self.send(Request::get(path).header("cookie", format!("hooks_portal={token}")), "").await
    }

    /// Returns the CSRF token in the forms of `token`'s pages.
    pub(crate) async fn get_csrf_token(&self, token: &str) -> String {
        let home = self.get(token, "/p/").await;
        self.get(token, home.header("location"))
            .await
            .extract_between(r#"name="csrf" value=""#, "\"")
    }

    pub(crate) async fn post(&self, token: &str, path: &str, fields: &str) -> PageResponse {
        self.post_raw(token, path, &format!("csrf={}&{fields}", self.get_csrf_token(token).await))
            .await
    }

    pub(crate) async fn post_raw(&self, token: &str, path: &str, body: &str) -> PageResponse {
        self.send(Request::post(path).header("cookie", format!("hooks_portal={token}")), body).await
    }

    pub(crate) async fn send(&self, request: request::Builder, body: &str) -> PageResponse {
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let request = request.body(Body::from(body.to_owned())).unwrap();
        let (parts, body) = self.portal.router().oneshot(request).await.unwrap().into_parts();
        let text = String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.unwrap()).into_owned();
        PageResponse { status: parts.status, headers: parts.headers, text }
    }
}

impl Customer {
    pub(crate) fn format_path(&self, rest: &str) -> String {
        let rest = rest.replace("ENDPOINT", &self.endpoint.to_string());
        let rest = rest.replace("EVENT", &self.event.to_string());
        format!("/p/t/{}/{}", self.id, rest.replace("TASK", &self.task.to_string()))
    }

    pub(crate) fn list_pages(&self) -> Vec<String> {
        let pages = "endpoints endpoints/new endpoints/ENDPOINT endpoints/ENDPOINT/edit \
            endpoints/ENDPOINT/signing endpoints/ENDPOINT/replay replays/TASK events \
            events?endpoint=ENDPOINT events/EVENT events/EVENT?endpoint=ENDPOINT \
            events/EVENT/payload event-types";
        pages.split(' ').map(|page| self.format_path(page)).collect()
    }

    /// Returns the paths of all forms, in an order in which each succeeds.
    pub(crate) fn list_forms(&self) -> Vec<String> {
        let forms = "endpoints/new endpoints/ENDPOINT/edit endpoints/ENDPOINT/disable \
            endpoints/ENDPOINT/enable endpoints/ENDPOINT/reset endpoints/ENDPOINT/test \
            endpoints/ENDPOINT/signing endpoints/ENDPOINT/rotate endpoints/ENDPOINT/replay \
            replays/TASK/stop events/EVENT/resend/ENDPOINT endpoints/ENDPOINT/remove";
        forms.split(' ').map(|form| self.format_path(form)).collect()
    }
}

impl PageResponse {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub(crate) fn extract_between(&self, start: &str, end: &str) -> String {
        self.text.split_once(start).unwrap().1.split_once(end).unwrap().0.to_owned()
    }

    #[track_caller]
    pub(crate) fn assert_contains(&self, text: &str) -> &Self {
        assert!(self.text.contains(text), "no {text:?} in {}: {}", self.status, self.text);
        self
    }
}
