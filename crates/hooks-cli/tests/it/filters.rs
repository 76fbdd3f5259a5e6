//! Payload filters, through the API of a real server.

use hooks_test_support::receiver::Receiver;
use hooks_test_support::wait_until;
use serde_json::json;
use tempfile::tempdir;

use crate::server::{TestServer, build_serve_command};

#[test]
fn the_server_applies_a_filter_and_why_explains_it() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let server =
        TestServer::start(&mut build_serve_command(directory.path(), "--allow-network 127.0.0.1"));
    server.register(&receiver.url("/in"));
    server.call_ok("PATCH /app/shop/endpoint/main", &json!({"filter": "payload.n > 1.5"}));
    server.publish(1);
    server.publish(2);
    wait_until("the second message arrives", || !receiver.get_requests().is_empty());
    let output = server.run_subcommand("why shop order-1").1;
    assert!(output.contains("the endpoint's filter was false"), "{output}");
    server.stop();
}
