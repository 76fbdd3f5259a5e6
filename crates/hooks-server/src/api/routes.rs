//! Every route, with the token that it requires.

use axum::Router;

use super::{
    applications, attempts, auth, deliveries, diagnosis, endpoint_certificates, endpoint_oauth,
    endpoint_secrets, endpoints, event_types, messages, probes, publishing, repairs, tasks,
    transformations,
};
use crate::http::Access::{self, Admin, Portal, Public, Publisher};
use crate::http::ApiRouter;
use crate::server::Server;
use crate::service::Capability;

const VIEW: Access = Portal(Capability::ViewBase);
const VIEW_SECRET: Access = Portal(Capability::ViewEndpointSecret);
const ROTATE: Access = Portal(Capability::ManageEndpointSecret);
const SEND: Access = Portal(Capability::CreateAttempts);
const MANAGE: Access = Portal(Capability::ManageEndpoint);
const TRANSFORM: Access = Portal(Capability::ManageTransformations);

const APP: &str = "/app/{app_id}";
const ENDPOINT: &str = "/app/{app_id}/endpoint/{endpoint_id}";
const MESSAGE: &str = "/app/{app_id}/msg/{msg_id}";
const DELIVERY: &str = "/app/{app_id}/msg/{msg_id}/endpoint/{endpoint_id}";
const EVENT_TYPE: &str = "/event-type/{event_type_name}";

impl Server {
    /// Returns a router of the whole API, under `/api/v1`. Merge it into your own router, or nest
    /// it under a prefix. It has no fallback for other paths.
    ///
    /// ```
    /// # use hooks_dispatch::testing::TestKit;
    /// # use hooks_server::{AdminToken, Server, Settings};
    /// # #[tokio::main] async fn main() -> hooks_server::Result<()> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// # let token = AdminToken::generate();
    /// let settings = Settings::new(token.parse()?, "https://example.com/webhooks")?;
    /// let server = Server::new(dispatcher, settings);
    /// let app: axum::Router = axum::Router::new().nest("/webhooks", server.router());
    /// # Ok(()) }
    /// ```
    pub fn router(&self) -> Router {
        let mut api = ApiRouter::new(self);
        add_probe_routes(&mut api);
        api.add_route("GET /metrics", Admin, probes::get_metrics_with_token);
        add_application_routes(&mut api);
        add_event_type_routes(&mut api);
        add_endpoint_routes(&mut api, "/app/{app_id}/endpoint", |access| access);
        add_endpoint_routes(&mut api, "/operational-webhook/endpoint", |_| Admin);
        add_transformation_routes(&mut api);
        add_authentication_routes(&mut api);
        add_message_routes(&mut api);
        add_history_routes(&mut api);
        add_repair_routes(&mut api);
        api.build()
    }

    /// Returns a router of only `/api/v1/health`, `/api/v1/ready` and `/api/v1/metrics`, none of
    /// which requires a token. Use it on a node that only delivers, or on a private port.
    pub fn probes(&self) -> Router {
        let mut api = ApiRouter::new(self);
        add_probe_routes(&mut api);
        api.add_route("GET /metrics", Public, probes::get_metrics);
        api.build()
    }
}

fn add_probe_routes(api: &mut ApiRouter) {
    api.add_route("GET /health", Public, probes::check_liveness);
    api.add_route("GET /ready", Public, probes::check_readiness);
}

fn add_application_routes(api: &mut ApiRouter) {
    use applications::{create_app, delete_app, get_app, list_apps, patch_app, upsert_app};
    api.add_route("GET /app", Admin, list_apps);
    api.add_idempotent_route("POST /app", Admin, create_app);
    api.add_route("GET /app/{app_id}", VIEW, get_app);
    api.add_route("PUT /app/{app_id}", Admin, upsert_app);
    api.add_route("PATCH /app/{app_id}", Admin, patch_app);
    api.add_route("DELETE /app/{app_id}", Admin, delete_app);

    api.add_idempotent_route("POST /auth/app-portal-access/{app_id}", Admin, auth::issue_token);
    api.add_idempotent_route("POST /auth/app/{app_id}/expire-all", Admin, auth::expire_tokens);
    api.add_route("POST /auth/logout", VIEW, auth::revoke_token);
}

fn add_event_type_routes(api: &mut ApiRouter) {
    api.add_route("GET /event-type", VIEW, event_types::list_event_types);
    api.add_idempotent_route("POST /event-type", Admin, event_types::create_event_type);
    api.add_route(&format!("GET {EVENT_TYPE}"), VIEW, event_types::get_event_type);
    api.add_route(&format!("PUT {EVENT_TYPE}"), Admin, event_types::upsert_event_type);
    api.add_route(&format!("PATCH {EVENT_TYPE}"), Admin, event_types::patch_event_type);
    api.add_route(&format!("DELETE {EVENT_TYPE}"), Admin, event_types::delete_event_type);
}

/// Adds the routes under `collection` that application and operational endpoints both have.
fn add_endpoint_routes(api: &mut ApiRouter, collection: &str, access: fn(Access) -> Access) {
    use endpoint_secrets::{get_headers, get_secret, patch_headers, rotate_secret, set_headers};
    let item = format!("{collection}/{{endpoint_id}}");
    api.add_route(&format!("GET {collection}"), access(VIEW), endpoints::list_endpoints);
    let create_route = format!("POST {collection}");
    api.add_idempotent_route(&create_route, access(MANAGE), endpoints::create_endpoint);
    api.add_route(&format!("GET {item}"), access(VIEW), endpoints::get_endpoint);
    api.add_route(&format!("PUT {item}"), access(MANAGE), endpoints::upsert_endpoint);
    api.add_route(&format!("PATCH {item}"), access(MANAGE), endpoints::patch_endpoint);
    api.add_route(&format!("DELETE {item}"), access(MANAGE), endpoints::delete_endpoint);
    api.add_route(&format!("GET {item}/secret"), access(VIEW_SECRET), get_secret);
    api.add_idempotent_route(&format!("POST {item}/secret/rotate"), access(ROTATE), rotate_secret);
    api.add_route(&format!("GET {item}/headers"), access(VIEW), get_headers);
    api.add_route(&format!("PUT {item}/headers"), access(MANAGE), set_headers);
    api.add_route(&format!("PATCH {item}/headers"), access(MANAGE), patch_headers);
}

fn add_transformation_routes(api: &mut ApiRouter) {
    use transformations::{get_transformation, patch_transformation, simulate_transformation};
    let path = format!("{ENDPOINT}/transformation");
    api.add_route(&format!("GET {path}"), TRANSFORM, get_transformation);
    api.add_route(&format!("PATCH {path}"), TRANSFORM, patch_transformation);
    api.add_route(&format!("POST {path}/simulate"), TRANSFORM, simulate_transformation);
}

fn add_authentication_routes(api: &mut ApiRouter) {
    api.add_route(&format!("GET {ENDPOINT}/oauth"), VIEW, endpoint_oauth::get_oauth);
    api.add_route(&format!("PUT {ENDPOINT}/oauth"), MANAGE, endpoint_oauth::set_oauth);
    api.add_route(&format!("DELETE {ENDPOINT}/oauth"), MANAGE, endpoint_oauth::delete_oauth);
    api.add_route(&format!("GET {ENDPOINT}/mtls"), VIEW, endpoint_certificates::get_mtls);
    api.add_route(&format!("PUT {ENDPOINT}/mtls"), MANAGE, endpoint_certificates::set_mtls);
    api.add_route(&format!("DELETE {ENDPOINT}/mtls"), MANAGE, endpoint_certificates::delete_mtls);
    api.add_route(&format!("GET {ENDPOINT}/ca"), VIEW, endpoint_certificates::get_ca);
    api.add_route(&format!("PUT {ENDPOINT}/ca"), MANAGE, endpoint_certificates::set_ca);
    api.add_route(&format!("DELETE {ENDPOINT}/ca"), MANAGE, endpoint_certificates::delete_ca);
}

fn add_message_routes(api: &mut ApiRouter) {
    use messages::{
        expunge_message, expunge_messages, get_message, list_messages, precheck_message,
    };
    // The first two commit the idempotency key with the event, and the third changes nothing.
    api.add_route("POST /app/{app_id}/msg", Publisher, publishing::create_message);
    api.add_route("POST /app/{app_id}/msg/batch/create", Publisher, publishing::create_messages);
    api.add_route("POST /app/{app_id}/msg/precheck/active", Admin, precheck_message);
    api.add_idempotent_route("POST /app/{app_id}/msg/bulk-expunge", Admin, expunge_messages);
    api.add_route("GET /app/{app_id}/msg", VIEW, list_messages);
    api.add_route("GET /app/{app_id}/msg/{msg_id}", VIEW, get_message);
    api.add_route("DELETE /app/{app_id}/msg/{msg_id}/content", Admin, expunge_message);
}

fn add_history_routes(api: &mut ApiRouter) {
    use attempts::{get_attempt, list_by_endpoint, list_by_message};
    api.add_route("GET /status", Admin, diagnosis::get_status);
    api.add_route(&format!("GET {APP}/attempt/endpoint/{{endpoint_id}}"), VIEW, list_by_endpoint);
    api.add_route(&format!("GET {APP}/attempt/msg/{{msg_id}}"), VIEW, list_by_message);
    api.add_route(&format!("GET {MESSAGE}/attempt/{{attempt_id}}"), VIEW, get_attempt);
    api.add_route(&format!("GET {MESSAGE}/endpoint"), VIEW, deliveries::list_message_endpoints);
    api.add_route(&format!("GET {MESSAGE}/why"), VIEW, diagnosis::explain_message);
    api.add_route(&format!("GET {DELIVERY}/why"), VIEW, diagnosis::explain_delivery);
    api.add_route(&format!("GET {ENDPOINT}/msg"), VIEW, deliveries::list_endpoint_messages);
    api.add_route(&format!("GET {ENDPOINT}/stats"), VIEW, deliveries::get_endpoint_stats);
    api.add_route(&format!("GET {ENDPOINT}/health"), VIEW, diagnosis::get_endpoint_health);
}

fn add_repair_routes(api: &mut ApiRouter) {
    use diagnosis::reset_breaker;
    use repairs::{replay_bulk, replay_failed, replay_missing, resend_message, send_example};
    api.add_idempotent_route(&format!("POST {DELIVERY}/resend"), SEND, resend_message);
    api.add_idempotent_route(&format!("POST {ENDPOINT}/recover"), SEND, replay_failed);
    api.add_idempotent_route(&format!("POST {ENDPOINT}/replay-missing"), SEND, replay_missing);
    api.add_idempotent_route(&format!("POST {ENDPOINT}/bulk-replay"), SEND, replay_bulk);
    api.add_idempotent_route(&format!("POST {ENDPOINT}/send-example"), SEND, send_example);
    api.add_idempotent_route(&format!("POST {ENDPOINT}/breaker/reset"), SEND, reset_breaker);
    api.add_route("GET /background-task", Admin, tasks::list_tasks);
    api.add_route("GET /background-task/{task_id}", VIEW, tasks::get_task);
}
