//! Access tokens are requested, cached, renewed and kept secret.

use std::fs;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use hooks_dispatch::{
    ClientAuthentication, FailureKind, JwtAssertion, MemoryStore, OAuthConfig, Outcome, Reason,
};
use hooks_test_support::openssl::TestCertificate;
use serde_json::{Value, json};

use super::*;

test_every_store!(
    requests_share_one_token_until_it_is_due_for_renewal,
    a_failed_token_request_is_redacted_and_retried_even_at_most_once,
);

const TOKEN_URL: &str = "https://login.example/token";
const CLIENT_SECRET: &str = "s3cret value+~";

pub(super) fn configure_client(authentication: ClientAuthentication) -> OAuthConfig {
    OAuthConfig::new(TOKEN_URL, "shop", authentication).unwrap()
}

pub(super) fn configure_basic_client() -> OAuthConfig {
    configure_client(ClientAuthentication::Basic(CLIENT_SECRET.into()))
}

pub(super) fn create_json_answer(status: u16, body: &Value) -> Answer {
    Answer::status(status).body(body.to_string())
}

/// Issues `token-1`, `token-2` and so on, each for an hour and after a second. `receive` responds to
/// the other requests.
fn serve_tokens(kit: &TestKit, receive: fn(&Sent) -> Answer) {
    let mut count = 0;
    kit.transport.answer_with(move |sent| {
        if get_host(sent) != "login" {
            return receive(sent);
        }
        count += 1;
        let body = json!({"access_token": format!("token-{count}"), "expires_in": 3600});
        create_json_answer(200, &body).after(SECOND)
    });
}

/// Removes the recorded requests. Returns `login` for a token request, and otherwise the token.
pub(super) fn take_tokens(kit: &TestKit) -> Vec<String> {
    let describe = |sent: &Sent| match get_host(sent) {
        "login" => "login".to_owned(),
        _ => sent.header("authorization").unwrap().strip_prefix("Bearer ").unwrap().to_owned(),
    };
    kit.transport.take_sent().iter().map(describe).collect()
}

pub(super) async fn deliver_events(kit: &TestKit, count: usize) -> Vec<DeliveryId> {
    let ids = publish_events(&kit.dispatcher, (0..count).map(create_numbered_event)).await;
    kit.run_for(2 * SECOND).await;
    ids
}

async fn create_kit_with_client(oauth: OAuthConfig) -> (TestKit, EndpointId) {
    let kit = TestKit::new().await.unwrap();
    let id = register_endpoint(&kit.dispatcher, configure_endpoint("a").oauth(oauth)).await;
    serve_tokens(&kit, |_| Answer::status(200));
    (kit, id)
}

async fn get_first_outcome(kit: &TestKit, id: DeliveryId) -> Outcome {
    let attempts = kit.dispatcher.attempts(id).await.unwrap();
    attempts.into_iter().min_by_key(|attempt| attempt.at).unwrap().outcome
}

async fn requests_share_one_token_until_it_is_due_for_renewal(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").oauth(configure_basic_client()))
        .await;
    serve_tokens(&kit, |_| Answer::status(200));
    deliver_events(&kit, 3).await;
    assert_eq!(take_tokens(&kit), ["login", "token-1", "token-1", "token-1"]);

    // The lease has ended by now, and the token has not.
    kit.run_for(58 * MINUTE).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["token-1"]);

    // One request waits for the renewal, and the other still uses the old token.
    kit.run_for(MINUTE).await;
    deliver_events(&kit, 2).await;
    let mut tokens = take_tokens(&kit);
    tokens.sort();
    assert_eq!(tokens, ["login", "token-1", "token-2"]);
}

#[tokio::test]
async fn a_token_is_used_while_its_renewal_fails_but_not_after_it_expires() {
    let (kit, _) = create_kit_with_client(configure_basic_client()).await;
    deliver_events(&kit, 1).await;
    kit.run_for(59 * MINUTE).await;
    kit.transport.take_sent();
    kit.transport
        .answer_with(|sent| Answer::status(if get_host(sent) == "login" { 503 } else { 200 }));
    deliver_events(&kit, 1).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["login", "token-1", "token-1"]);

    kit.run_for(MINUTE).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["login"]);
}

#[tokio::test]
async fn a_step_of_the_wall_clock_does_not_extend_a_token() {
    let (kit, _) = create_kit_with_client(configure_basic_client()).await;
    deliver_events(&kit, 1).await;
    kit.clock.step_to(kit.dispatcher.now() - 30 * MINUTE);
    kit.run_for(HOUR).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["login", "token-1", "login", "token-2"]);
}

fn reject_first_token(sent: &Sent) -> Answer {
    Answer::status(if sent.header("authorization") == Some("Bearer token-1") { 401 } else { 200 })
}

#[tokio::test]
async fn a_401_renews_the_token_once_within_the_attempt() {
    let (kit, _) = create_kit_with_client(configure_basic_client()).await;
    serve_tokens(&kit, reject_first_token);
    for id in deliver_events(&kit, 1).await {
        assert!(get_first_outcome(&kit, id).await.is_success());
    }
    assert_eq!(take_tokens(&kit), ["login", "token-1", "login", "token-2"]);
}

#[tokio::test]
async fn a_receiver_that_rejects_every_token_causes_few_token_requests() {
    let (kit, _) = create_kit_with_client(configure_basic_client()).await;
    serve_tokens(&kit, |sent| {
        Answer::status(401).body(format!("bad: {}", &sent.header("authorization").unwrap()[7..]))
    });
    let id = deliver_events(&kit, 1).await[0];
    deliver_events(&kit, 2).await;
    assert_eq!(take_tokens(&kit), ["login", "token-1", "login", "token-2", "token-2", "token-2"]);
    let Outcome::Answered(response) = get_first_outcome(&kit, id).await else { panic!() };
    assert_eq!((response.status.as_u16(), &response.body[..]), (401, &b"bad: [redacted]"[..]));

    kit.run_for(MINUTE).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["token-2", "login", "token-3"]);
}

#[tokio::test]
async fn an_at_most_once_request_is_not_sent_again_after_a_401() {
    let kit = TestKit::new().await.unwrap();
    let config = configure_endpoint("a").oauth(configure_basic_client()).at_most_once();
    register_endpoint(&kit.dispatcher, config).await;
    serve_tokens(&kit, reject_first_token);
    let id = deliver_events(&kit, 1).await[0];
    let state = get_state(&kit, id).await;
    assert!(matches!(state, DeliveryState::Dropped { reason: Reason::Rejected, .. }), "{state}");
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["login", "token-1", "login", "token-2"]);
}

async fn a_failed_token_request_is_redacted_and_retried_even_at_most_once(backend: Backend) {
    let kit = create_kit(&backend).await;
    let config = configure_endpoint("a").oauth(configure_basic_client()).at_most_once();
    let endpoint = kit.dispatcher.register(config).await.unwrap();
    assert!(!format!("{endpoint:?}").contains("s3cret"));
    serve_tokens(&kit, |_| Answer::status(200));
    let error = json!({"error": "invalid_client", "error_description": "not\ns3cret%20value%2B~"});
    kit.transport.script([create_json_answer(401, &error)]);
    let id = deliver_events(&kit, 1).await[0];
    let expected = "no OAuth access token: the token URL responded with 401 Unauthorized: \
                    invalid_client: not [redacted]";
    let outcome = get_first_outcome(&kit, id).await;
    assert_eq!(outcome, Outcome::failed(FailureKind::Authentication, expected));

    kit.run_for(10 * MINUTE).await;
    assert_eq!(take_tokens(&kit), ["login", "login", "token-1"]);
    assert!(matches!(get_state(&kit, id).await, DeliveryState::Delivered { .. }));
}

#[tokio::test]
async fn each_unusable_token_response_has_a_reason_without_the_token() {
    let create_success = |body: Value| create_json_answer(200, &body);
    for (answer, expected) in [
        (Answer::status(200).body("access_token=hunter22"), "has an `access_token`"),
        (create_success(json!({"access_token": ["hunter22"]})), "has an `access_token`"),
        (create_success(json!({"access_token": "hunter22\n1"})), "printable ASCII"),
        (create_success(json!({"access_token": "hunter22".repeat(3000)})), "16 KiB"),
        (create_success(json!({"access_token": "hunter22", "token_type": "DPoP"})), "token_type"),
        (create_success(json!({"error": "é".repeat(9000)})), "ééé"),
        (Answer::status(302), "302 Found"),
        (Answer::failure(FailureKind::Blocked), "the request to the token URL failed"),
        (Answer::hang(), "the request to the token URL failed"),
    ] {
        let (kit, _) = create_kit_with_client(configure_basic_client()).await;
        kit.transport.script([answer]);
        let id = deliver_events(&kit, 1).await[0];
        kit.run_for(10 * SECOND).await;
        let Outcome::Failed(failure) = get_first_outcome(&kit, id).await else {
            panic!("{expected}")
        };
        assert_eq!(failure.kind, FailureKind::Authentication);
        let detail = failure.detail;
        assert!(detail.contains(expected) && !detail.contains("hunter22"), "{detail}");
        assert!(detail.len() < 600, "{detail}");
    }
}

#[tokio::test]
async fn any_form_of_expires_in_gives_a_bounded_lifetime() {
    for (expires_in, lifetime) in [
        (json!("1200"), 20 * MINUTE),
        (json!(1200.5), 20 * MINUTE),
        (json!(1e300), DAY),
        (json!("NaN"), 5 * MINUTE),
        (json!(-1), 5 * MINUTE),
        (Value::Null, 5 * MINUTE),
    ] {
        let (kit, _) = create_kit_with_client(configure_basic_client()).await;
        let body = json!({"access_token": "first", "expires_in": expires_in});
        kit.transport.script([Answer::status(200).body(format!("\u{feff}{body}\r\n"))]);
        for delay in [Duration::ZERO, lifetime - 2 * MINUTE, 2 * MINUTE] {
            kit.run_for(delay).await;
            deliver_events(&kit, 1).await;
        }
        assert_eq!(take_tokens(&kit), ["login", "first", "first", "login", "token-1"], "{body}");
    }
}

async fn capture_token_request(oauth: OAuthConfig) -> Sent {
    let (kit, _) = create_kit_with_client(oauth).await;
    deliver_events(&kit, 1).await;
    kit.transport.take_sent().remove(0)
}

#[tokio::test]
async fn a_client_secret_is_sent_in_the_header_or_in_the_form() {
    let oauth = configure_basic_client().scopes(["a", "b:c"]).parameter("audience", "x&y");
    let sent = capture_token_request(oauth.header("x-realm", "eu").unwrap()).await;
    assert_eq!(sent.uri, TOKEN_URL);
    assert_eq!(sent.body, "grant_type=client_credentials&scope=a%20b%3Ac&audience=x%26y");
    let expected = format!("Basic {}", BASE64.encode(b"shop:s3cret%20value%2B~"));
    assert_eq!(sent.header("authorization"), Some(&*expected));
    assert_eq!(sent.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(sent.header("x-realm"), Some("eu"));

    let from_file = ClientAuthentication::Post("\u{feff}s3cret\r\n".into());
    let sent = capture_token_request(configure_client(from_file)).await;
    assert_eq!(sent.body, "grant_type=client_credentials&client_id=shop&client_secret=s3cret");
    assert_eq!(sent.header("authorization"), None);
}

#[tokio::test]
async fn openssl_verifies_the_assertion_of_each_form_of_key() {
    let key = TestCertificate::generate_with_req("-newkey rsa:2048 -subj /CN=shop");
    key.run_openssl("pkey -in key.pem -outform DER -out key.der", &[]);
    let pem = fs::read_to_string(key.key_path()).unwrap();
    let der = fs::read(key.directory().join("key.der")).unwrap();
    for private_key in [BASE64.encode(pem.as_bytes()), BASE64.encode(&der), pem] {
        let mut jwt = JwtAssertion::new(private_key);
        jwt.key_id = Some("key-1".into());
        let sent = capture_token_request(configure_client(ClientAuthentication::Jwt(jwt))).await;
        let (form, assertion) = str::from_utf8(&sent.body).unwrap().rsplit_once('=').unwrap();
        assert!(form.ends_with("client-assertion-type%3Ajwt-bearer&client_assertion"), "{form}");

        let decode = |part: &str| BASE64URL_NOPAD.decode(part.as_bytes()).unwrap();
        let (message, signature) = assertion.rsplit_once('.').unwrap();
        key.write_file("message", message);
        fs::write(key.directory().join("signature"), decode(signature)).unwrap();
        key.run_openssl("dgst -sha256 -prverify key.pem -signature signature message", &[]);

        let parts: Vec<Value> =
            message.split('.').map(|part| serde_json::from_slice(&decode(part)).unwrap()).collect();
        assert_eq!(parts[0], json!({"alg": "RS256", "typ": "JWT", "kid": "key-1"}));
        let now = sent.at.as_secs();
        let jti = parts[1]["jti"].as_str().unwrap();
        let expected = json!({
            "iss": "shop", "sub": "shop", "aud": TOKEN_URL, "jti": jti, "iat": now, "exp": now + 300,
        });
        assert_eq!(parts[1], expected);
    }
}

#[tokio::test]
async fn new_settings_get_a_new_token_and_other_changes_do_not() {
    let (kit, id) = create_kit_with_client(configure_basic_client()).await;
    let changes: [fn(EndpointConfig) -> EndpointConfig; 3] = [
        |config| config.label("first"),
        |config| config.label("second"),
        |config| config.oauth(configure_basic_client().scopes(["new"])),
    ];
    for change in changes {
        let update = kit.dispatcher.update_endpoint(id, |config| {
            *config = change(config.clone());
            Ok(())
        });
        update.await.unwrap();
        deliver_events(&kit, 1).await;
    }
    assert_eq!(take_tokens(&kit), ["login", "token-1", "token-1", "login", "token-2"]);
}

#[tokio::test]
async fn a_tenant_that_fills_the_cache_evicts_only_its_own_tokens() {
    // The cache gets 128 KiB, which holds 8 of these tokens.
    let builder = Dispatcher::builder(MemoryStore::new()).payload_limit(1024);
    let kit = TestKit::with(builder.memory_budget(4 << 20)).await.unwrap();
    respond_always(&kit, create_json_answer(200, &json!({"access_token": "t".repeat(15_000)})));
    let config = configure_endpoint("a").oauth(configure_basic_client());
    let [small, large] = ["small", "large"].map(|uid| kit.dispatcher.tenant(uid));
    register_endpoint(&small, config.clone()).await;
    for _ in 0..20 {
        register_endpoint(&large, config.clone()).await;
    }
    let mut counts = Vec::new();
    for tenant in [&small, &large, &large, &small] {
        publish_event(tenant, create_numbered_event(0)).await;
        kit.run_for(SECOND).await;
        counts.push(filter_by_tenant(&kit.transport.take_sent(), "login").count());
    }
    assert!(matches!(counts[..], [1, 20, 13..=20, 0]), "{counts:?}");
}

#[tokio::test]
async fn invalid_settings_are_rejected_by_name() {
    let kit = TestKit::new().await.unwrap();
    let with_client = |oauth| configure_endpoint("a").oauth(oauth);
    let with_authentication = |authentication| with_client(configure_client(authentication));
    let mut with_password = configure_basic_client();
    with_password.token_url = "https://me:hunter22@login.example".parse().unwrap();
    for (config, field) in [
        (with_client(with_password), "token URL"),
        (with_client(configure_basic_client().refresh_token("\n")), "refresh token"),
        (with_client(configure_basic_client().scopes([""])), "scope"),
        (with_client(configure_basic_client().scopes(["s"; 2000])), "OAuth settings"),
        (
            with_client(configure_basic_client().parameter("client_secret", "hunter22")),
            "token request parameter",
        ),
        (
            with_client(configure_basic_client()).header("Authorization", "hunter22").unwrap(),
            "OAuth settings",
        ),
        (with_authentication(ClientAuthentication::Public), "client secret"),
        (
            with_authentication(ClientAuthentication::Jwt(JwtAssertion::new("hunter22"))),
            "JWT private key",
        ),
    ] {
        let message = kit.dispatcher.register(config).await.unwrap_err().to_string();
        assert!(message.starts_with(&format!("invalid {field}:")), "{message}");
        assert!(!message.contains("hunter22"), "{message}");
    }
}

#[tokio::test]
async fn the_guard_and_https_only_apply_to_a_token_url_when_it_is_set() {
    let transport = hooks_dispatch::HttpTransport::builder().https_only(true).build().unwrap();
    // It has no worker, so nothing is dialled.
    let node = Dispatcher::builder(MemoryStore::new()).transport(transport).build().await.unwrap();
    for (url, expected) in [("https://127.0.0.1/", "127.0.0.1"), ("http://login.example/", "HTTPS")]
    {
        let mut oauth = configure_basic_client();
        oauth.token_url = url.parse().unwrap();
        let error = node.register(configure_endpoint("a").oauth(oauth)).await.unwrap_err();
        let message = error.to_string();
        assert!(
            message.starts_with("invalid token URL") && message.contains(expected),
            "{message}"
        );
    }
}
