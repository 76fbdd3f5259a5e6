//! Requests that are too large, too deep or too slow, to a server with little memory, while
//! ordinary traffic goes on.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use hooks_test_support::WAIT_TIMEOUT;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use xtask::postgres::get_scratch_directory;

use crate::process::read_memory_mib;
use crate::scenario_run::{RunConfig, ScenarioOptions, ScenarioRun};
use crate::store::{DatabaseKind, ScenarioStore};

const MIB: usize = 1 << 20;
const MAX_MEMORY_BYTES: usize = 512 * MIB;
/// Just within the default limit on a body.
const LARGE_BODY_BYTES: usize = 8 * MIB - 1024;
/// A pseudo-status: the server closed or reset the connection before the response was read.
const CLOSED: u16 = 0;

/// A group of clients that send the same request.
struct RequestCase {
    name: &'static str,
    client_count: usize,
    request: Bytes,
    /// Whether each client sends one byte per second after `request`.
    is_slow: bool,
    expected_statuses: &'static [u16],
}

fn define_case(
    name: &'static str,
    client_count: usize,
    request: String,
    expected_statuses: &'static [u16],
) -> RequestCase {
    RequestCase { name, client_count, request: request.into(), is_slow: false, expected_statuses }
}

pub(super) fn send_invalid_requests(options: &ScenarioOptions) -> Result<String> {
    let store = ScenarioStore::create(DatabaseKind::Sqlite, &get_scratch_directory(), &[])?;
    let limit = Some(format!("--data={MAX_MEMORY_BYTES}"));
    let mut scenario_run =
        ScenarioRun::start(options, RunConfig { limit, ..options.build_config(store.location()) })?;
    scenario_run.api.call("POST /app", &json!({"name": "No endpoints", "uid": "idle"}))?;
    let checked = json!({"name": "checked", "description": "", "validate": true,
        "schemas": {"1": {"type": "object"}}});
    scenario_run.api.call("POST /event-type", &checked)?;

    let address = scenario_run.servers[0].address;
    let token = scenario_run.api.token.clone();
    let slow = try_join_all(
        build_slow_cases(options, &token).into_iter().map(|case| run_case(address, case)),
    );
    let slow = tokio::spawn(slow);
    let mut longest = Duration::ZERO;
    for case in build_large_cases(options, &token) {
        let name = case.name;
        let outcome = Handle::current().block_on(run_case(address, case));
        scenario_run.servers[0].check_running().context(name)?;
        longest = longest.max(outcome?);
    }
    let slow = Handle::current().block_on(slow)??.into_iter().max().unwrap_or_default();
    let peak = read_memory_mib(&scenario_run.servers[0].child, "VmHWM")?;
    let audit = scenario_run.audit(0)?;
    Ok(format!(
        "at most {peak:.0} MiB, large requests completed in {longest:.0?}, slow ones in {slow:.0?}; \
         {audit}"
    ))
}

fn format_head(path: &str, token: &str, framing: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nauthorization: Bearer {token}\r\n{framing}\r\n\r\n")
}

fn build_large_cases(options: &ScenarioOptions, token: &str) -> Vec<RequestCase> {
    const MESSAGES: &str = "/api/v1/app/idle/msg";
    let post =
        |path, body: String| format_head(path, token, &format_content_length(body.len())) + &body;
    let message = |fields: String| post(MESSAGES, format!(r#"{{"eventType":{fields}}}"#));
    let payload = |kind, json| message(format!(r#""{kind}","payload":{json}"#));
    let field = |name, json| message(format!(r#""a","payload":{{}},"{name}":{json}"#));
    let schema = |json| {
        let body = format!(r#"{{"name":"a","description":"","schemas":{{"1":{json}}}}}"#);
        post("/api/v1/event-type", body)
    };
    let chunked = |body: String| format_head(MESSAGES, token, "transfer-encoding: chunked") + &body;
    let huge_chunk = format!("fffffff\r\n{}", " ".repeat(9 * MIB));
    let tiny_chunks = "1\r\n \r\n".repeat(options.quick_or_full(MIB / 64, MIB / 8)) + "0\r\n\r\n";
    let deep = |depth| "[".repeat(depth) + &"]".repeat(depth);
    // Each item takes a hundred times its length once it is parsed.
    let wide = |bytes| format!("[{}0]", r#"{"":0},"#.repeat(bytes / 7));
    let strings = format!(r#"[{}"a"]"#, r#""a","#.repeat(LARGE_BODY_BYTES / 4));
    let many_clients = options.quick_or_full(80, 200);
    vec![
        define_case(
            "a terabyte",
            8,
            format_head(MESSAGES, token, &format_content_length(MIB * MIB)),
            &[413],
        ),
        define_case(
            "a huge head",
            8,
            format_head(MESSAGES, token, &"x".repeat(MIB)),
            &[431, CLOSED],
        ),
        define_case("a huge chunk", 8, chunked(huge_chunk), &[413, CLOSED]),
        define_case("tiny chunks", 2, chunked(tiny_chunks), &[422]),
        define_case("a deep payload", 2, payload("a", deep(MIB)), &[202]),
        define_case("a deep checked payload", 2, payload("checked", deep(20_000)), &[422]),
        define_case("a deep schema", 2, schema(deep(20_000)), &[422]),
        define_case("a deep unsupported field", 2, field("tags", deep(MIB)), &[422]),
        define_case("a wide unsupported field", 2, field("tags", wide(LARGE_BODY_BYTES)), &[422]),
        define_case("a wide schema", 2, schema(wide(LARGE_BODY_BYTES)), &[413, CLOSED]),
        define_case(
            "a wide checked payload",
            2,
            payload("checked", wide(LARGE_BODY_BYTES / 2)),
            &[422],
        ),
        define_case("many channels", 2, field("channels", strings), &[422]),
        define_case(
            "many clients",
            many_clients,
            post(MESSAGES, "x".repeat(LARGE_BODY_BYTES)),
            &[422, 503, CLOSED],
        ),
    ]
}

fn build_slow_cases(options: &ScenarioOptions, token: &str) -> Vec<RequestCase> {
    let unfinished = |path, token, bytes| {
        format_head(path, token, &format_content_length(bytes)) + &"x".repeat(bytes - 999)
    };
    let cases = [
        define_case("a slow body", 100, unfinished("/api/v1/app", token, 1000), &[408, CLOSED]),
        define_case("no token", 100, unfinished("/api/v1/app", "", MIB), &[401, CLOSED]),
        // These two take a minute or more.
        define_case(
            "a slow form",
            1000,
            unfinished("/portal/sign-in", "", MIB / 4),
            &[413, 503, CLOSED],
        ),
        define_case("a slow head", 100, "GET / HTTP/1.1\r\nx: ".into(), &[CLOSED]),
    ];
    let chosen = cases.into_iter().take(options.quick_or_full(2, 4));
    chosen.map(|case| RequestCase { is_slow: true, ..case }).collect()
}

fn format_content_length(bytes: usize) -> String {
    format!("content-length: {bytes}")
}

/// Runs the clients of `case`, checks their statuses, and returns the time to the last response.
async fn run_case(address: SocketAddr, case: RequestCase) -> Result<Duration> {
    let started_at = Instant::now();
    let name = case.name;
    let clients =
        try_join_all((0..case.client_count).map(|_| send_and_read_status(address, &case)));
    let statuses = timeout(WAIT_TIMEOUT, clients)
        .await
        .with_context(|| format!("{name}: no response within {WAIT_TIMEOUT:?}"))?;
    for status in statuses.context(name)? {
        ensure!(case.expected_statuses.contains(&status), "{name}: unexpected status {status}");
    }
    Ok(started_at.elapsed())
}

async fn send_and_read_status(address: SocketAddr, case: &RequestCase) -> Result<u16> {
    let (mut reader, mut writer) = TcpStream::connect(address).await?.into_split();
    let write = async {
        let mut written = writer.write_all(&case.request).await;
        while case.is_slow && written.is_ok() {
            sleep(Duration::from_secs(1)).await;
            written = writer.write_all(b"x").await;
        }
        std::future::pending().await
    };
    let mut line = *b"HTTP/1.1 000";
    tokio::select! {
        _ = reader.read_exact(&mut line) => {}
        () = write => {}
    }
    Ok(str::from_utf8(&line[9..])?.parse()?)
}
