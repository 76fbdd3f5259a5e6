//! A builder that adds each route both to an axum router and to the OpenAPI document.

use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{MethodFilter, any, get, on};
use metrics::{Counter, counter};
use tower::util::MapResponseLayer;

use super::admission::admit_request;
use super::error::ApiError;
use super::idempotency::deduplicate_request;
use super::openapi::{DescribeHandler, OpenApiBuilder};
use super::response::build_json_response;
use super::state::{Access, RouteState};
use crate::documents::encode_json;
use crate::server::Server;

const PATH_PREFIX: &str = "/api/v1";

pub(crate) struct ApiRouter {
    server: Server,
    router: Router,
    openapi: OpenApiBuilder,
    /// The counters of 2xx, 4xx and 5xx responses.
    response_counters: Arc<[Counter; 3]>,
}

impl ApiRouter {
    pub(crate) fn new(server: &Server) -> Self {
        let counters = ["2xx", "4xx", "5xx"]
            .map(|status_class| counter!("hooks_api_requests_total", "status" => status_class));
        Self {
            server: server.clone(),
            router: Router::new(),
            openapi: OpenApiBuilder::new(),
            response_counters: Arc::new(counters),
        }
    }

    /// Adds a `route` such as `GET /app/{app_id}`, without the idempotency middleware.
    pub(crate) fn add_route<H, T: 'static, Args>(&mut self, route: &str, access: Access, handler: H)
    where
        H: Handler<T, RouteState> + DescribeHandler<Args>,
    {
        let (method, path) = parse_route(route);
        self.openapi.add_operation(&method, &path, access, H::describe);
        self.mount_handler(method, &path, access, handler);
    }

    /// Adds a `route` whose response is stored under the request's idempotency key.
    pub(crate) fn add_idempotent_route<H, T: 'static, Args>(
        &mut self,
        route: &str,
        access: Access,
        handler: H,
    ) where
        H: Handler<T, RouteState> + DescribeHandler<Args>,
    {
        let (method, path) = parse_route(route);
        self.openapi.add_operation(&method, &path, access, H::describe);
        let state = RouteState { server: self.server.clone(), access };
        let handler = handler.layer(from_fn_with_state(state, deduplicate_request));
        self.mount_handler(method, &path, access, handler);
    }

    fn mount_handler<T: 'static>(
        &mut self,
        method: Method,
        path: &str,
        access: Access,
        handler: impl Handler<T, RouteState>,
    ) {
        let counters = self.response_counters.clone();
        let count_response = move |response: Response| {
            let index = match response.status().as_u16() {
                ..400 => 0,
                400..500 => 1,
                500.. => 2,
            };
            counters[index].increment(1);
            response
        };
        // Unlike `Router::layer` or `from_fn`, this boxes neither the service nor its future.
        let count_responses = MapResponseLayer::new(count_response);
        let filter = MethodFilter::try_from(method).expect("the route has a standard method");
        let state = RouteState { server: self.server.clone(), access };
        let route = match access {
            Access::Public | Access::Publisher => on(filter, handler.layer(count_responses)),
            Access::Admin | Access::Portal(_) => on(filter, handler)
                .route_layer((count_responses, from_fn_with_state(state.clone(), admit_request))),
        };
        self.router = std::mem::take(&mut self.router).route(path, route.with_state(state));
    }

    /// Adds the OpenAPI document, and JSON errors for unknown paths and methods under the prefix.
    pub(crate) fn build(self) -> Router {
        let document = self.openapi.build(self.server.settings().public_url());
        let document = Bytes::from(encode_json(&document));
        let get_document = move || ready(build_json_response(StatusCode::OK, document.clone()));
        self.router
            .route(&format!("{PATH_PREFIX}/openapi.json"), get(get_document))
            .method_not_allowed_fallback(reject_method)
            .route(PATH_PREFIX, any(reject_path))
            .route(&format!("{PATH_PREFIX}/"), any(reject_path))
            .route(&format!("{PATH_PREFIX}/{{*unknown}}"), any(reject_path))
            // Converts each handler to a service now, rather than on every request.
            .with_state(())
    }
}

fn parse_route(route: &str) -> (Method, String) {
    let (method, path) = route.split_once(' ').expect("a route is a method and a path");
    (method.parse().expect("the route has a valid method"), format!("{PATH_PREFIX}{path}"))
}

async fn reject_path(uri: Uri) -> ApiError {
    ApiError::not_found(format_args!("route {:?} not found", uri.path()))
}

async fn reject_method(method: Method) -> ApiError {
    let detail = format_args!("method {method} is not allowed on this path");
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
}
