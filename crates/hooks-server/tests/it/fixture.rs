//! A server on a manual clock and a scripted transport, called through its router.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::response::Response;
use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{Dispatcher, MemoryStore, Store};
use hooks_server::{Server, Settings};
use hooks_store::testing::{Fault, FaultyStore};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::ServiceExt;

pub(crate) const ADMIN_TOKEN: &str = "the-admin-token-of-the-tests";
pub(crate) const ENDPOINT_PATH: &str = "/app/acme/endpoint/main";

pub(crate) fn create_settings() -> Settings {
    Settings::new(ADMIN_TOKEN.parse().unwrap(), "https://hooks.example/").unwrap()
}

type FaultRule = Box<dyn FnMut(&'static str) -> Option<Fault> + Send>;

/// Accepts any code, and changes nothing. The binary's tests run real scripts.
pub(crate) struct IdentityTransformer;

#[hooks_dispatch::async_trait]
impl hooks_dispatch::Transformer for IdentityTransformer {
    async fn transform(
        &self,
        _: hooks_dispatch::TransformContext<'_>,
        request: hooks_dispatch::UnsignedRequest,
    ) -> Result<Option<hooks_dispatch::UnsignedRequest>, hooks_dispatch::TransformError> {
        Ok(Some(request))
    }
}

pub(crate) struct TestFixture {
    pub(crate) kit: TestKit,
    pub(crate) server: Server,
    pub(crate) admin: Client,
    pub(crate) store: Arc<dyn Store>,
    rule: Arc<Mutex<FaultRule>>,
}

impl TestFixture {
    /// Creates a server with the application `acme`, with the endpoint `main`.
    pub(crate) async fn new() -> Self {
        Self::with_settings(|_| {}).await
    }

    pub(crate) async fn with_settings(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = create_settings();
        change(&mut settings);
        let rule = Arc::new(Mutex::new(Box::new(|_| None) as FaultRule));
        let shared = rule.clone();
        let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
        let faulty = FaultyStore::new(store.clone(), move |call| shared.lock()(call));
        let builder =
            Dispatcher::builder(faulty).master_key([1; 32].into()).transformer(IdentityTransformer);
        let kit = TestKit::with(builder.filter_engine(hooks_cel::Cel)).await.unwrap();
        let server = Server::new(kit.dispatcher.clone(), settings);
        let admin = Client::new(server.router());
        admin.send_ok("POST /app", json!({"name": "Acme", "uid": "acme"})).await;
        let endpoint = json!({"url": "https://acme.example/hooks", "uid": "main"});
        admin.send_ok("POST /app/acme/endpoint", endpoint).await;
        Self { kit, server, admin, store, rule }
    }

    /// Another server on the same store, with none of this one's caches.
    pub(crate) fn create_other_node(&self) -> Client {
        Client::new(Server::new(self.kit.dispatcher.clone(), create_settings()).router())
    }

    pub(crate) fn set_fault_rule(
        &self,
        rule: impl FnMut(&'static str) -> Option<Fault> + Send + 'static,
    ) {
        *self.rule.lock() = Box::new(rule);
    }

    /// Publishes to `acme`, and returns the message's id.
    pub(crate) async fn publish(&self, event_type: &str) -> String {
        let body = json!({"eventType": event_type, "payload": {}});
        get_string(&self.admin.send_ok("POST /app/acme/msg", body).await["id"])
    }

    /// A client with a new portal token for `acme`.
    pub(crate) async fn create_customer(&self, request: Value) -> Client {
        self.create_customer_of("acme", request).await
    }

    /// Creates the application `uid`, and returns a client with a portal token for it.
    pub(crate) async fn create_application(&self, uid: &str) -> Client {
        self.admin.send_ok("POST /app", json!({"name": uid, "uid": uid})).await;
        self.create_customer_of(uid, json!({})).await
    }

    async fn create_customer_of(&self, uid: &str, request: Value) -> Client {
        let route = format!("POST /auth/app-portal-access/{uid}");
        let access = self.admin.send_ok(&route, request).await;
        Client { token: get_string(&access["token"]), ..self.admin.clone() }
    }
}

pub(crate) fn get_string(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Returns `field` of each entry of `page`.
pub(crate) fn get_column(page: &Value, field: &str) -> Value {
    page["data"].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

#[derive(Clone)]
pub(crate) struct Client {
    router: Router,
    pub(crate) token: String,
    key: String,
}

impl Client {
    pub(crate) fn new(router: Router) -> Self {
        Self { router, token: ADMIN_TOKEN.to_owned(), key: String::new() }
    }

    pub(crate) fn with_key(&self, key: &str) -> Self {
        Self { key: key.to_owned(), ..self.clone() }
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// Calls a route such as `POST /app`, and leaves the response's body unread.
    pub(crate) async fn call(&self, route: &str, body: impl Into<Body>) -> Response {
        let (method, path) = route.split_once(' ').unwrap();
        let request = (Request::builder().method(method).uri(format!("/api/v1{path}")))
            .header("authorization", format!("Bearer {}", self.token))
            .header("idempotency-key", &self.key)
            .body(body.into());
        self.router.clone().oneshot(request.unwrap()).await.unwrap()
    }

    /// Asserts a response with `status`, and returns its `Retry-After` in seconds.
    pub(crate) async fn get_retry_after(
        &self,
        route: &str,
        body: impl ToString,
        status: u16,
    ) -> u64 {
        let response = self.call(route, body.to_string()).await;
        assert_eq!(response.status(), status, "{route}");
        response.headers()["retry-after"].to_str().unwrap().parse().unwrap()
    }

    /// Calls a route such as `POST /app`. A body that is not JSON comes back as a string.
    pub(crate) async fn send(&self, route: &str, body: impl ToString) -> (u16, Value) {
        let (head, body) = self.call(route, body.to_string()).await.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let as_text = |_| String::from_utf8_lossy(&body).into();
        (head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_else(as_text))
    }

    pub(crate) async fn get_status(&self, route: &str, body: impl ToString) -> u16 {
        self.send(route, body).await.0
    }

    pub(crate) async fn send_ok(&self, route: &str, body: impl ToString) -> Value {
        let (status, body) = self.send(route, body).await;
        assert!(status < 300, "{route}: {status} {body}");
        body
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.send_ok(&format!("GET {path}"), "").await
    }

    /// Asserts a 422, and returns the location of its error, such as `body.url`.
    pub(crate) async fn get_error_location(&self, route: &str, body: impl ToString) -> String {
        let (status, body) = self.send(route, body).await;
        assert_eq!(status, 422, "{route}: {body}");
        body["detail"][0]["loc"]
            .as_array()
            .unwrap()
            .iter()
            .map(get_string)
            .collect::<Vec<_>>()
            .join(".")
    }
}
