//! What the noisy tenants do in each workload. The sizes are those at a scale of 1.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use hyper::Method;
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use crate::client::build_body;
use crate::fixture::Fixture;
use crate::noisy_tenants::{EVENT_TYPE, EventTemplate, HANG, Recipients, generate_text};
use crate::options::RunOptions;
use crate::report::Report;

const SMALL_PAYLOAD_BYTES: usize = 256;
/// The default limit on a payload.
const LARGE_PAYLOAD_BYTES: usize = 4 << 20;
/// The default limit. A workload with more endpoints than this uses more tenants.
const MAX_ENDPOINTS_PER_TENANT: usize = 10_000;
/// More endpoints than a worker has request slots.
const SLOT_EXHAUSTING_ENDPOINT_COUNT: usize = 4_300;
const FLOOD_CONNECTION_COUNT: usize = 32;
const DEFAULT_CONCURRENCY: usize = 4;
/// Below the 15 s timeout of an attempt, so a slow endpoint stays healthy.
const SLOW_RESPONSE_DELAY: Duration = Duration::from_secs(9);
const LOAD_DURATION: Duration = Duration::from_secs(10);

/// One way for noisy tenants to overload a server.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// The workload's name. One that starts with `20x-` spreads the same load over 20 tenants.
    pub name: &'static str,
    generate_load: fn(&Fixture) -> LocalBoxFuture<'_, Result<()>>,
}

impl Workload {
    /// Runs the workload against a new server. It blocks, and creates its own Tokio runtimes.
    ///
    /// The report has a violation if the server exited, panicked or exceeded its memory cap, if an
    /// accepted event did not arrive, if a request got no response or an undocumented rejection, or
    /// if all requests of the quiet tenant or of the noisy ones were rejected. No latency or rate
    /// is a violation.
    ///
    /// # Errors
    ///
    /// If the server or a receiver could not be started.
    pub fn run(&self, options: &RunOptions) -> Result<Report> {
        Fixture::run(options, async |fixture| (self.generate_load)(fixture).await)
    }
}

const fn define_workload(
    name: &'static str,
    generate_load: fn(&Fixture) -> LocalBoxFuture<'_, Result<()>>,
) -> Workload {
    Workload { name, generate_load }
}

/// Every workload.
pub const WORKLOADS: &[Workload] = &[
    define_workload("slow-endpoints", |fixture| slow_down_endpoints(fixture, 1).boxed_local()),
    define_workload("20x-slow-endpoints", |fixture| slow_down_endpoints(fixture, 20).boxed_local()),
    define_workload("hanging-endpoints", |fixture| hang_endpoints(fixture, 1).boxed_local()),
    define_workload("20x-hanging-endpoints", |fixture| hang_endpoints(fixture, 20).boxed_local()),
    define_workload("batch-flood", |fixture| flood_with_batches(fixture, 1).boxed_local()),
    define_workload("20x-batch-flood", |fixture| flood_with_batches(fixture, 20).boxed_local()),
    define_workload("payload-flood", |fixture| flood_with_payloads(fixture, 1).boxed_local()),
    define_workload("20x-payload-flood", |fixture| flood_with_payloads(fixture, 20).boxed_local()),
    define_workload("wide-burst", |fixture| publish_wide_bursts(fixture).boxed_local()),
    define_workload("large-deliveries", |fixture| deliver_large_payloads(fixture).boxed_local()),
    define_workload("large-listings", |fixture| list_large_messages(fixture).boxed_local()),
    define_workload("recursive-schema", |fixture| violate_recursive_schema(fixture).boxed_local()),
    define_workload("large-filters", |fixture| restart_with_large_filters(fixture).boxed_local()),
    define_workload("unicode-schema", |fixture| validate_unicode_patterns(fixture).boxed_local()),
];

/// 4,300 endpoints respond at once, and then take 9 s for each request.
async fn slow_down_endpoints(fixture: &Fixture, tenant_count: usize) -> Result<()> {
    let endpoint_count = fixture.scale_count(SLOT_EXHAUSTING_ENDPOINT_COUNT);
    register_endpoints(fixture, tenant_count, endpoint_count).await?;
    // The first round opens connections. The second is short, so no lease is released before the
    // load starts, and the worker still knows every endpoint as healthy.
    for _ in 0..2 {
        publish_to_all_endpoints(fixture).await?;
        fixture.drain_noisy_backlog().await?;
    }
    fixture.noisy.set_receiver_delay(SLOW_RESPONSE_DELAY);
    let load = repeat_at_intervals(Duration::from_secs(12), Duration::from_secs(4), async |_| {
        publish_to_all_endpoints(fixture).await
    });
    fixture.measure(load).await
}

/// 4,300 new endpoints never respond. The load lasts longer than the 15 s timeout of an attempt.
async fn hang_endpoints(fixture: &Fixture, tenant_count: usize) -> Result<()> {
    let endpoint_count = fixture.scale_count(SLOT_EXHAUSTING_ENDPOINT_COUNT);
    register_endpoints(fixture, tenant_count, endpoint_count).await?;
    fixture.noisy.set_receiver_delay(HANG);
    let load = repeat_at_intervals(Duration::from_secs(16), Duration::from_secs(8), async |_| {
        publish_to_all_endpoints(fixture).await
    });
    fixture.measure(load).await
}

/// 32 connections publish batches of 1,000 events without a pause, to one endpoint a tenant.
async fn flood_with_batches(fixture: &Fixture, tenant_count: usize) -> Result<()> {
    register_endpoints(fixture, tenant_count, tenant_count).await?;
    let template = EventTemplate::with_size(SMALL_PAYLOAD_BYTES);
    let load = run_clients(fixture.scale_count(FLOOD_CONNECTION_COUNT), async |client| {
        repeat_at_intervals(LOAD_DURATION, Duration::ZERO, async |_| {
            fixture.noisy.publish_batch(client % tenant_count, 1_000, &template).await
        })
        .await
    });
    fixture.measure(load).await
}

/// 32 connections publish 200 payloads of 4 MiB, to one endpoint a tenant.
async fn flood_with_payloads(fixture: &Fixture, tenant_count: usize) -> Result<()> {
    register_endpoints(fixture, tenant_count, tenant_count).await?;
    let template = EventTemplate::with_size(LARGE_PAYLOAD_BYTES);
    let connection_count = fixture.scale_count(FLOOD_CONNECTION_COUNT);
    let load = run_calls(fixture.scale_count(200), connection_count, async |index| {
        fixture.noisy.publish(Recipients::Tenant(index % tenant_count), &template).await.map(drop)
    });
    fixture.measure(load).await
}

/// Five bursts go to 2,000 endpoints that hang. The receiver responds shortly before the next
/// burst, so that each finds free slots and is limited only by the worker's start rate.
async fn publish_wide_bursts(fixture: &Fixture) -> Result<()> {
    register_endpoints(fixture, 1, fixture.scale_count(2_000)).await?;
    let load = repeat_at_intervals(LOAD_DURATION, Duration::from_secs(2), async |_| {
        fixture.noisy.set_receiver_delay(HANG);
        publish_to_all_endpoints(fixture).await?;
        sleep(Duration::from_millis(1500)).await;
        fixture.noisy.set_receiver_delay(Duration::ZERO);
        Ok(())
    });
    fixture.measure(load).await
}

/// 150 endpoints take 9 s for each request. One payload of 4 MiB goes to all of them, then each
/// gets two of its own, and then one more goes to all.
async fn deliver_large_payloads(fixture: &Fixture) -> Result<()> {
    let endpoint_count = fixture.scale_count(150);
    register_endpoints(fixture, 1, endpoint_count).await?;
    let template = EventTemplate::with_size(LARGE_PAYLOAD_BYTES);
    fixture.noisy.set_receiver_delay(SLOW_RESPONSE_DELAY);
    let publish = async |recipients| fixture.noisy.publish(recipients, &template).await.map(drop);
    let publishes = async {
        publish(Recipients::Tenant(0)).await?;
        run_calls(2 * endpoint_count, DEFAULT_CONCURRENCY, async |index| {
            publish(Recipients::Endpoint(index % endpoint_count)).await
        })
        .await?;
        publish(Recipients::Tenant(0)).await
    };
    let load = async { tokio::try_join!(publishes, sleep(LOAD_DURATION).map(Ok)).map(drop) };
    fixture.measure(load).await
}

/// 100 clients with one read-only portal token list messages of 4 MiB, with their payloads.
async fn list_large_messages(fixture: &Fixture) -> Result<()> {
    fixture.noisy.create_tenants(1).await?;
    let template = EventTemplate::with_size(LARGE_PAYLOAD_BYTES);
    // More than the 16 MiB of one page.
    for _ in 0..6 {
        let is_accepted = fixture.noisy.publish(Recipients::Tenant(0), &template).await?;
        ensure!(is_accepted, "a message of {LARGE_PAYLOAD_BYTES} bytes was rejected");
    }
    let grant = json!({"readOnly": true});
    let access = fixture.noisy.admin_client.post("/auth/app-portal-access/noisy0", grant).await?;
    let token = access["token"].as_str().context("the response has no portal token")?;
    let client = fixture.server.create_client(token);
    let load = run_clients(fixture.scale_count(100), async |_| {
        repeat_at_intervals(LOAD_DURATION, Duration::ZERO, async |_| {
            let path = "/app/noisy0/msg?with_content=true";
            fixture
                .noisy
                .call(&client, Method::GET, path, build_body(String::new()))
                .await
                .map(drop)
        })
        .await
    });
    fixture.measure(load).await
}

/// After one valid payload, a client publishes one of about 300 bytes that is invalid 14 levels
/// down a recursive `oneOf`. A larger scale adds clients, and levels up to 120, which is just
/// within the JSON parser's depth limit.
async fn violate_recursive_schema(fixture: &Fixture) -> Result<()> {
    register_endpoints(fixture, 1, 1).await?;
    // `arg` sorts before `op`, so a validator descends before it can exclude an alternative.
    let alternatives = ["and", "or", "not"].map(|operator| {
        let properties = json!({"arg": {"$ref": "#/$defs/node"}, "op": {"const": operator}});
        json!({"type": "object", "properties": properties, "required": ["op"]})
    });
    let schema = json!({
        "properties": {"root": {"$ref": "#/$defs/node"}},
        "$defs": {"node": {"oneOf": alternatives}},
    });
    fixture.noisy.admin_client.post("/event-type", build_event_type(EVENT_TYPE, schema)).await?;

    let depth = fixture.scale_count(14).clamp(14, 120);
    let root = r#"{"op":"not","arg":"#.repeat(depth) + "0" + &"}".repeat(depth);
    let template = EventTemplate::new(EVENT_TYPE, &format!(r#""root":{root}"#));
    let invalid_publishes = run_clients(fixture.scale_count(1), async |_| {
        repeat_at_intervals(LOAD_DURATION, Duration::from_millis(100), async |_| {
            let is_accepted = fixture.noisy.publish(Recipients::Tenant(0), &template).await?;
            ensure!(!is_accepted, "a payload that violates its schema was accepted");
            Ok(())
        })
        .await
    });
    let load = async {
        let valid = EventTemplate::new(EVENT_TYPE, r#""root":{"op":"not","arg":{"op":"or"}}"#);
        fixture.noisy.publish(Recipients::Tenant(0), &valid).await?;
        invalid_publishes.await
    };
    fixture.measure(load).await
}

/// 1,500 endpoints have filters that fill a request body of 512 KiB, and the server restarts. Then
/// the tenant publishes once a second to one of them, and the sixth time to all.
async fn restart_with_large_filters(fixture: &Fixture) -> Result<()> {
    // With `EVENT_TYPE` and two channels, this is the limit of 4,096 entries.
    const ENTRY_COUNT: usize = 4_093;
    const ENTRY_BYTES: usize = 124;
    let endpoint_count = fixture.scale_count(1_500);
    fixture.noisy.create_tenants(endpoint_count.div_ceil(MAX_ENDPOINTS_PER_TENANT)).await?;
    let text = generate_text(ENTRY_COUNT * ENTRY_BYTES);
    run_calls(endpoint_count, DEFAULT_CONCURRENCY, async |endpoint| {
        // The prefix makes every entry unique, so that a server cannot deduplicate them.
        let prefix = format!("\"{endpoint}.");
        let random_bytes = ENTRY_BYTES + 1 - prefix.len();
        let mut event_types = String::from("[");
        for offset in (0..ENTRY_COUNT).map(|index| index * ENTRY_BYTES) {
            event_types.extend([&prefix, &text[offset..offset + random_bytes], "\","]);
        }
        event_types.extend(["\"", EVENT_TYPE, "\"]"]);
        fixture.noisy.register_endpoint(endpoint, &event_types).await.map(drop)
    })
    .await?;
    fixture.server.restart()?;

    let template = EventTemplate::with_size(SMALL_PAYLOAD_BYTES);
    let load = repeat_at_intervals(LOAD_DURATION, Duration::from_secs(1), async |index| {
        if index == 5 {
            return publish_to_all_endpoints(fixture).await;
        }
        let recipients = Recipients::Endpoint(index % endpoint_count);
        fixture.noisy.publish(recipients, &template).await.map(drop)
    });
    fixture.measure(load).await
}

/// An event type is registered whose schema has 40 patterns with Unicode classes, and four clients
/// publish valid payloads of that type. A larger scale adds event types.
async fn validate_unicode_patterns(fixture: &Fixture) -> Result<()> {
    register_endpoints(fixture, 1, 1).await?;
    let mut properties = Map::new();
    let mut fields = Vec::new();
    for index in 0..40 {
        // Several classes in sequence, because the validator needs no regex for a single one.
        let pattern = format!(r"^\p{{L}}[\p{{L}}\p{{M}} .'-]{{0,{}}}\p{{L}}$", 30 + index);
        properties.insert(format!("name{index}"), json!({"type": "string", "pattern": pattern}));
        fields.push(format!(r#""name{index}":"Zoë""#));
    }
    let load = run_clients(fixture.scale_count(1), async |type_index| {
        let name = format!("noisy.type{type_index}");
        let schema = json!({"title": name, "properties": properties});
        let body = build_body(build_event_type(&name, schema).to_string());
        fixture.noisy.post("/event-type", body).await?;
        let template = EventTemplate::new(&name, &fields.join(","));
        run_clients(4, async |_| {
            repeat_at_intervals(LOAD_DURATION, Duration::from_millis(100), async |_| {
                fixture.noisy.publish(Recipients::Tenant(0), &template).await.map(drop)
            })
            .await
        })
        .await
    });
    fixture.measure(load).await
}

fn build_event_type(name: &str, schema: Value) -> Value {
    json!({"name": name, "description": "", "validate": true, "schemas": {"1": schema}})
}

/// Creates at least `tenant_count` tenants, and spreads `endpoint_count` endpoints over them.
async fn register_endpoints(
    fixture: &Fixture,
    tenant_count: usize,
    endpoint_count: usize,
) -> Result<()> {
    let tenant_count = tenant_count.max(endpoint_count.div_ceil(MAX_ENDPOINTS_PER_TENANT));
    fixture.noisy.create_tenants(tenant_count).await?;
    run_calls(endpoint_count, DEFAULT_CONCURRENCY, async |endpoint| {
        let is_accepted = fixture.noisy.register_endpoint(endpoint, "null").await?;
        ensure!(is_accepted, "endpoint {endpoint} of {endpoint_count} was rejected");
        Ok(())
    })
    .await
}

/// Publishes one small event for each tenant, concurrently.
async fn publish_to_all_endpoints(fixture: &Fixture) -> Result<()> {
    let template = EventTemplate::with_size(SMALL_PAYLOAD_BYTES);
    run_clients(fixture.noisy.count_tenants(), async |tenant| {
        fixture.noisy.publish(Recipients::Tenant(tenant), &template).await.map(drop)
    })
    .await
}

/// Runs `client` concurrently for each index below `count`.
async fn run_clients(count: usize, client: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    run_calls(count, count, client).await
}

/// Runs `call` for each index below `count`, at most `concurrency` at a time.
async fn run_calls(
    count: usize,
    concurrency: usize,
    call: impl AsyncFn(usize) -> Result<()>,
) -> Result<()> {
    let indexes = stream::iter(0..count).map(Ok);
    indexes.try_for_each_concurrent(concurrency, async |index| call(index).await).await
}

/// Runs `call` with 0, 1, 2 and so on, one at a time and at most once in each `interval`, until
/// `duration` has elapsed.
async fn repeat_at_intervals(
    duration: Duration,
    interval: Duration,
    call: impl AsyncFn(usize) -> Result<()>,
) -> Result<()> {
    let deadline = Instant::now() + duration;
    let mut index = 0;
    while Instant::now() < deadline {
        let next_call_at = deadline.min(Instant::now() + interval);
        call(index).await?;
        tokio::time::sleep_until(next_call_at.into()).await;
        index += 1;
    }
    Ok(())
}
