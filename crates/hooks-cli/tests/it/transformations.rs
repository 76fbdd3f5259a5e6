//! JavaScript transformations, through the API of a real server.

use hooks_test_support::receiver::Receiver;
use hooks_test_support::wait_until;
use hooks_verify::Scheme;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::receiver::get_verified_bodies;
use crate::server::{TestServer, build_serve_command};

const PATH: &str = "/app/shop/endpoint/main/transformation";
const CODE: &str = "function handler(webhook) {
  if (webhook.payload.n === 1) webhook.cancel = true;
  if (webhook.payload.n === 2) webhook.payload.missing.field;
  webhook.method = 'PUT';
  webhook.payload = {text: `${webhook.env.label} ${webhook.payload.n}`, ...webhook.transformationsParams};
  return webhook;
}";

#[test]
fn a_script_is_tried_saved_and_applied() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let server =
        TestServer::start(&mut build_serve_command(directory.path(), "--allow-network 127.0.0.1"));
    server.register(&receiver.url("/in"));
    let patch_route = format!("PATCH {PATH}");

    let (status, error) = server.call(&patch_route, &json!({"code": "\nfunction handler( {"}));
    assert_eq!((status, &error["detail"][0]["loc"]), (422, &json!(["body", "code"])));
    assert!(error.to_string().contains("line 2: SyntaxError"), "{error}");

    let variables = json!({"label": "Order"});
    let sample =
        json!({"eventType": "a", "payload": {"n": 9}, "code": CODE, "variables": variables});
    let tried = server.call_ok(&format!("POST {PATH}/simulate"), &sample);
    assert_eq!([&tried["method"], &tried["payload"]], ["PUT", r#"{"text":"Order 9"}"#]);

    let transformation = json!({"code": CODE, "variables": variables, "enabled": true});
    server.call_ok(&patch_route, &transformation);
    assert_eq!(server.call_ok(&format!("GET {PATH}"), &Value::Null), transformation);
    server.publish(1);
    server.publish(2);
    let message = json!({"eventType": "a", "payload": {"n": 3}, "transformationsParams": {"x": 1}});
    server.call_ok("POST /app/shop/msg", &message);
    for (message, expected) in [
        ("order-1", "cancelled by the endpoint's transformation"),
        ("order-2", "the transformation failed: line 3: TypeError"),
    ] {
        wait_until(expected, || {
            server.run_subcommand(&format!("why shop {message}")).1.contains(expected)
        });
    }
    wait_until("the third message arrives", || !receiver.get_requests().is_empty());
    assert_eq!(get_verified_bodies(&receiver, Scheme::standard()), [r#"{"text":"Order 3","x":1}"#]);
    assert_eq!(receiver.get_requests()[0].method, "PUT");

    server.call_ok(&patch_route, &json!({"code": null, "variables": null}));
    let expected = json!({"code": null, "variables": {}, "enabled": false});
    assert_eq!(server.call_ok(&format!("GET {PATH}"), &Value::Null), expected);
    server.stop();
}
