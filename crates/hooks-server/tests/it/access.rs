use std::time::Duration;

use hooks_server::Server;
use hooks_server::service::Caller;
use serde_json::json;

use crate::fixture::{
    ADMIN_TOKEN, Client, ENDPOINT_PATH, TestFixture, create_settings, get_column, get_string,
};

/// Every route in the OpenAPI document, with `app` for its application.
pub(crate) async fn list_routes(client: &Client, app: &str) -> Vec<String> {
    let mut routes = Vec::new();
    for (path, methods) in client.get("/openapi.json").await["paths"].as_object().unwrap() {
        let path = path.replace("/api/v1", "").replace("{app_id}", app);
        let path = path.replace("{endpoint_id}", "main").replace(['{', '}'], "");
        let methods = methods.as_object().unwrap().keys();
        routes.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    routes
}

/// Returns the `routes` whose status is not among `error_statuses`.
async fn list_accepted_routes(
    client: &Client,
    routes: Vec<String>,
    error_statuses: &[u16],
) -> Vec<String> {
    let mut accepted = Vec::new();
    for route in routes.into_iter().filter(|route| route != "POST /auth/logout") {
        if !error_statuses.contains(&client.get_status(&route, "").await) {
            accepted.push(route);
        }
    }
    accepted
}

#[tokio::test]
async fn only_the_probes_take_no_token() {
    let fixture = TestFixture::with_settings(|settings| settings.failed_auth_limit = None).await;
    let forged = format!("{}x", fixture.create_customer(json!({})).await.token);
    for token in
        ["", &ADMIN_TOKEN[1..], &format!("{ADMIN_TOKEN}x"), &forged, "operator-x", "ten_x-x"]
    {
        let unauthenticated = fixture.admin.with_token(token);
        let open = list_accepted_routes(
            &unauthenticated,
            list_routes(&fixture.admin, "acme").await,
            &[401],
        );
        assert_eq!(open.await, ["GET /health", "GET /ready"]);
    }
}

#[tokio::test]
async fn a_portal_token_reaches_nothing_of_another_application() {
    let fixture = TestFixture::new().await;
    let other =
        get_string(&fixture.admin.send_ok("PUT /app/other", json!({"name": "Other"})).await["id"]);
    fixture
        .admin
        .send_ok("PUT /app/other/endpoint/main", json!({"url": "https://other.example"}))
        .await;
    let customer = fixture.create_customer(json!({})).await;
    for name in ["other", &other] {
        let reached =
            list_accepted_routes(&customer, list_routes(&fixture.admin, name).await, &[403, 404])
                .await;
        assert_eq!(reached, ["GET /event-type", "GET /health", "GET /ready"]);
    }

    let message = fixture
        .admin
        .send_ok("POST /app/other/msg", json!({"eventType": "a", "payload": {}}))
        .await;
    let foreign_route = format!("GET /app/acme/msg/{}", get_string(&message["id"]));
    assert_eq!(customer.get_status(&foreign_route, "").await, 404);
    let since = json!({"since": "2020-01-01T00:00:00Z"});
    for (app, status) in [("other", 404), ("acme", 200)] {
        let task =
            fixture.admin.send_ok(&format!("POST /app/{app}/endpoint/main/recover"), &since).await;
        let route = format!("GET /background-task/{}", get_string(&task["id"]));
        assert_eq!(customer.get_status(&route, "").await, status);
    }
}

#[tokio::test]
async fn a_portal_token_cannot_publish_or_make_tokens() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer(json!({})).await;
    let message = json!({"eventType": "a", "payload": {}});
    let allowed =
        list_accepted_routes(&customer, list_routes(&fixture.admin, "acme").await, &[403]).await;
    for route in allowed.iter().filter(|route| !route.starts_with("GET")) {
        assert!(route.contains(" /app/acme/") && route.contains("/endpoint"), "{route}");
    }
    fixture
        .admin
        .send_ok(&format!("PUT {ENDPOINT_PATH}"), json!({"url": "https://acme.example"}))
        .await;
    assert_eq!(
        customer.get_status(&format!("POST {ENDPOINT_PATH}/send-example"), message).await,
        403
    );
}

#[tokio::test]
async fn a_read_only_token_changes_nothing_and_sees_no_secret() {
    let fixture = TestFixture::new().await;
    let secret = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0";
    let url = "https://me:hunter2@acme.example/";
    let endpoint = json!({"url": url, "secret": secret, "headers": {"x-team": "hunter2"}});
    fixture.admin.send_ok(&format!("PUT {ENDPOINT_PATH}"), endpoint).await;
    let message = json!({"eventType": "a", "payload": {}, "eventId": "msg_id"});
    fixture.admin.send_ok("POST /app/acme/msg", message).await;
    fixture.kit.run_until_idle().await;

    let viewer = fixture.create_customer(json!({"readOnly": true})).await;
    let allowed =
        list_accepted_routes(&viewer, list_routes(&fixture.admin, "acme").await, &[403, 404]).await;
    assert!(allowed.len() > 12, "{allowed:?}");
    for route in allowed {
        let seen = viewer.send_ok(&route, "").await.to_string();
        assert!(
            route.starts_with("GET") && !seen.contains("hunter2") && !seen.contains(secret),
            "{route}"
        );
    }
    let trusted = fixture
        .create_customer(json!({"capabilities": ["ViewBase", "ManageEndpointSecret"]}))
        .await;
    assert_eq!(trusted.get(ENDPOINT_PATH).await["url"], url);
    assert_eq!(trusted.get(&format!("{ENDPOINT_PATH}/secret")).await["key"], secret);
    assert_eq!(trusted.get_status(&format!("DELETE {ENDPOINT_PATH}"), "").await, 403);
}

#[tokio::test]
async fn a_token_ends_by_expiry_logout_revocation_or_with_its_application() {
    let fixture = TestFixture::new().await;
    let requests = [json!({"expiry": 60}), json!({}), json!({"sessionId": "s"}), json!({})];
    let mut customers = Vec::new();
    for request in requests {
        customers.push(fixture.create_customer(request).await);
    }
    let get_validity = async || {
        let mut valid = String::new();
        for customer in &customers {
            valid.push(if customer.get_status("GET /event-type", "").await == 200 {
                'y'
            } else {
                'n'
            });
        }
        valid
    };
    fixture
        .admin
        .send_ok("POST /auth/app/acme/expire-all", json!({"sessionIds": ["s"], "expiry": 90}))
        .await;
    assert_eq!(get_validity().await, "yyyy");
    fixture.kit.clock.advance(Duration::from_secs(60));
    assert_eq!(get_validity().await, "nyyy");
    customers[1].send_ok("POST /auth/logout", "").await;
    assert_eq!(get_validity().await, "nnyy");
    fixture.kit.clock.advance(Duration::from_secs(30));
    assert_eq!(get_validity().await, "nnny");
    fixture.admin.send_ok("DELETE /app/acme", "").await;
    fixture.admin.send_ok("PUT /app/acme", json!({"name": "Another Acme"})).await;
    assert_eq!(get_validity().await, "nnnn");
}

#[tokio::test]
async fn a_deleted_application_is_not_found_at_once_and_is_erased() {
    let fixture = TestFixture::new().await;
    let app_id = get_string(&fixture.admin.get("/app/acme").await["id"]);
    let endpoint_id = get_string(&fixture.admin.get(ENDPOINT_PATH).await["id"]);
    let message_id = fixture.publish("a").await;
    fixture.kit.run_until_idle().await;
    let repeating = fixture.admin.with_key("key");
    let example_route = format!("POST {ENDPOINT_PATH}/send-example");
    repeating.send_ok(&example_route, json!({"eventType": "a"})).await;

    fixture.admin.send_ok("DELETE /app/acme", "").await;
    assert_eq!(repeating.get_status(&example_route, json!({"eventType": "a"})).await, 404);
    for route in
        list_routes(&fixture.admin, &app_id).await.iter().filter(|route| route.contains(&app_id))
    {
        let route = route.replace("main", &endpoint_id).replace("msg_id", &message_id);
        let (method, path) = route.split_once(' ').unwrap();
        let body = match path.rsplit('/').next().unwrap() {
            "endpoint" => json!({"url": "https://acme.example"}),
            "oauth" => crate::authentication::create_oauth_body(),
            "mtls" => json!({"identity": ""}),
            "ca" => json!({"cert": ""}),
            "headers" => json!({"headers": {}}),
            "msg" | "send-example" | "simulate" => json!({"eventType": "a", "payload": {}}),
            "create" => json!({"messages": [{"eventType": "a", "payload": {}}]}),
            "active" => json!({"eventType": "a"}),
            "bulk-expunge" => json!({"ids": [message_id]}),
            "recover" | "replay-missing" | "bulk-replay" => {
                json!({"since": "2020-01-01T00:00:00Z"})
            }
            last if last == endpoint_id => json!({"url": "https://acme.example"}),
            last if last == app_id && method == "PUT" => json!({"name": "Acme"}),
            _ => json!({}),
        };
        assert_eq!(fixture.admin.get_status(&route, body).await, 404, "{route}");
    }

    let tenant = app_id.parse().unwrap();
    let event = [message_id.parse().unwrap()];
    assert!(fixture.kit.dispatcher.is_erasing(tenant).await.unwrap());
    fixture.kit.run_for(Duration::from_secs(90)).await;
    assert!(!fixture.kit.dispatcher.is_erasing(tenant).await.unwrap());
    assert_eq!(fixture.store.get_events(&event).await.unwrap(), [None]);
}

#[tokio::test]
async fn an_operators_session_ends_when_the_admin_token_changes() {
    let fixture = TestFixture::new().await;
    let token = fixture.server.tokens().issue_operator(Duration::from_hours(1)).await.unwrap();
    assert_eq!(fixture.server.tokens().authenticate(&token).await.unwrap(), Some(Caller::Operator));
    assert_eq!(fixture.admin.with_token(&token).get_status("POST /app/acme/msg", "").await, 403);

    let mut changed = create_settings();
    changed.admin_token = "another-admin-token-altogether".parse().unwrap();
    let restarted = Server::new(fixture.kit.dispatcher.clone(), changed);
    assert_eq!(restarted.tokens().authenticate(&token).await.unwrap(), None);
}

#[tokio::test]
async fn a_flagged_event_type_shows_only_to_tokens_with_its_flag() {
    let fixture = TestFixture::new().await;
    fixture.admin.send_ok("PUT /event-type/a", json!({"description": ""})).await;
    fixture
        .admin
        .send_ok("PUT /event-type/b", json!({"description": "", "featureFlags": ["beta"]}))
        .await;
    let plain = fixture.create_customer(json!({})).await;
    assert_eq!(get_column(&plain.get("/event-type").await, "name"), json!(["a"]));
    assert_eq!(plain.get_status("GET /event-type/b", "").await, 404);
    let tester = fixture.create_customer(json!({"featureFlags": ["beta"]})).await;
    assert_eq!(get_column(&tester.get("/event-type").await, "name"), json!(["a", "b"]));
}
