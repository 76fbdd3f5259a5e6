//! Third-party clients against a server on loopback: Svix's SDKs, and generated requests.

use std::collections::BTreeSet;
use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::middleware::{Next, from_fn};
use hooks_dispatch::testing::{Answer, TestKit};
use hooks_dispatch::{Builder, Dispatcher, Policy};
use hooks_server::{ConnectionLimits, Server, Settings, serve};
use hooks_store::testing::FaultyStore;
use hooks_test_support::store_fixture::{StoreFixture, StoreKind};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::authentication::generate_identity;
use crate::fixture::{ADMIN_TOKEN, Client, IdentityTransformer, get_string};

/// The routes that no SDK has a method for. The SDKs must succeed on each of the others.
const NON_SDK_ROUTES: &[&str] = &[
    "DELETE /api/v1/app/{app_id}/endpoint/{endpoint_id}/ca",
    "GET /api/v1/app/{app_id}/endpoint/{endpoint_id}/ca",
    "GET /api/v1/app/{app_id}/endpoint/{endpoint_id}/health",
    "GET /api/v1/app/{app_id}/msg/{msg_id}/endpoint/{endpoint_id}/why",
    "GET /api/v1/app/{app_id}/msg/{msg_id}/why",
    "GET /api/v1/metrics",
    "GET /api/v1/ready",
    "GET /api/v1/status",
    "PATCH /api/v1/operational-webhook/endpoint/{endpoint_id}",
    "PATCH /api/v1/operational-webhook/endpoint/{endpoint_id}/headers",
    "POST /api/v1/app/{app_id}/endpoint/{endpoint_id}/breaker/reset",
    "POST /api/v1/app/{app_id}/endpoint/{endpoint_id}/transformation/simulate",
    "POST /api/v1/app/{app_id}/msg/batch/create",
    "PUT /api/v1/app/{app_id}/endpoint/{endpoint_id}/ca",
];

fn configure_dispatcher(store: &StoreFixture) -> Builder {
    // The wrapper injects no fault. It makes an `Arc<dyn Store>` a `Store`.
    Dispatcher::builder(FaultyStore::new(store.store.clone(), |_| None))
        .master_key([1; 32].into())
        .filter_engine(hooks_cel::Cel)
        .transformer(IdentityTransformer)
}

fn get_env_var(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run cargo xtask test"))
}

fn get_script_path(name: &str) -> impl AsRef<std::ffi::OsStr> {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/clients").join(name)
}

fn make_python_command() -> Command {
    let mut command = Command::new(get_env_var("HOOKS_TEST_PYTHON"));
    command.arg(get_script_path("sdk.py"));
    command
}

fn make_node_command() -> Command {
    let mut command = Command::new("node");
    command
        .arg(get_script_path("sdk.cjs"))
        .env("NODE_PATH", get_env_var("HOOKS_TEST_NODE_MODULES"));
    command
}

struct RecordingServer {
    server: Server,
    /// The routes that have returned a 2xx.
    succeeded: Arc<Mutex<BTreeSet<String>>>,
}

impl RecordingServer {
    async fn start(dispatcher: Dispatcher) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut settings = Settings::new(ADMIN_TOKEN.parse().unwrap(), &url).unwrap();
        let mut policy = Policy::table([Duration::from_millis(20)]);
        policy.gone_is_final = true;
        settings.endpoint_policy = Some(policy);

        let server = Server::new(dispatcher, settings);
        let succeeded = Arc::new(Mutex::new(BTreeSet::new()));
        let log = succeeded.clone();
        let record = move |path: MatchedPath, request: Request, next: Next| {
            let log = log.clone();
            let route = format!("{} {}", request.method(), path.as_str());
            async move {
                let response = next.run(request).await;
                if response.status().is_success() {
                    log.lock().insert(route);
                }
                response
            }
        };
        let router = server.router().route_layer(from_fn(record));
        tokio::spawn(serve(listener, router, ConnectionLimits::default(), pending()));
        Self { server, succeeded }
    }

    async fn run_client(&self, client: &mut Command) {
        client
            .env("HOOKS_URL", self.server.settings().public_url())
            .env("HOOKS_TOKEN", ADMIN_TOKEN);
        let output = client.kill_on_drop(true).output().await.unwrap();
        let combined_output = [output.stdout, output.stderr].concat();
        println!("{}", String::from_utf8_lossy(&combined_output));
        assert!(output.status.success());
    }

    async fn list_routes_without_success(&self) -> Vec<String> {
        let document = Client::new(self.server.router()).get("/openapi.json").await;
        let mut routes = BTreeSet::new();
        for (path, methods) in document["paths"].as_object().unwrap() {
            let methods = methods.as_object().unwrap().keys();
            routes.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
        }
        routes.difference(&self.succeeded.lock()).cloned().collect()
    }
}

async fn assert_sdk_uses_every_route(mut sdk: Command, store_kind: StoreKind) {
    let store = StoreFixture::create(store_kind).await;
    let builder = configure_dispatcher(&store).allow_network("127.0.0.1/32".parse().unwrap());
    let dispatcher = builder.build().await.unwrap();
    let worker = dispatcher.start_worker();
    let recorder = RecordingServer::start(dispatcher).await;
    let _background_tasks = recorder.server.start_chores();

    recorder.run_client(sdk.env("CLIENT_IDENTITY", generate_identity())).await;
    assert_eq!(recorder.list_routes_without_success().await, NON_SDK_ROUTES);
    worker.shutdown(Duration::ZERO).await;
}

#[tokio::test]
#[ignore = "needs Python: run cargo xtask test"]
async fn the_python_sdk_on_sqlite() {
    assert_sdk_uses_every_route(make_python_command(), StoreKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs Python and Postgres: run cargo xtask test"]
async fn the_python_sdk_on_postgres() {
    assert_sdk_uses_every_route(make_python_command(), StoreKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs Node.js: run cargo xtask test"]
async fn the_javascript_sdk_on_sqlite() {
    assert_sdk_uses_every_route(make_node_command(), StoreKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs Node.js and Postgres: run cargo xtask test"]
async fn the_javascript_sdk_on_postgres() {
    assert_sdk_uses_every_route(make_node_command(), StoreKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs Python: run cargo xtask test"]
async fn the_documented_move_keeps_secrets() {
    let old = RecordingServer::start(TestKit::new().await.unwrap().dispatcher).await;
    let new = RecordingServer::start(TestKit::new().await.unwrap().dispatcher).await;
    let mut command = Command::new(get_env_var("HOOKS_TEST_PYTHON"));
    new.run_client(command.arg(get_script_path("move.py")).arg(old.server.settings().public_url()))
        .await;
}

/// On Postgres, which is the strictest about what it stores. The transport is scripted, so no
/// generated URL is ever contacted. `cargo xtask ci --full` sets the variable for a long run.
#[tokio::test]
#[ignore = "needs Python and Postgres: run cargo xtask test"]
async fn generated_requests_get_no_5xx_and_documented_responses() {
    let store = StoreFixture::create(StoreKind::Postgres).await;
    let kit = TestKit::with(configure_dispatcher(&store)).await.unwrap();
    kit.transport.script([Answer::status(500)]);
    let recorder = RecordingServer::start(kit.dispatcher.clone()).await;
    let url = recorder.server.settings().public_url();

    let mut command = Command::new(get_env_var("HOOKS_TEST_PYTHON"));
    command
        .args(["-m", "schemathesis.cli", "--config-file"])
        .arg(get_script_path("schemathesis.toml"));
    command.args(["run", &format!("{url}/api/v1/openapi.json"), "--url", url]);
    match std::env::var("HOOKS_TEST_SCHEMATHESIS_SECONDS") {
        Ok(seconds) => command.args(["--max-time", &seconds]),
        Err(_) => command.args(["--phases=examples,fuzzing", "--max-examples=6", "--seed=1"]),
    };
    let working_directory = tempfile::tempdir().unwrap();
    command
        .current_dir(&working_directory)
        .envs(create_resources(&kit, &Client::new(recorder.server.router())).await);
    recorder.run_client(&mut command).await;
    let unreached = recorder.list_routes_without_success().await;
    println!("{} routes rejected every request: {unreached:?}", unreached.len());
    assert!(unreached.len() < 30, "the fixtures are not being used");
}

/// Creates one resource of each kind, so that generated requests get past "not found".
async fn create_resources(kit: &TestKit, admin: &Client) -> [(&'static str, String); 5] {
    let id = async |route: &str, body| get_string(&admin.send_ok(route, body).await["id"]);
    let app = id("PUT /app/acme", json!({"name": "Acme"})).await;
    let endpoint = id("PUT /app/acme/endpoint/main", json!({"url": "https://acme.example"})).await;
    let message = id("POST /app/acme/msg", json!({"eventType": "a", "payload": {}})).await;
    let since = json!({"since": "2020-01-01T00:00:00Z"});
    let task = id("POST /app/acme/endpoint/main/recover", since).await;
    admin.send_ok("PUT /event-type/order.paid", json!({"description": ""})).await;
    kit.run_until_idle().await;
    let attempt = get_string(&admin.get("/app/acme/attempt/endpoint/main").await["data"][0]["id"]);
    [
        ("APP", app),
        ("ENDPOINT", endpoint),
        ("MESSAGE", message),
        ("TASK", task),
        ("ATTEMPT", attempt),
    ]
}
