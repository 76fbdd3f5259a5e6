use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::fixture::{TestFixture, get_column, get_string};

const CREATE: &str = "POST /app/acme/msg";

#[tokio::test]
async fn a_payload_arrives_byte_for_byte() {
    let fixture = TestFixture::new().await;
    let payload = "{\"b\":1, \"a\":1.0,\r\n\"n\":18446744073709551616,\"z\":\"\\u0000\"}";
    let body = format!("\u{feff}{{\"eventType\": \"a\", \"payload\": {payload} }}\r\n");
    let (status, message) = fixture.admin.send(CREATE, body).await;
    assert_eq!(status, 202);

    fixture.kit.run_until_idle().await;
    let sent = &fixture.kit.transport.sent()[0];
    assert_eq!(sent.body, payload);
    assert_eq!(sent.header("webhook-id"), message["id"].as_str());
}

#[tokio::test]
async fn a_message_waits_only_for_its_ordering_key() {
    let fixture = TestFixture::new().await;
    let admin = &fixture.admin;
    admin.send_ok("PATCH /app/acme/endpoint/main", json!({"ordered": true})).await;
    fixture.kit.transport.script([hooks_dispatch::testing::Answer::status(500)]);
    let mut ids = Vec::new();
    for (number, key) in ["a", "a", "b"].into_iter().enumerate() {
        let body = json!({"eventType": "a", "payload": number, "orderingKey": key});
        let message = admin.send_ok(CREATE, body).await;
        assert_eq!(message["orderingKey"], key);
        ids.push(get_string(&message["id"]));
        fixture.kit.run_until_idle().await;
    }
    assert!(fixture.kit.transport.sent().iter().map(|sent| &sent.body).eq(["0", "2"]));

    assert_eq!(admin.get(&format!("/app/acme/msg/{}", ids[1])).await["orderingKey"], "a");
    let why = &admin.get(&format!("/app/acme/msg/{}/why", ids[1])).await["data"][0];
    assert_eq!(why["code"], "blocked");
    assert!(get_string(&why["explanation"]).contains(&ids[0]), "{why}");
    let empty_key = json!({"eventType": "a", "payload": {}, "orderingKey": ""});
    assert_eq!(admin.get_error_location(CREATE, empty_key).await, "body.orderingKey");
}

#[tokio::test]
async fn creating_a_message_is_one_store_call() {
    let fixture = TestFixture::new().await;
    let event_type =
        json!({"name": "a", "description": "", "schemas": {"1": {}}, "validate": true});
    fixture.admin.send_ok("POST /event-type", event_type).await;
    fixture.publish("a").await;
    let TestFixture { kit, .. } = &fixture;
    kit.run_until_idle().await;

    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    fixture.set_fault_rule(move |call| {
        seen.lock().push(call);
        None
    });
    fixture.admin.with_key("k").send_ok(CREATE, json!({"eventType": "a", "payload": {}})).await;
    // These are the worker's.
    calls
        .lock()
        .retain(|call| !["settle", "update_leases", "read_queues", "notify"].contains(call));
    assert_eq!(*calls.lock(), ["append"]);
}

#[tokio::test]
async fn an_unsupported_or_invalid_field_is_rejected_with_its_location() {
    let fixture = TestFixture::new().await;
    for (field, value, expected_location) in [
        ("tags", json!(["a"]), "body.tags"),
        ("payloadRetentionPeriod", json!(5), "body.payloadRetentionPeriod"),
        ("chanels", json!(["a"]), "body.chanels"),
        ("channels", json!(["a", 1]), "body.channels.1"),
        ("channels", json!([""]), "body.channels"),
        ("deliverAt", json!("tomorrow"), "body.deliverAt"),
        ("transformationsParams", json!({"x": "x".repeat(20_000)}), "body.transformationsParams"),
        ("transformationsParams", json!({"rawPayload": "x"}), "body.payload"),
        ("transformationsParams", json!({"headers": {"webhook-id": "x"}}), "body.headers"),
    ] {
        let body = json!({"eventType": "a", "payload": {"n": 1}, field: value});
        assert_eq!(fixture.admin.get_error_location(CREATE, body).await, expected_location);
    }
    for body in ["", "[]", "{", r#"["a", {}]"#, r#"{"eventType": "a", "payload": {}} x"#] {
        assert_eq!(fixture.admin.get_status(CREATE, body).await, 422, "{body}");
    }
    assert_eq!(fixture.admin.get_error_location("GET /app/acme/msg?tag=a", "").await, "query.tag");
    assert_eq!(
        fixture.admin.get_error_location("GET /app/acme/msg?status=0", "").await,
        "query.status"
    );
    assert_eq!(fixture.admin.get("/app/acme/msg").await["data"], json!([]));

    let unused =
        json!({"eventType": "a", "payload": {}, "tags": [], "payloadRetentionHours": null});
    fixture.admin.send_ok(CREATE, unused).await;
}

#[tokio::test]
async fn a_payload_or_body_over_its_limit_is_a_413() {
    let fixture = TestFixture::new().await;
    for mebibytes in [5, 9] {
        let body = format!(r#"{{"eventType": "a", "payload": "{}"}}"#, "x".repeat(mebibytes << 20));
        let (status, error) = fixture.admin.send(CREATE, body).await;
        assert_eq!((status, &error["code"]), (413, &json!("payload_too_large")));
    }
}

#[tokio::test]
async fn a_message_is_not_sent_before_its_delivery_time() {
    let fixture = TestFixture::new().await;
    let time = (fixture.kit.dispatcher.now() + Duration::from_hours(30)).to_string();
    fixture
        .admin
        .send_ok(CREATE, json!({"eventType": "a", "payload": {}, "deliverAt": time}))
        .await;
    fixture.kit.clock.advance(Duration::from_hours(29));
    fixture.kit.run_until_idle().await;
    assert!(fixture.kit.transport.sent().is_empty());
    fixture.kit.clock.advance(Duration::from_hours(1));
    fixture.kit.run_for(Duration::from_secs(30)).await;
    assert_eq!(fixture.kit.transport.sent().len(), 1);
}

#[tokio::test]
async fn a_batch_has_a_result_for_each_message_and_can_be_repeated() {
    let fixture = TestFixture::new().await;
    let message = |kind, id| json!({"eventType": kind, "eventId": id, "payload": {}});
    let messages = [message("a", "1"), message("a b", "2"), message("a", "1"), message("a", "3")];
    let route = "POST /app/acme/msg/batch/create";
    let batch = json!({"messages": messages});

    let first = fixture.admin.with_key("k").send_ok(route, &batch).await;
    assert_eq!(get_column(&first, "status"), json!([202, 422, 409, 202]));
    assert_eq!(fixture.admin.with_key("k").send_ok(route, &batch).await, first);
    assert_eq!(get_column(&fixture.admin.get("/app/acme/msg").await, "eventId"), json!(["3", "1"]));
    assert_eq!(fixture.admin.get_status("POST /app/nobody/msg/batch/create", &batch).await, 404);
}

fn make_order_schemas() -> Value {
    let line = json!({"properties": {"count": {"type": "integer"}}});
    json!({"9": false, "10": {"properties": {"lines": {"type": "array", "items": line}}}})
}

#[tokio::test]
async fn a_validated_type_rejects_a_payload_with_the_path_of_the_error() {
    let fixture = TestFixture::new().await;
    let other = fixture.create_other_node();
    let order = |count| json!({"eventType": "order", "payload": {"lines": [{}, {"count": count}]}});
    fixture
        .admin
        .send_ok(
            "PUT /event-type/order",
            json!({"description": "", "schemas": make_order_schemas()}),
        )
        .await;
    fixture.admin.send_ok(CREATE, order(json!("two"))).await;
    other.send_ok(CREATE, order(json!("two"))).await;

    fixture.admin.send_ok("PATCH /event-type/order", json!({"validate": true})).await;
    assert_eq!(
        fixture.admin.get_error_location(CREATE, order(json!("two"))).await,
        "body.payload.lines.1.count"
    );
    fixture.admin.send_ok(CREATE, order(json!(2))).await;
    fixture.kit.clock.advance(Duration::from_secs(5));
    assert_eq!(
        other.get_error_location(CREATE, order(json!("two"))).await,
        "body.payload.lines.1.count"
    );
}

#[tokio::test]
async fn a_schema_may_refer_to_itself_and_to_nothing_outside() {
    let fixture = TestFixture::new().await;
    let make_event_type =
        |schema| json!({"description": "", "schemas": {"1": schema}, "validate": true});
    for schema in [json!({"type": 7}), json!({"$ref": "https://schemas.invalid/a.json"})] {
        assert_eq!(
            fixture.admin.get_error_location("PUT /event-type/a", make_event_type(schema)).await,
            "body.schemas"
        );
    }
    fixture
        .admin
        .send_ok("PUT /event-type/a", make_event_type(json!({"allOf": [{"$ref": "#"}]})))
        .await;
    fixture.publish("a").await;
}

#[tokio::test]
async fn an_example_is_the_schemas_own_or_is_generated_from_it() {
    let fixture = TestFixture::new().await;
    let route = "POST /app/acme/endpoint/main/send-example";
    fixture
        .admin
        .send_ok("PUT /event-type/a", json!({"description": "", "schemas": make_order_schemas()}))
        .await;
    let generated = fixture.admin.send_ok(route, json!({"eventType": "a"})).await;
    assert_eq!(generated["payload"], json!({"lines": [{"count": 0}]}));

    let schemas = json!({"1": {"examples": [{"n": 0}, {"n": 1}]}});
    fixture.admin.send_ok("PATCH /event-type/a", json!({"schemas": schemas})).await;
    let example = |index| json!({"eventType": "a", "exampleIndex": index});
    assert_eq!(fixture.admin.send_ok(route, example(1)).await["payload"], json!({"n": 1}));
    assert_eq!(fixture.admin.get_error_location(route, example(2)).await, "body.exampleIndex");
}

#[tokio::test]
async fn why_explains_every_endpoint() {
    let fixture = TestFixture::new().await;
    let filtered = json!({"url": "https://acme.example/b", "eventTypes": ["b"]});
    fixture.admin.send_ok("PUT /app/acme/endpoint/filtered", filtered).await;
    let id = fixture.publish("a").await;
    fixture.kit.run_until_idle().await;

    let all = fixture.admin.get(&format!("/app/acme/msg/{id}/why")).await;
    assert_eq!(get_column(&all, "code"), json!(["filtered_out", "delivered"]));
    let one = fixture.admin.get(&format!("/app/acme/msg/{id}/endpoint/filtered/why")).await;
    assert!(get_string(&one["explanation"]).contains("did not subscribe"));
}

#[tokio::test]
async fn an_expunged_message_cannot_be_resent() {
    let fixture = TestFixture::new().await;
    let message = format!("/app/acme/msg/{}", fixture.publish("a").await);
    fixture.admin.send_ok(&format!("DELETE {message}/content"), "").await;
    assert_eq!(
        fixture.admin.get_status(&format!("POST {message}/endpoint/main/resend"), "").await,
        409
    );
}

#[tokio::test]
async fn an_example_is_marked_as_a_test_and_is_missed_by_no_other_endpoint() {
    let fixture = TestFixture::new().await;
    let other = json!({"url": "https://other.example/", "uid": "other"});
    fixture.admin.send_ok("POST /app/acme/endpoint", other).await;
    let route = "POST /app/acme/endpoint/main/send-example";
    let example = fixture.admin.send_ok(route, json!({"eventType": "a"})).await;
    assert_eq!(example["test"], true);

    let since = json!({"since": "2000-01-01T00:00:00Z"});
    fixture.admin.send_ok("POST /app/acme/endpoint/other/replay-missing", since).await;
    fixture.kit.run_until_idle().await;
    let [sent] = &fixture.kit.transport.take_sent()[..] else { panic!("expected one request") };
    assert_eq!(
        (sent.uri.host(), sent.header("webhook-test")),
        (Some("acme.example"), Some("true"))
    );
}
