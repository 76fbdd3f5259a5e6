//! What a script sees, and what it can change.

use hooks_dispatch::{Method, Policy};

use super::*;

#[tokio::test]
async fn a_script_sees_the_webhook_and_changes_the_request() {
    let kit = create_kit().await;
    let script = create_script(
        "const seen = {...webhook};
         webhook.payload = seen;
         webhook.method = 'put';
         webhook.url += '/' + seen.payload.order;
         webhook.headers = {'X-Order': seen.payload.order, 'X-Absent': undefined};
         console.log(webhook)",
    );
    let config = EndpointConfig::new("https://user:password@a.example/hook").unwrap();
    let config =
        config.transformation(script.variable("team", "billing")).policy(Policy::standard());
    kit.dispatcher.register(config).await.unwrap();
    let params = serde_json::from_str(r#"{"locale": "de"}"#).unwrap();
    let event = create_event(r#"{"order": 42}"#).transformation_params(params);
    kit.dispatcher.publish(event).await.unwrap();
    kit.run_until_idle().await;

    let sent = &kit.transport.sent()[0];
    assert_eq!(sent.method, Method::PUT);
    assert_eq!(sent.uri, "https://a.example/hook/42");
    assert_eq!([sent.header("x-order"), sent.header("x-absent")], [Some("42"), None]);
    let expected = serde_json::json!({
        "method": "POST",
        "url": "https://a.example/hook",
        "eventType": "order.paid",
        "env": {"team": "billing"},
        "transformationsParams": {"locale": "de"},
        "payload": {"order": 42},
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(get_body(sent)).unwrap(), expected);
}

#[tokio::test]
async fn a_payload_changes_only_where_the_script_changes_it() {
    const JSON: &str = "application/json";
    const FORM: &str = "application/x-www-form-urlencoded";
    let kit = create_kit().await;
    let unusual = "{\"b\":1, \"a\":1.0,\"n\":18446744073709551617,\"z\":\"\\u0000\"}\r\n";
    let to_form =
        format!("webhook.payload = 'a=1'; webhook.headers = {{'Content-Type': '{FORM}'}}");
    for (content_type, payload, statements, expected) in [
        (JSON, unusual, "webhook.headers = {a: webhook.payload.a}", (JSON, unusual)),
        (
            JSON,
            r#"{"id": 9007199254740993, "a": 1}"#,
            "delete webhook.payload.a",
            (JSON, r#"{"id":9007199254740993}"#),
        ),
        (JSON, r#"["é🪝"]"#, "webhook.payload.push(1)", (JSON, r#"["é🪝",1]"#)),
        (JSON, "{}", "webhook.payload = 'text'", (JSON, "\"text\"")),
        (JSON, "{}", &to_form, (FORM, "a=1")),
        (JSON, "not JSON", "webhook.payload += '!'", (JSON, "not JSON!")),
        (JSON, "", "", (JSON, "")),
        ("text/plain", "12", "webhook.payload += 3", ("text/plain", "123")),
        (
            "text/plain",
            "12",
            "webhook.payload = {text: webhook.payload}",
            (JSON, r#"{"text":"12"}"#),
        ),
    ] {
        let event = create_event(payload).content_type(content_type);
        let request = try_script(&kit.dispatcher, &create_script(statements), event).await;
        let request = request.unwrap().unwrap();
        let actual = (&*request.content_type, str::from_utf8(&request.body).unwrap());
        assert_eq!(actual, expected, "{statements}");
    }
}

#[tokio::test]
async fn a_handler_may_be_declared_and_saved_in_any_usual_way() {
    let kit = create_kit().await;
    for code in [
        "const handler = (webhook) => ({...webhook, cancel: true})",
        "async function handler(webhook) { await null; webhook.cancel = true; return webhook }",
        "\u{feff}// comment\r\n\r\nfunction handler(webhook) {\r\n  x = true;\r\n  return {cancel: x};\r\n}\r\n",
    ] {
        let result =
            try_script(&kit.dispatcher, &Transformation::new(code), create_event("{}")).await;
        assert_eq!(result.unwrap(), None, "{code}");
    }
}

#[tokio::test]
async fn a_failure_names_its_cause_and_its_line() {
    let kit = create_kit().await;
    for (statements, expected) in [
        ("\nwebhook.payload.a.b", "line 3: TypeError: cannot read property 'b' of undefined"),
        ("throw new Error('no order')", "line 2: Error: no order"),
        ("throw 'text'", "failed: text"),
        ("return", "handler must return the webhook, and returned undefined"),
        ("delete webhook.payload", "a webhook with no payload"),
        ("return new Promise(() => {})", "its promise never settles"),
        ("webhook.method = 'GET'", "be POST, PUT or PATCH"),
        ("webhook.url = 7", "must be strings"),
        ("webhook.url = 'file:///x'", "it must start with https://"),
        ("webhook.headers = {'Webhook-Signature': 'x'}", "the dispatcher sets this header"),
        ("webhook.headers = {a: 'x\\r\\nb: y'}", "printable ASCII"),
        ("webhook.payload = 'x'.repeat(5 << 20)", "the limit is 4194304"),
        ("webhook.headers = {...Array(101).fill(1)}", "has 101 headers, and the limit is 100"),
        ("webhook.url += 'x'.repeat(1 << 20)", "may be 8 KiB each"),
        ("handler(webhook)", "line 2: RangeError"),
        ("fetch('https://a.example')", "fetch is not defined"),
        ("return import('os')", "could not load module"),
    ] {
        let result =
            try_script(&kit.dispatcher, &create_script(statements), create_event("{}")).await;
        let message = result.expect_err(statements).to_string();
        assert!(message.contains(expected), "{statements}: {message}");
    }
}

#[tokio::test]
async fn a_check_rejects_only_a_script_that_cannot_load() {
    let kit = create_kit().await;
    for (code, expected) in [
        ("function handler(webhook) {\n  let 1;\n}", "line 2: SyntaxError"),
        ("function transform(webhook) {}", "must declare a function named `handler`"),
    ] {
        let error = kit.dispatcher.check_transformation(&Transformation::new(code)).await;
        let message = error.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    kit.dispatcher.check_transformation(&create_script("throw 1")).await.unwrap();
}

#[tokio::test]
async fn tenants_with_the_same_script_share_no_state() {
    let kit = create_kit().await;
    let script = create_script(
        "Object.prototype.owner ??= webhook.payload; webhook.payload = [webhook.owner]",
    );
    for index in 0..20 {
        let name = (index % 2).to_string();
        let request = try_script(&kit.dispatcher.tenant(&name), &script, create_event(&name)).await;
        assert_eq!(request.unwrap().unwrap().body, format!("[{name}]"));
    }
}
