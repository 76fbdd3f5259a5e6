//! The content and the actions of the pages.

use std::time::Duration;

use hooks_dispatch::Event;
use hooks_dispatch::testing::Answer;
use hooks_server::service::OPERATIONS_TENANT;

use crate::fixture::{TOKEN_LIFETIME, TestFixture};

#[tokio::test]
async fn a_rejected_form_keeps_its_input_and_marks_the_field() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    for (fields, field, kept) in [
        ("url=example.com", "url", "value=\"example.com\""),
        ("url=https://example.com&patterns=or*der", "patterns", "value=\"or*der\""),
        ("url=https://example.com&headers=Host:+a", "headers", ">Host: a</textarea>"),
        ("url=https://example.com&headers=no-colon", "headers", ">no-colon</textarea>"),
    ] {
        for form in ["endpoints/new", "endpoints/ENDPOINT/edit"] {
            let response = fixture.post(&acme.token, &acme.format_path(form), fields).await;
            assert_eq!(
                response
                    .assert_contains(&format!("id=\"{field}-error\""))
                    .assert_contains(kept)
                    .status,
                422
            );
        }
    }
    assert_eq!(acme.tenant.count_endpoints().await.unwrap(), 1);
}

#[tokio::test]
async fn editing_changes_its_fields_and_no_others() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let before = acme.tenant.disable_endpoint(acme.endpoint).await.unwrap().config;
    let fields =
        "url=https://example.com/b&checked_types=a&patterns=b.*,c,+d&headers=%0D%0AX-A:+1:2%0D%0A";
    fixture.post(&acme.token, &acme.format_path("endpoints/ENDPOINT/edit"), fields).await;

    let mut expected = before.event_types(["a", "b.*", "c", "d"]).header("x-a", "1:2").unwrap();
    expected.headers.remove("x-key");
    expected.url = "https://example.com/b".parse().unwrap();
    assert_eq!(acme.tenant.endpoint(acme.endpoint).await.unwrap().config, expected);
}

#[tokio::test]
async fn all_event_types_must_be_chosen_explicitly() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let edit_path = acme.format_path("endpoints/ENDPOINT/edit");
    let get_event_types =
        async || acme.tenant.endpoint(acme.endpoint).await.unwrap().config.filter.event_types;
    fixture.get(&acme.token, &edit_path).await.assert_contains(r#"name="all_event_types" checked"#);
    fixture.post(&acme.token, &edit_path, "url=https://example.com&checked_types=a").await;

    for selection in ["patterns=", "patterns=,+", "all_event_types=on&checked_types=b"] {
        for path in [&edit_path, &acme.format_path("endpoints/new")] {
            let fields = format!("url=https://example.com&{selection}");
            let response = fixture.post(&acme.token, path, &fields).await;
            assert_eq!(response.assert_contains(r#"id="patterns-error""#).status, 422);
        }
    }
    assert_eq!(get_event_types().await, ["a"]);
    fixture.post(&acme.token, &edit_path, "url=https://example.com&all_event_types=on").await;
    assert!(get_event_types().await.is_empty());
}

#[tokio::test]
async fn the_operator_cannot_subscribe_to_an_operational_event_that_is_never_sent() {
    let fixture = TestFixture::new().await;
    let tenant = fixture.kit.dispatcher.tenant(OPERATIONS_TENANT).ensure_tenant().await.unwrap();
    let token = fixture.server.tokens().issue_operator(TOKEN_LIFETIME).await.unwrap();
    let fields = "url=https://example.com&patterns=endpoint.created";
    let response = fixture.post(&token, &format!("/p/t/{tenant}/endpoints/new"), fields).await;
    assert_eq!(
        response.assert_contains("message.attempt.exhausted, endpoint.disabled").status,
        422
    );
}

#[tokio::test]
async fn an_outage_is_summarized_and_the_operator_can_reset_it() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    fixture.kit.transport.answer_with(|_| Answer::status(500));
    acme.tenant.publish_all(vec![Event::new("order.paid", "{}"); 30]).await;
    fixture.kit.run_for(Duration::from_mins(2)).await;
    let failures = fixture.kit.transport.sent().len();

    let page = fixture.get(&acme.token, &acme.format_path("endpoints/ENDPOINT")).await;
    page.assert_contains(&format!("{failures} failures in a row; next try at <time"))
        .assert_contains("; 30 waiting.");
    page.assert_contains(&format!("<b>{failures}</b> failed attempts"));

    let held = acme.tenant.publish(Event::new("order.paid", "{}")).await.unwrap().id;
    let page = fixture.get(&acme.token, &acme.format_path(&format!("events/{held}"))).await;
    assert!(
        !page.assert_contains("It waits because the endpoint failed").text.contains("/resend/")
    );

    let operator = fixture.server.tokens().issue_operator(TOKEN_LIFETIME).await.unwrap();
    let reset = acme.format_path("endpoints/ENDPOINT/reset");
    fixture
        .get(&operator, "/p/operator")
        .await
        .assert_contains("<dd>31</dd>")
        .assert_contains(&reset);
    fixture.post(&operator, &reset, "").await;
    assert!(!acme.tenant.endpoint(acme.endpoint).await.unwrap().health.is_open());
}

#[tokio::test]
async fn events_are_found_by_id_type_status_and_time_across_pages() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    fixture.kit.clock.advance(Duration::from_mins(5));
    let time = &fixture.kit.dispatcher.now().to_string()[..16];
    acme.tenant.publish_all(vec![Event::new("user.created", "{}"); 300]).await;
    let named = acme.tenant.publish(Event::new("user.left", "{}").uid("u-1")).await.unwrap().id;
    fixture.kit.run_until_idle().await;

    for (query, expected) in [
        ("", 302),
        ("status=failed", 1),
        ("status=delivered&event_type=user.left", 1),
        ("event_type=order.*", 1),
        ("status=waiting", 0),
        (&format!("until={time}"), 1),
        (&format!("since={time}&status=delivered"), 301),
    ] {
        let mut next = Some(query.to_owned());
        let mut found = 0;
        while let Some(query) = next {
            let page =
                fixture.get(&acme.token, &acme.format_path(&format!("events?{query}"))).await;
            found += page.text.matches("/events/evt_").count();
            next = (page.text.contains("more\" href"))
                .then(|| page.extract_between("more\" href=\"?", "\"").replace("&#38;", "&"));
        }
        assert_eq!(found, expected, "{query}");
    }
    for id in ["u-1".to_owned(), named.to_string()] {
        let found = fixture.get(&acme.token, &acme.format_path(&format!("events?id=+{id}"))).await;
        assert_eq!(found.header("location"), acme.format_path(&format!("events/{named}")));
    }
}

#[tokio::test]
async fn a_payload_is_indented_with_its_order_and_digits_kept() {
    let fixture = TestFixture::new().await;
    let mut acme = fixture.create_customer("acme").await;
    let payload = r#"{"z":[1.10,{ }],"a":"\",{\\","n":123456789012345678901234567890}"#;
    acme.event = acme.tenant.publish(Event::new("a", payload)).await.unwrap().id;
    let page = fixture.get(&acme.token, &acme.format_path("events/EVENT")).await;
    let expected = r#"{
  "z": [
    1.10,
    {}
  ],
  "a": "\",{\\",
  "n": 123456789012345678901234567890
}"#;
    page.assert_contains(&expected.replace('"', "&#34;"));
}

#[tokio::test]
async fn a_flagged_event_type_is_hidden_from_those_without_the_flag() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let flagged = fixture.server.event_types().put("beta.thing", |entry, _| {
        entry.feature_flags.insert("beta".into());
        Ok(())
    });
    flagged.await.unwrap();
    for page in acme.list_pages() {
        assert!(!fixture.get(&acme.token, &page).await.text.contains("beta.thing"), "{page}");
    }
    let test = acme.format_path("endpoints/ENDPOINT/test");
    assert_eq!(fixture.post(&acme.token, &test, "event_type=beta.thing").await.status, 404);
}
