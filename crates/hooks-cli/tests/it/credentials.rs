//! Secrets, tokens and keys that were copied together with configuration syntax.

use std::fs;

use hooks_dispatch::MasterKey;
use hooks_test_support::receiver::Receiver;
use serde_json::json;
use tempfile::tempdir;

use crate::receiver::SECRET;
use crate::server::{TOKEN, TestServer, build_serve_command};
use crate::support::{assert_output, build_hooks_command, run_command};

const TEMPLATES: [(&str, &str); 5] = [
    ("\"@\"", "quotes"),
    ("'@'", "quotes"),
    ("NAME=@", "NAME=value"),
    ("export NAME=\"@\"", "NAME=value"),
    ("{\n  \"key\": \"@\"\n}", "JSON"),
];

#[test]
fn every_source_of_a_credential_names_the_cause() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let master_key = MasterKey::generate().expose();
    let send = format!("send {}", receiver.url("/in"));
    let status = format!("status --server {}", receiver.url("/in"));
    for (command, name, value) in [
        ("sign", "secret", SECRET),
        ("verify", "secret", SECRET),
        (&send, "secret", SECRET),
        (&status, "token", TOKEN),
        ("serve", "token", TOKEN),
        ("serve", "master-key", &master_key),
        ("serve", "old-master-key", &master_key),
    ] {
        let build_command = || match command {
            "serve" => build_serve_command(directory.path(), "--store memory"),
            _ => build_hooks_command(command),
        };
        let variable = format!("HOOKS_{}", name.to_uppercase().replace('-', "_"));
        for (template, cause) in TEMPLATES {
            let text = template.replace('@', value);
            let path = directory.path().join("credential");
            fs::write(&path, format!("{text}\n")).unwrap();
            for (status, output) in [
                run_command(build_command().arg(format!("--{name}-file")).arg(&path), "{}"),
                run_command(build_command().env(&variable, &text), "{}"),
            ] {
                assert!(!output.contains(value), "{output}");
                assert_output((status, output), 2, cause);
            }
        }
    }
    assert!(receiver.get_requests().is_empty());
}

#[test]
fn an_endpoint_cannot_be_given_a_quoted_secret() {
    let directory = tempdir().unwrap();
    let receiver = Receiver::start();
    let arguments = "--store memory --allow-network 127.0.0.1";
    let server = TestServer::start(&mut build_serve_command(directory.path(), arguments));
    server.register(&receiver.url("/in"));
    let secret = format!("\"{SECRET}\"");
    for (route, body) in [
        ("POST /app/shop/endpoint", json!({"url": receiver.url("/in"), "secret": secret})),
        ("POST /app/shop/endpoint/main/secret/rotate", json!({"key": secret})),
    ] {
        let (status, response) = server.call(route, &body);
        assert!(status == 422 && response.to_string().contains("quotes"), "{status} {response}");
    }
}
