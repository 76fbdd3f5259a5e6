use std::time::Duration;

use hooks_dispatch::Event;
use hooks_dispatch::testing::Answer;
use serde_json::{Value, json};

use crate::fixture::{Client, ENDPOINT_PATH, TestFixture, get_column, get_string};

async fn get_linked_page(client: &Client, path: &str, page: &Value, link: &str) -> Value {
    client.get(&format!("{path}&iterator={}", get_string(&page[link]))).await
}

#[tokio::test]
async fn pages_go_both_ways_and_back_from_the_first_finds_what_is_new() {
    let fixture = TestFixture::new().await;
    for name in ["a", "b", "c", "d"] {
        fixture.publish(name).await;
    }
    let path = "/app/acme/msg?limit=2";
    let summarize_page = |page: &Value| json!([get_column(page, "eventType"), page["done"]]);
    let first = fixture.admin.get(path).await;
    assert_eq!(summarize_page(&first), json!([["d", "c"], false]));
    let second = get_linked_page(&fixture.admin, path, &first, "iterator").await;
    assert_eq!(summarize_page(&second), json!([["b", "a"], true]));
    let back = get_linked_page(&fixture.admin, path, &second, "prevIterator").await;
    assert_eq!(summarize_page(&back), json!([["d", "c"], true]));

    let nothing = get_linked_page(&fixture.admin, path, &back, "prevIterator").await;
    assert_eq!(summarize_page(&nothing), json!([[], true]));
    fixture.publish("e").await;
    assert_eq!(
        summarize_page(&get_linked_page(&fixture.admin, path, &nothing, "prevIterator").await),
        json!([["e"], true])
    );
    assert_eq!(fixture.admin.get_error_location("GET /app?iterator=x", "").await, "query.iterator");
    assert_eq!(fixture.admin.get_error_location("GET /app?limit=251", "").await, "query.limit");
}

#[tokio::test]
async fn a_rare_match_is_found_by_following_short_pages() {
    let fixture = TestFixture::new().await;
    fixture.admin.send_ok(&format!("DELETE {ENDPOINT_PATH}"), "").await;
    fixture.publish("rare").await;
    let common = (0..2500).map(|_| Event::new("common", "{}"));
    fixture.kit.dispatcher.tenant("acme").publish_all(common).await;

    let path = "/app/acme/msg?event_types=rare,rarer";
    let first = fixture.admin.get(path).await;
    assert_eq!((&first["data"], &first["done"]), (&json!([]), &json!(false)));
    let second = get_linked_page(&fixture.admin, path, &first, "iterator").await;
    assert_eq!(
        (get_column(&second, "eventType"), &second["done"]),
        (json!(["rare"]), &json!(true))
    );
}

#[tokio::test]
async fn a_page_of_large_payloads_is_truncated() {
    let fixture = TestFixture::new().await;
    fixture.admin.send_ok(&format!("DELETE {ENDPOINT_PATH}"), "").await;
    let large = (0..5).map(|_| Event::new("a", vec![b'x'; 1 << 20]));
    fixture.kit.dispatcher.tenant("acme").publish_all(large).await;
    for (with_content, length) in [(true, 4), (false, 5)] {
        let page = fixture.admin.get(&format!("/app/acme/msg?with_content={with_content}")).await;
        assert_eq!(page["data"].as_array().unwrap().len(), length);
        assert_eq!(page["done"], !with_content);
    }
}

#[tokio::test]
async fn before_and_after_exclude_the_time_itself() {
    let fixture = TestFixture::new().await;
    for name in ["a", "b", "c"] {
        fixture.publish(name).await;
        fixture.kit.clock.advance(Duration::from_millis(1));
    }
    let time = get_string(&fixture.admin.get("/app/acme/msg").await["data"][1]["timestamp"]);
    for (bound, name) in [("before", "a"), ("after", "c")] {
        let page = fixture.admin.get(&format!("/app/acme/msg?{bound}={time}")).await;
        assert_eq!(get_column(&page, "eventType"), json!([name]));
    }
}

#[tokio::test]
async fn attempts_and_deliveries_filter_by_status() {
    let fixture = TestFixture::new().await;
    let timeout = Answer::failure(hooks_dispatch::FailureKind::Timeout);
    for (name, answer) in [("a", Answer::status(204)), ("b", Answer::status(404)), ("c", timeout)] {
        fixture.kit.transport.script([answer]);
        fixture.publish(name).await;
        fixture.kit.run_for(Duration::from_millis(10)).await;
    }
    for (query, codes) in [
        ("status=0", json!([204])),
        ("status=2", json!([0, 404])),
        ("status=1", json!([])),
        ("status_code_class=400", json!([404])),
        ("status_code_class=0", json!([0])),
        ("event_types=a,c", json!([0, 204])),
    ] {
        let page = fixture.admin.get(&format!("/app/acme/attempt/endpoint/main?{query}")).await;
        assert_eq!(get_column(&page, "responseStatusCode"), codes, "{query}");
    }
    for (status, names) in [(0, json!(["a"])), (1, json!([])), (3, json!(["c", "b"]))] {
        let page = fixture.admin.get(&format!("{ENDPOINT_PATH}/msg?status={status}")).await;
        assert_eq!(get_column(&page, "eventType"), names);
    }
}

#[tokio::test]
async fn an_event_type_may_start_as_a_backward_iterator_does() {
    let fixture = TestFixture::new().await;
    for name in ["-a", "-b"] {
        fixture.admin.send_ok(&format!("PUT /event-type/{name}"), json!({"description": ""})).await;
    }
    let first = fixture.admin.get("/event-type?limit=1").await;
    let second = get_linked_page(&fixture.admin, "/event-type?limit=1", &first, "iterator").await;
    assert_eq!(get_column(&second, "name"), json!(["-b"]));
}
