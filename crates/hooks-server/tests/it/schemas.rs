//! The cost of validating payloads.

use std::time::Duration;

use futures_util::future::join_all;
use hooks_dispatch::{Event, ShareKey};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use crate::fixture::{Client, TestFixture, get_string};

const PUBLISH: &str = "POST /app/acme/msg";

async fn put_schema(client: &Client, name: &str, schema: &Value) -> (u16, Value) {
    let event_type = json!({"description": "", "validate": true, "schemas": {"1": schema}});
    client.send(&format!("PUT /event-type/{name}"), event_type).await
}

async fn create_fixture(schema: Value) -> TestFixture {
    let fixture = TestFixture::new().await;
    let (status, body) = put_schema(&fixture.admin, "a", &schema).await;
    assert_eq!(status, 201, "{body}");
    fixture
}

fn create_message(payload: Value) -> Value {
    json!({"eventType": "a", "payload": payload})
}

/// Asserts a 422, and returns its message.
async fn get_rejection(fixture: &TestFixture, payload: Value) -> String {
    let (status, body) = fixture.admin.send(PUBLISH, create_message(payload)).await;
    assert_eq!(status, 422, "{body}");
    get_string(&body["detail"][0]["msg"])
}

fn nest_value(depth: usize, leaf: Value) -> Value {
    (0..depth).fold(leaf, |child, _| json!({"child": child}))
}

/// Returns a schema with `length` definitions, each of which `link` builds from a reference to the
/// next.
fn create_chain(length: usize, link: fn(Value) -> Value, last: Value) -> Value {
    let mut definitions = Map::new();
    for index in 0..length {
        let next = json!({"$ref": format!("#/$defs/{}", index + 1)});
        definitions.insert(index.to_string(), link(next));
    }
    definitions.insert(length.to_string(), last);
    json!({"$ref": "#/$defs/0", "$defs": definitions})
}

#[tokio::test]
async fn a_payload_that_is_invalid_deep_in_recursive_alternatives_is_rejected() {
    for keyword in ["oneOf", "anyOf"] {
        let branch = |name| json!({"type": "object", "required": [name], "properties": {"child": {"$ref": "#/$defs/node"}}});
        let fixture = create_fixture(json!({
            "properties": {"tree": {"$ref": "#/$defs/node"}},
            "$defs": {"node": {keyword: [{"type": "null"}, branch("child"), branch("b"), branch("c")]}},
        }))
        .await;
        for depth in [14, 100] {
            let valid = create_message(json!({"tree": nest_value(depth, Value::Null)}));
            fixture.admin.send_ok(PUBLISH, valid).await;
            let invalid = create_message(json!({"tree": nest_value(depth, json!(1))}));
            let location = fixture.admin.get_error_location(PUBLISH, invalid).await;
            assert_eq!(location, "body.payload.tree", "{keyword} {depth}");
        }
    }
}

#[tokio::test]
async fn references_that_double_at_each_level_get_a_verdict() {
    let links: [fn(Value) -> Value; 4] = [
        |next| json!({"allOf": [next, next]}),
        |next| json!({"anyOf": [next, next]}),
        |next| json!({"if": next, "then": next, "else": next}),
        |next| json!({"allOf": [next, next], "unevaluatedProperties": true}),
    ];
    for link in links {
        let fixture = create_fixture(create_chain(60, link, json!({"type": "object"}))).await;
        fixture.admin.send_ok(PUBLISH, create_message(json!({"a": 1}))).await;
        get_rejection(&fixture, json!(1)).await;
    }
}

#[tokio::test]
async fn a_valid_payload_that_needs_too_many_steps_is_rejected() {
    let branches = Vec::from_iter((0..5000).map(|index| json!({"minimum": -index})));
    let fixture = create_fixture(json!({"items": {"allOf": branches}})).await;
    fixture.admin.send_ok(PUBLISH, create_message(json!(vec![1; 20]))).await;
    let message = get_rejection(&fixture, json!(vec![1; 2000])).await;
    assert!(message.contains("too costly") && message.contains("4001 bytes"), "{message}");
}

#[tokio::test]
async fn a_long_chain_of_references_does_not_overflow_the_stack() {
    let last = json!({"properties": {"child": {"$ref": "#"}}});
    let fixture =
        create_fixture(create_chain(4000, |next| json!({"allOf": [next, {}]}), last)).await;
    fixture.admin.send_ok(PUBLISH, create_message(json!({}))).await;
    let message = get_rejection(&fixture, nest_value(120, json!({}))).await;
    assert!(message.contains("too costly"), "{message}");
}

#[tokio::test]
async fn costly_patterns_are_stopped() {
    // Each match of this stays under the backtracking engine's own limit.
    let backtracking = r"^(a|aa)*\1(?<!a)b$";
    let texts = Vec::from_iter((0..1000).map(|index| format!("{}{index}b", "a".repeat(24))));
    let names = Map::from_iter(texts.iter().map(|text| (text.clone(), Value::Null)));
    for (schema, payload) in [
        (json!({"pattern": "[ab]*a[ab]{2000}c"}), json!("a".repeat(10_000))),
        (json!({"pattern": "^((?!.*x).)*$"}), json!("a".repeat(40_000))),
        (json!({"patternProperties": {"a": {}}}), json!({"a".repeat(40_000): 1})),
        (json!({"contains": {"pattern": backtracking}}), json!(texts)),
        (json!({"patternProperties": {backtracking: false}}), json!(names)),
    ] {
        let message = get_rejection(&create_fixture(schema.clone()).await, payload).await;
        assert!(message.contains("too costly"), "{schema}: {message}");
    }
}

#[tokio::test]
async fn ordinary_schemas_accept_large_payloads() {
    let line = json!({
        "required": ["sku"],
        "properties": {"sku": {"pattern": r"^\p{L}{1,64}-\d+$"}, "note": {"pattern": r"(?<!x)ok"}},
    });
    let fixture = create_fixture(json!({"properties": {
        "lines": {"items": line, "uniqueItems": true},
        "file": {"pattern": "^(?!\\s*$)[A-Za-z0-9+/]*={0,2}$"},
    }}))
    .await;
    let lines = Vec::from_iter((0..2000).map(|n| json!({"sku": format!("Ωé-{n}"), "note": "ok"})));
    let payload = json!({"lines": lines, "file": "QUJD".repeat(20_000)});
    fixture.admin.send_ok(PUBLISH, create_message(payload)).await;
    let invalid = create_message(json!({"lines": [{"sku": "a-1"}, {"sku": "1"}]}));
    assert_eq!(
        fixture.admin.get_error_location(PUBLISH, invalid).await,
        "body.payload.lines.1.sku"
    );
}

#[tokio::test]
async fn a_payload_with_too_many_values_is_not_parsed() {
    let fixture = create_fixture(json!({})).await;
    assert!(get_rejection(&fixture, json!(vec![0; 250_001])).await.contains("250001 values"));
    fixture.admin.send_ok(PUBLISH, create_message(json!(["\"", ",".repeat(300_000)]))).await;
}

#[tokio::test]
async fn a_schema_that_is_invalid_or_too_large_when_compiled_is_rejected() {
    let fixture = TestFixture::new().await;
    let patterns = (0..100).map(|index| json!({"pattern": format!("{index}(a{{300}}){{300}}")}));
    for (schema, expected) in [
        (json!({"allOf": Vec::from_iter(patterns)}), "bytes when compiled"),
        (json!({"pattern": r"\p{L}".repeat(20_000)}), "bytes when compiled"),
        (json!({"properties": {"a": {"pattern": "(a"}}}), "(a"),
        (json!({"type": "integre"}), "integre"),
    ] {
        let (status, body) = put_schema(&fixture.admin, "a", &schema).await;
        let message = get_string(&body["detail"][0]["msg"]);
        assert!(status == 422 && message.contains(expected), "{message}");
        assert!(message.starts_with(r#"invalid schema "1""#), "{message}");
    }
}

/// Compilation needs a blocking turn, so a publish that succeeds while none is free did not compile.
#[tokio::test]
async fn each_version_of_a_schema_is_compiled_once() {
    let fixture = create_fixture(json!({"pattern": r"^\p{L}{1,200}$"})).await;
    let other_node = fixture.create_other_node();
    let message = create_message(json!("Ω"));
    join_all((0..8).map(|_| other_node.send_ok(PUBLISH, &message))).await;
    put_schema(&fixture.admin, "unrelated", &json!({})).await;

    let (release, released) = tokio::sync::watch::channel(());
    for key in 0..=std::thread::available_parallelism().unwrap().get() {
        let resources = fixture.kit.dispatcher.resources().clone();
        let runtime = tokio::runtime::Handle::current();
        let mut released = released.clone();
        let block = move || runtime.block_on(released.changed());
        tokio::spawn(async move { resources.run_blocking(ShareKey::new(key), block).await });
    }
    tokio::task::yield_now().await;
    for node in [&fixture.admin, &other_node] {
        fixture.kit.clock.advance(Duration::from_secs(6));
        timeout(Duration::from_secs(20), node.send_ok(PUBLISH, &message)).await.unwrap();
    }
    drop(release);

    put_schema(&fixture.admin, "a", &json!({"type": "integer"})).await;
    assert_eq!(fixture.admin.get_status(PUBLISH, &message).await, 422);
    fixture.kit.clock.advance(Duration::from_secs(6));
    assert_eq!(other_node.get_status(PUBLISH, &message).await, 422);
}

fn generate_pattern() -> impl Strategy<Value = String> {
    let atoms = r"a b é . \d \w \S [ab] [^a] \p{Lu} ^ $ \b \B".split(' ').map(str::to_owned);
    let body = prop::sample::select(Vec::from_iter(atoms)).prop_recursive(3, 10, 3, |inner| {
        let quantifier = prop::sample::select(&["*", "+", "?", "{2}", "{0,2}", "{1,}?"]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(|parts| parts.concat()),
            (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("({left}|{right})")),
            (inner, quantifier).prop_map(|(part, quantifier)| format!("(?:{part}){quantifier}")),
        ]
    });
    let prefix = prop::sample::select(&["", "", "^", "^(?=.*a)", "^(?!b|é)", "^(?!a)(?=..)"]);
    (prefix, body).prop_map(|(prefix, body)| format!("{prefix}{body}"))
}

#[tokio::test]
async fn patterns_match_as_in_the_jsonschema_crate() {
    let fixture = TestFixture::new().await;
    let mut runner = TestRunner::deterministic();
    let characters =
        prop::collection::vec(prop::sample::select(&['a', 'b', 'é', 'Z', '1', ' ', '\n']), 0..6);
    let mut counts = [0, 0];
    for _ in 0..150 {
        let schema =
            json!({"pattern": generate_pattern().new_tree(&mut runner).unwrap().current()});
        let Ok(expected) = jsonschema::validator_for(&schema) else { continue };
        assert!(put_schema(&fixture.admin, "a", &schema).await.0 < 300, "{schema}");
        for _ in 0..20 {
            let text =
                json!(String::from_iter(characters.new_tree(&mut runner).unwrap().current()));
            let event = Event::new("a", text.to_string());
            let is_valid = fixture.server.event_types().validate_event(&event).await.is_ok();
            assert_eq!(is_valid, expected.is_valid(&text), "{schema} {text}");
            counts[usize::from(is_valid)] += 1;
        }
    }
    assert!(counts.iter().all(|count| *count > 500), "{counts:?}");
}
