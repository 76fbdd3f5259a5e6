//! Who can open what.

use axum::http::Request;
use hooks_portal::Portal;
use hooks_server::service::Grant;

use crate::fixture::{
    ADMIN_TOKEN, Customer, OPERATOR_PAGES, TOKEN_LIFETIME, TestFixture, VALID_FORM_FIELDS,
};

/// Asserts that every page and form of `owner` returns `status` for `token`, and changes nothing.
async fn assert_access_denied(
    fixture: &TestFixture,
    owner: &Customer,
    (token, csrf): (&str, &str),
    status: u16,
) {
    let before = owner.tenant.endpoint(owner.endpoint).await.unwrap();
    for page in owner.list_pages().iter().map(String::as_str).chain(OPERATOR_PAGES) {
        assert_eq!(fixture.get(token, page).await.status, status, "{page}");
    }
    for form in owner.list_forms() {
        let response =
            fixture.post_raw(token, &form, &format!("csrf={csrf}&{VALID_FORM_FIELDS}")).await;
        assert_eq!(response.status, status, "{form}");
    }
    assert_eq!(owner.tenant.endpoint(owner.endpoint).await.unwrap(), before);
}

#[tokio::test]
async fn every_page_and_form_opens_for_its_tenant_and_for_the_operator() {
    let fixture = TestFixture::new().await;
    let (acme, other) =
        (fixture.create_customer("acme").await, fixture.create_customer("other").await);
    let operator = fixture.server.tokens().issue_operator(TOKEN_LIFETIME).await.unwrap();
    for (customer, token) in [(&acme, &acme.token), (&other, &operator)] {
        for page in customer.list_pages() {
            assert_eq!(fixture.get(token, &page).await.status, 200, "{page}");
        }
        for form in customer.list_forms() {
            let expected = if form.ends_with("signing") { 200 } else { 303 };
            assert_eq!(
                fixture.post(token, &form, VALID_FORM_FIELDS).await.status,
                expected,
                "{form}"
            );
        }
    }
}

#[tokio::test]
async fn nothing_opens_with_another_tenants_token() {
    let fixture = TestFixture::new().await;
    let (acme, other) =
        (fixture.create_customer("acme").await, fixture.create_customer("other").await);
    assert_access_denied(
        &fixture,
        &acme,
        (&other.token, &fixture.get_csrf_token(&other.token).await),
        404,
    )
    .await;
}

#[tokio::test]
async fn another_tenants_ids_open_nothing_under_ones_own_path() {
    let fixture = TestFixture::new().await;
    let (acme, other) =
        (fixture.create_customer("acme").await, fixture.create_customer("other").await);
    let foreign = Customer { id: other.id, ..acme.clone() };
    let partly_foreign = [
        Customer { event: acme.event, ..other.clone() },
        Customer { endpoint: acme.endpoint, ..other.clone() },
    ];
    let is_foreign =
        |path: &String| !other.list_pages().contains(path) && !other.list_forms().contains(path);
    for mixed in partly_foreign.iter().chain([&foreign]) {
        for page in mixed.list_pages().into_iter().filter(is_foreign) {
            assert_eq!(fixture.get(&other.token, &page).await.status, 404, "{page}");
        }
        for form in mixed.list_forms().into_iter().filter(is_foreign) {
            assert_eq!(
                fixture.post(&other.token, &form, VALID_FORM_FIELDS).await.status,
                404,
                "{form}"
            );
        }
    }
    fixture
        .get(&other.token, &foreign.format_path("events?id=EVENT"))
        .await
        .assert_contains("No event has this id");
}

#[tokio::test]
async fn nothing_opens_once_a_token_has_expired_or_signed_out() {
    let fixture = TestFixture::new().await;
    let (acme, signed_out) =
        (fixture.create_customer("acme").await, fixture.create_customer("signed_out").await);
    let csrf = fixture.get_csrf_token(&signed_out.token).await;
    fixture.post(&signed_out.token, "/p/sign-out", "").await;
    assert_access_denied(&fixture, &signed_out, (&signed_out.token, &csrf), 401).await;

    let csrf = fixture.get_csrf_token(&acme.token).await;
    fixture.kit.clock.advance(TOKEN_LIFETIME * 2);
    assert_access_denied(&fixture, &acme, (&acme.token, &csrf), 401).await;
    let link = format!("token={}&by_link=true", acme.token);
    assert_eq!(fixture.send(Request::post("/p/sign-in"), &link).await.status, 401);
}

#[tokio::test]
async fn a_read_only_link_changes_nothing_and_shows_no_secret() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let token =
        fixture.server.tokens().issue(acme.id, &Grant::read_only(), TOKEN_LIFETIME).await.unwrap();
    let endpoint = acme.tenant.endpoint(acme.endpoint).await.unwrap();
    for page in acme.list_pages() {
        let response = fixture.get(&token, &page).await;
        let is_form = ["/new", "/edit", "/replay"].iter().any(|end| page.ends_with(end));
        assert_eq!(response.status, if is_form { 403 } else { 200 }, "{page}");
        for secret in [endpoint.secret(), "pass-word", "header-value", &token] {
            assert!(!response.text.contains(secret), "{page}");
        }
        assert!(response.text.matches("method=\"post\"").count() <= 1, "only Sign out: {page}");
    }
    for form in acme.list_forms() {
        assert_eq!(fixture.post(&token, &form, VALID_FORM_FIELDS).await.status, 403, "{form}");
    }
}

#[tokio::test]
async fn a_form_needs_its_sessions_csrf_token_and_the_same_origin() {
    let fixture = TestFixture::new().await;
    let (acme, other) =
        (fixture.create_customer("acme").await, fixture.create_customer("other").await);
    for csrf_field in
        [String::new(), format!("csrf={}&", fixture.get_csrf_token(&other.token).await)]
    {
        for form in acme.list_forms() {
            let response = fixture
                .post_raw(&acme.token, &form, &format!("{csrf_field}{VALID_FORM_FIELDS}"))
                .await;
            assert_eq!(response.status, 403, "{form}");
        }
    }
    for (name, value, status) in [
        ("sec-fetch-site", "same-origin", 303),
        ("sec-fetch-site", "same-site", 403),
        ("origin", "https://hooks.example", 303),
        ("origin", "https://hooks.exam", 403),
        ("origin", "null", 403),
    ] {
        let request = Request::post("/p/sign-in").header(name, value);
        assert_eq!(fixture.send(request, &format!("token={}", acme.token)).await.status, status);
    }
    let huge = "x".repeat(300 << 10);
    assert_eq!(
        fixture.post(&acme.token, &acme.format_path("endpoints/new"), &huge).await.status,
        413
    );
}

#[tokio::test]
async fn the_admin_token_is_exchanged_for_a_cookie_that_scripts_cannot_read() {
    let fixture = TestFixture::new().await;
    let wrong = fixture.send(Request::post("/p/sign-in"), "token=a-wrong-token").await;
    assert!(!wrong.assert_contains("aria-invalid").text.contains("a-wrong-token"));

    let response = fixture.send(Request::post("/p/sign-in"), &format!("token={ADMIN_TOKEN}")).await;
    let (token, attributes) = response.header("set-cookie").split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/p; HttpOnly; SameSite=Lax; Secure");
    assert!(!token.contains(ADMIN_TOKEN));
    let token = token.strip_prefix("hooks_portal=").unwrap();
    fixture.get(token, response.header("location")).await.assert_contains("Backlog");
}

#[tokio::test]
async fn framing_is_off_except_for_named_origins() {
    let mut fixture = TestFixture::new().await;
    for page in ["/p/enter", "/p/operator", "/p/no/such/page"] {
        let response = fixture.get("", page).await;
        let policy = response.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert!(policy.ends_with("frame-ancestors 'none'"));
        assert_eq!(response.header("cache-control"), "no-store");
    }
    for origin in ["*", "app.example", "https://app.example/page", "https://a; script-src *"] {
        assert!(fixture.portal.clone().allow_framing_by(origin).is_err(), "{origin}");
    }
    fixture.portal = fixture.portal.allow_framing_by("https://app.example").unwrap();
    let response = fixture.send(Request::post("/p/sign-in"), &format!("token={ADMIN_TOKEN}")).await;
    assert!(response.header("content-security-policy").ends_with("ancestors https://app.example"));
    assert!(response.header("set-cookie").ends_with("SameSite=None; Secure; Partitioned"));
}

#[tokio::test]
async fn the_portal_mounts_under_any_plain_path() {
    let mut fixture = TestFixture::new().await;
    for (path, base) in [("/", ""), ("/a/b/", "/a/b"), ("/portal", "/portal")] {
        fixture.portal = Portal::new(fixture.server.clone(), path).unwrap();
        let home = fixture.get("", &format!("{base}/")).await;
        let styles = fixture
            .get("", home.header("location"))
            .await
            .extract_between("stylesheet\" href=\"", "\"");
        assert!(fixture.get("", &styles).await.header("content-type").starts_with("text/css"));
    }
    assert_eq!(fixture.portal.link("x"), fixture.server.tokens().format_portal_link("x"));
    for path in ["", "portal", "/a//b", "/{id}", "/../a", "/a b"] {
        assert!(Portal::new(fixture.server.clone(), path).is_err(), "{path}");
    }
}
