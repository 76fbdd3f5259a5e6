//! The flags of the memory budget and the rate limits.

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::server::{TestServer, build_serve_command};

#[test]
fn each_flag_sets_its_limit() {
    let directory = tempdir().unwrap();
    let arguments = "--store memory --memory-budget 64MiB --payload-limit 1KiB \
        --publish-rate-limit 2/h --portal-rate-limit 3/1h --portal-change-limit 1/1h \
        --failed-auth-limit 1/1h";
    let mut server = TestServer::start(&mut build_serve_command(directory.path(), arguments));
    server.call_ok("POST /app", &json!({"name": "Shop", "uid": "shop"}));
    let publish = |length| {
        server
            .call("POST /app/shop/msg", &json!({"eventType": "a", "payload": "x".repeat(length)}))
            .0
    };
    assert_eq!([1022, 1023, 1].map(publish), [202, 413, 429]);

    let access = server.call_ok("POST /auth/app-portal-access/shop", &json!({}));
    server.token = access["token"].as_str().unwrap().to_owned();
    let remove = "DELETE /app/shop/endpoint/missing";
    let routes = [remove, remove, "GET /app/shop", "GET /app/shop"];
    assert_eq!(routes.map(|route| server.call(route, &Value::Null).0), [404, 429, 200, 429]);

    server.token = "wrong".to_owned();
    assert_eq!([(); 2].map(|()| server.call("GET /app", &Value::Null).0), [401, 429]);
    server.stop();
}
