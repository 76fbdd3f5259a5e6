//! A rotated refresh token is never lost, and is kept no longer than its endpoint needs it.

use hooks_dispatch::{ClientAuthentication, OAuthConfig, Seek};
use hooks_store::testing::Fault;
use serde_json::json;

use super::oauth::{configure_client, create_json_answer, deliver_events, take_tokens};
use super::*;

test_every_store!(
    a_rotated_token_survives_restarts_takeovers_and_rewritten_settings,
    a_token_that_arrives_after_its_worker_crashed_is_saved,
    a_rotated_token_is_saved_when_the_store_recovers,
    a_stored_token_is_removed_with_its_settings_or_its_endpoint,
);

fn configure_refreshing_client() -> OAuthConfig {
    configure_client(ClientAuthentication::Public).refresh_token("refresh-0")
}

/// Accepts each refresh token once, after a second, and issues access tokens for 10 minutes.
async fn register_with_rotating_server(kit: &TestKit) -> EndpointId {
    let mut count = 0;
    kit.transport.answer_with(move |sent| {
        if get_host(sent) != "login" {
            return Answer::status(200);
        }
        if sent.body
            != format!("grant_type=refresh_token&refresh_token=refresh-{count}&client_id=shop")
        {
            return create_json_answer(400, &json!({"error": "invalid_grant"}));
        }
        count += 1;
        let [access, refresh] = ["token", "refresh"].map(|kind| format!("{kind}-{count}"));
        let body = json!({"access_token": access, "refresh_token": refresh, "expires_in": 600});
        create_json_answer(200, &body).after(SECOND)
    });
    let config = configure_endpoint("a").oauth(configure_refreshing_client());
    register_endpoint(&kit.dispatcher, config).await
}

/// Replaces the node of `kit` with one that has an empty cache, and returns the old worker.
async fn replace_node(kit: &mut TestKit, backend: &Backend) -> Worker {
    kit.dispatcher = build_node(kit, backend.create_builder()).await;
    replace_worker(kit)
}

async fn set_client(kit: &TestKit, id: EndpointId, oauth: Option<OAuthConfig>) {
    let update = kit.dispatcher.update_endpoint(id, |config| {
        config.oauth = oauth.clone().map(Box::new);
        Ok(())
    });
    update.await.unwrap();
}

async fn count_stored_tokens(kit: &TestKit) -> usize {
    let documents = kit.dispatcher.documents("oauth refresh token").await.unwrap();
    documents.list(Seek::oldest(10)).await.unwrap().len()
}

async fn a_rotated_token_survives_restarts_takeovers_and_rewritten_settings(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let id = register_with_rotating_server(&kit).await;
    let first_node = kit.dispatcher.clone();
    deliver_events(&kit, 1).await;
    replace_node(&mut kit, &backend).await.shutdown(SECOND).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["login", "token-1", "login", "token-2"]);

    // The first node takes over from a crashed one, and must not use the token that it knew.
    set_client(&kit, id, Some(configure_refreshing_client())).await;
    kit.dispatcher = first_node;
    replace_worker(&mut kit).abort().await;
    kit.run_for(10 * MINUTE).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["login", "token-3"]);
}

async fn a_token_that_arrives_after_its_worker_crashed_is_saved(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    register_with_rotating_server(&kit).await;
    publish_event(&kit.dispatcher, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    replace_node(&mut kit, &backend).await.abort().await;
    kit.clock.advance(SECOND);
    let saved = async {
        while count_stored_tokens(&kit).await == 0 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(MINUTE, saved).await.unwrap();
    // The lease expires, and then the second token request takes its time.
    kit.run_for(MINUTE).await;
    kit.run_for(2 * SECOND).await;
    assert_eq!(take_tokens(&kit), ["login", "login", "token-2"]);
}

async fn a_rotated_token_is_saved_when_the_store_recovers(backend: Backend) {
    let is_failing = SharedFlag::default();
    let flag = is_failing.clone();
    let builder = backend.create_faulty_builder(move |method| {
        (flag.is_set() && method == "put_document").then_some(Fault::Reject)
    });
    let mut kit = TestKit::with(builder).await.unwrap();
    register_with_rotating_server(&kit).await;
    is_failing.set(true);
    let id = deliver_events(&kit, 1).await[0];
    kit.run_for(3 * SECOND).await;
    assert_eq!(take_tokens(&kit), ["login"]);
    assert_eq!(kit.dispatcher.attempts(id).await.unwrap(), []);

    is_failing.set(false);
    let delivered = async {
        while kit.transport.sent().is_empty() {
            kit.run_for(SECOND).await;
        }
    };
    tokio::time::timeout(MINUTE, delivered).await.unwrap();
    replace_node(&mut kit, &backend).await.shutdown(SECOND).await;
    deliver_events(&kit, 1).await;
    assert_eq!(take_tokens(&kit), ["token-1", "login", "token-2"]);
}

async fn a_stored_token_is_removed_with_its_settings_or_its_endpoint(backend: Backend) {
    let kit = create_kit(&backend).await;
    let id = register_with_rotating_server(&kit).await;
    deliver_events(&kit, 1).await;
    assert_eq!(count_stored_tokens(&kit).await, 1);

    // Whoever knows only the spent token cannot direct its successor to another URL.
    let mut moved = configure_refreshing_client();
    moved.token_url = "https://login.example/other".parse().unwrap();
    set_client(&kit, id, Some(moved)).await;
    assert_eq!(count_stored_tokens(&kit).await, 0);
    kit.transport.take_sent();
    deliver_events(&kit, 1).await;
    assert!(take_bodies(&kit)[0].contains("refresh-0"));
    kit.dispatcher.remove_endpoint(id).await.unwrap();

    let id = register_with_rotating_server(&kit).await;
    deliver_events(&kit, 1).await;
    assert_eq!(count_stored_tokens(&kit).await, 1);
    kit.dispatcher.remove_endpoint(id).await.unwrap();
    assert_eq!(count_stored_tokens(&kit).await, 0);

    // The endpoint is removed during its token request.
    let id = register_with_rotating_server(&kit).await;
    publish_event(&kit.dispatcher, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    kit.dispatcher.remove_endpoint(id).await.unwrap();
    kit.run_for(2 * SECOND).await;
    assert_eq!(count_stored_tokens(&kit).await, 0);
}
