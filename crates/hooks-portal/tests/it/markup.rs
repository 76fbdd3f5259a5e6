//! The escaping of text from users and receivers.

use axum::http::StatusCode;
use hooks_dispatch::testing::Answer;
use hooks_dispatch::{Event, FailureKind, Outcome, Response};
use serde_json::json;

use crate::fixture::{OPERATOR_PAGES, TOKEN_LIFETIME, TestFixture};

/// Returns text that, unescaped, would end an attribute or text area and open an element.
fn make_markup(field: &str) -> String {
    format!("\"'></textarea><mark>{field}")
}

#[tokio::test]
async fn markup_in_every_untrusted_field_is_shown_and_inert() {
    let fixture = TestFixture::new().await;
    let mut acme = fixture.create_customer(&make_markup("tenant-uid")).await;
    let renamed = acme.tenant.update_tenant(|config| {
        config.label = make_markup("tenant-label");
        Ok(())
    });
    renamed.await.unwrap();
    let edited = acme.tenant.update_endpoint(acme.endpoint, |config| {
        config.url = "https://example.com/a'&lt;<mark>?b=<mark>query".parse()?;
        config.label = make_markup("label");
        config.filter.event_types = vec![make_markup("type"), make_markup("filter")];
        config.filter.topics = vec![make_markup("topic")];
        Ok(config.headers.set("x-team", &make_markup("header"))?)
    });
    edited.await.unwrap();
    let name = make_markup("type");
    let described = fixture.server.event_types().put(&name, |entry, _| {
        entry.description = make_markup("description");
        entry.group_name = Some(make_markup("group"));
        let schema = json!({"title": make_markup("schema"), "examples": [make_markup("example")]});
        entry.schemas.insert("1".into(), schema);
        Ok(())
    });
    described.await.unwrap();

    let response = Response {
        status: StatusCode::FOUND,
        retry_after: Some(make_markup("retry-after")),
        location: Some(make_markup("location")),
        body: make_markup("response").into(),
    };
    let failure = Outcome::failed(FailureKind::Protocol, make_markup("failure"));
    fixture.kit.transport.script([Outcome::Answered(response), failure].map(Answer::from));
    let event = Event::new(make_markup("type"), make_markup("payload")).uid(make_markup("uid"));
    let event = event.topic(make_markup("topic")).content_type(make_markup("content-type"));
    acme.event = acme.tenant.publish(event).await.unwrap().id;
    fixture.kit.run_until_idle().await;
    fixture.post(&acme.token, &acme.format_path("events/EVENT/resend/ENDPOINT"), "").await;
    fixture.kit.run_until_idle().await;

    let token = fixture.server.tokens().issue_operator(TOKEN_LIFETIME).await.unwrap();
    let typed = |fields: &[&str]| {
        let pairs = fields.iter().map(|name| (name, make_markup(&format!("typed-{name}"))));
        serde_urlencoded::to_string(Vec::from_iter(pairs)).unwrap()
    };
    let mut pages = acme.list_pages();
    pages.retain(|page| !page.ends_with("/payload"));
    pages.extend(OPERATOR_PAGES.map(String::from));
    pages.push(
        acme.format_path(&format!("events?{}", typed(&["id", "event_type", "since", "until"]))),
    );
    pages.push(format!("/p/operator/tenants?{}", typed(&["find"])));
    let mut html = String::new();
    for page in pages {
        html += &fixture.get(&token, &page).await.text;
    }
    let form = typed(&["url", "label", "patterns", "headers"]);
    html += &fixture.post(&token, &acme.format_path("endpoints/new"), &form).await.text;

    assert!(!html.contains("<mark") && !html.contains("\"'") && !html.contains("a'&lt;"));
    let fields = "tenant-uid tenant-label label type filter topic header description group schema \
        example retry-after location response failure payload uid content-type typed-id \
        typed-event_type typed-since typed-until typed-find typed-url typed-label typed-patterns \
        typed-headers";
    for field in fields.split(' ') {
        assert!(html.contains(&format!("&#60;mark&#62;{field}")), "{field} is not shown");
    }
    let download = fixture.get(&token, &acme.format_path("events/EVENT/payload")).await;
    assert_eq!(download.text, make_markup("payload"));
    assert_eq!(download.header("content-type"), "application/octet-stream");
    assert!(download.header("content-disposition").starts_with("attachment"));
}
