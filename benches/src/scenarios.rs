//! The rows of the table. The counts make a run last a second or two on two cores.

use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hooks_dispatch::{EndpointConfig, Policy, StatusCode, Transformation};
use hooks_test_support::store_fixture::StoreKind;

use crate::report::Measurements;
use crate::workload::{FirstAttemptFailures, SignatureKind, Workload};
use crate::{
    api, backlog, binary, ceiling, history, isolation, latency, network_delay, noisy_tenants,
    ordering_keys, pruning, sender, streams,
};

const DEFAULT: Workload = Workload::DEFAULT;
const TEN_ENDPOINTS: Workload = Workload { events: 20_000, fan_out: 10, ..DEFAULT };
/// Idempotency keys as the SDKs send them, and the server's default signature scheme.
const SERVER_WORKLOAD: Workload =
    Workload { keyed: true, signature: SignatureKind::Standard, ..DEFAULT };

/// Adds a header, and changes the payload so that it is written again. The receiver needs its size
/// to stay the same.
const SMALL_SCRIPT: &str = "function handler(webhook) {
    webhook.payload.data = webhook.payload.data.slice(0, -4) + 'done';
    webhook.headers = {'x-type': webhook.eventType};
    return webhook;
}";

pub(crate) struct Scenario {
    pub(crate) name: String,
    /// What the ceiling sends. A scenario without one is its own control, and runs once.
    pub(crate) ceiling: Option<Workload>,
    run: Box<dyn Fn() -> LocalBoxFuture<'static, Result<Measurements>>>,
}

impl Scenario {
    pub(crate) fn is_default(&self) -> bool {
        !["wide/", "large/", "noisy/"].iter().any(|group| self.name.starts_with(group))
    }

    pub(crate) fn run(&self) -> impl Future<Output = Result<Measurements>> {
        (self.run)()
    }
}

/// Every scenario, with `scale` times its usual number of events.
pub(crate) fn list_all(scale: f64) -> Vec<Scenario> {
    let mut all = Vec::new();
    for (group, add) in [
        ("", add_default_rows as fn(&mut RowBuilder)),
        ("wide/", add_wide_rows),
        ("large/", add_large_rows),
        ("noisy/", add_noisy_rows),
    ] {
        for store_kind in StoreKind::ALL {
            add(&mut RowBuilder { all: &mut all, group, store_kind, scale });
        }
    }
    all
}

fn add_default_rows(rows: &mut RowBuilder) {
    rows.add_library_row("one-endpoint", DEFAULT);
    rows.add_library_row("oauth", Workload { oauth: true, ..DEFAULT });
    rows.add_library_row("ten-endpoints", TEN_ENDPOINTS);
    rows.add_library_row("filter", Workload { endpoint: add_filter, ..DEFAULT });
    rows.add_library_row("filter-ten", Workload { endpoint: add_filter, ..TEN_ENDPOINTS });
    rows.add_library_row("batched", Workload { endpoint: EndpointConfig::batched, ..DEFAULT });
    rows.add_library_row(
        "batched-ten",
        Workload { endpoint: EndpointConfig::batched, ..TEN_ENDPOINTS },
    );
    if rows.store_kind != StoreKind::Memory {
        rows.add_throughput_row("server-one-endpoint", SERVER_WORKLOAD, api::measure_throughput);
        let ten = Workload {
            events: TEN_ENDPOINTS.events,
            fan_out: TEN_ENDPOINTS.fan_out,
            ..SERVER_WORKLOAD
        };
        rows.add_throughput_row("server-ten-endpoints", ten, api::measure_throughput);
        let filter = Workload { endpoint: add_filter, ..SERVER_WORKLOAD };
        rows.add_throughput_row("server-filter", filter, api::measure_throughput);
        let script = Workload {
            endpoint: |config| config.transformation(Transformation::new(SMALL_SCRIPT)),
            ..SERVER_WORKLOAD
        };
        rows.add_throughput_row("server-script", script, api::measure_throughput);
    }
    if rows.store_kind == StoreKind::Postgres {
        rows.add_row_without_ceiling("latency", latency::run);
        rows.add_row_without_ceiling("isolation", isolation::run);
    }
}

/// Adds a filter of two tests that selects every event, so that the rate compares with a plain row.
fn add_filter(config: EndpointConfig) -> EndpointConfig {
    config.payload_filter(r#"int(payload.n) >= 0 && payload.data != "none""#)
}

fn add_wide_rows(rows: &mut RowBuilder) {
    let with_payload_size = |events, payload_bytes| Workload { events, payload_bytes, ..DEFAULT };
    let with_delay =
        |events, millis| Workload { events, delay: Duration::from_millis(millis), ..DEFAULT };
    let with_signature = |events, signature| Workload { events, signature, ..DEFAULT };
    let with_endpoint_mode = |endpoint| Workload { events: 30_000, endpoint, ..DEFAULT };

    rows.add_library_row("https", Workload { tls: true, ..DEFAULT });
    rows.add_library_row("100-b", with_payload_size(DEFAULT.events, 100));
    rows.add_library_row("64-kib", with_payload_size(3_000, 64 << 10));
    rows.add_library_row("1-mib", with_payload_size(200, 1 << 20));
    rows.add_library_row("hot-endpoint", Workload { tenants: 1, ..DEFAULT });
    rows.add_library_row("5000-tenants", Workload { tenants: 5_000, ..DEFAULT });
    rows.add_library_row(
        "fan-out-1000",
        Workload { events: 200, tenants: 1, fan_out: 1_000, ..DEFAULT },
    );
    rows.add_library_row("20-ms-receivers", with_delay(DEFAULT.events, 20));
    rows.add_library_row("100-ms-receivers", with_delay(30_000, 100));
    let slow_https = Workload { tls: true, ..with_delay(30_000, 100) };
    rows.add_library_row("100-ms-https-http1", slow_https);
    rows.add_library_row("100-ms-https-http2", Workload { http2: true, ..slow_https });
    // Three in seven fail once, which is 30% of attempts. The preset retries at once.
    let failures =
        Some(FirstAttemptFailures { status: StatusCode::INTERNAL_SERVER_ERROR, in_seven: 3 });
    let endpoint = |config: EndpointConfig| config.policy(Policy::persistent());
    rows.add_library_row("30%-failing", Workload { failures, endpoint, ..DEFAULT });
    rows.add_library_row(
        "failing-ten",
        Workload { events: 4_000, failures, endpoint, ..TEN_ENDPOINTS },
    );
    rows.add_library_row(
        "20-ms-ten",
        Workload { events: 5_000, delay: Duration::from_millis(20), ..TEN_ENDPOINTS },
    );
    rows.add_library_row(
        "1000-publishers",
        Workload { publishers: 1_000, events: 40_000, ..DEFAULT },
    );
    // More than a worker holds leases for.
    rows.add_library_row(
        "10000-endpoints",
        Workload { events: 4_000, tenants: 1_000, ..TEN_ENDPOINTS },
    );
    rows.add_library_row("lone-publisher", Workload { events: 3_000, publishers: 1, ..DEFAULT });
    rows.add_library_row("idempotency-keys", Workload { keyed: true, ..DEFAULT });
    rows.add_library_row("standard", with_signature(DEFAULT.events, SignatureKind::Standard));
    rows.add_library_row(
        "standard-ed25519",
        with_signature(20_000, SignatureKind::StandardEd25519),
    );
    rows.add_library_row(
        "rfc9421-hmac",
        with_signature(DEFAULT.events, SignatureKind::Rfc9421Hmac),
    );
    rows.add_library_row("rfc9421-ed25519", with_signature(20_000, SignatureKind::Rfc9421Ed25519));
    rows.add_library_row("at-most-once", with_endpoint_mode(EndpointConfig::at_most_once));
    rows.add_library_row("ordered", with_endpoint_mode(EndpointConfig::ordered));
    rows.add_throughput_row(
        "ordering-keys",
        ordering_keys::THOUSAND_KEYS,
        ordering_keys::compare_with_one_key,
    );
    rows.add_throughput_row("two-workers", DEFAULT, sender::measure_two_nodes);
    rows.add_throughput_row("backlog", DEFAULT, backlog::measure_drain);
    let failures = Some(FirstAttemptFailures { status: StatusCode::BAD_REQUEST, in_seven: 7 });
    rows.add_throughput_row("replay", Workload { failures, ..DEFAULT }, backlog::measure_replay);
    rows.add_throughput_row("pruning", Workload { events: 200_000, ..DEFAULT }, pruning::run);
    rows.add_throughput_row(
        "pruning-ten",
        Workload { events: 30_000, ..TEN_ENDPOINTS },
        pruning::run,
    );
    rows.add_row_without_ceiling("processor", streams::run);
    if rows.store_kind == StoreKind::Memory {
        rows.add_throughput_row(
            "hooks-send",
            Workload { tenants: 1, ..DEFAULT },
            binary::measure_send_command,
        );
        rows.add_throughput_row("hyper-without-pool", DEFAULT, |_, workload| {
            ceiling::measure_unpooled(workload)
        });
    } else {
        let large = Workload { events: 3_000, payload_bytes: 64 << 10, ..SERVER_WORKLOAD };
        rows.add_throughput_row("server-64-kib", large, api::measure_throughput);
        let large = Workload { events: 200, payload_bytes: 1 << 20, ..SERVER_WORKLOAD };
        rows.add_throughput_row("server-1-mib", large, api::measure_throughput);
        rows.add_throughput_row(
            "outbox",
            Workload { events: 30_000, ..DEFAULT },
            backlog::measure_outbox,
        );
    }
    if rows.store_kind == StoreKind::Postgres {
        rows.add_throughput_row(
            "1-ms-away",
            Workload { events: 30_000, ..DEFAULT },
            network_delay::run,
        );
    }
}

fn add_large_rows(rows: &mut RowBuilder) {
    if rows.store_kind == StoreKind::Memory {
        return;
    }
    rows.add_row_without_ceiling("history", history::run);
    rows.add_throughput_row("five-million-stored", DEFAULT, history::publish_on_top);
    rows.add_row_without_ceiling("five-million-queued", api::measure_backlog_startup);
    let quiet = Workload { events: 10_000, tenants: 10_000, fan_out: 10, ..SERVER_WORKLOAD };
    rows.add_throughput_row("100000-endpoints", quiet, api::measure_throughput);
    let store_kind = rows.store_kind;
    let event_count = (1e6 * rows.scale) as usize;
    for (name, key_count) in [("million-behind-one-key", 1), ("million-keys", event_count)] {
        let run = move || {
            ordering_keys::measure_beside_failing_keys(store_kind, event_count, key_count)
                .boxed_local()
        };
        rows.add(name, None, Box::new(run));
    }
}

fn add_noisy_rows(rows: &mut RowBuilder) {
    let RowBuilder { store_kind, scale, .. } = *rows;
    if store_kind == StoreKind::Memory {
        return;
    }
    for &workload in hooks_noisy_tenants::WORKLOADS {
        let run = move || noisy_tenants::run(store_kind, workload, scale).boxed_local();
        rows.add(workload.name, None, Box::new(run));
    }
}

/// Adds the scenarios of one group on one backend.
struct RowBuilder<'a> {
    all: &'a mut Vec<Scenario>,
    group: &'static str,
    store_kind: StoreKind,
    scale: f64,
}

impl RowBuilder<'_> {
    fn add_library_row(&mut self, name: &str, workload: Workload) {
        self.add_throughput_row(name, workload, sender::measure_throughput);
    }

    fn add_throughput_row<F>(
        &mut self,
        name: &str,
        workload: Workload,
        run: fn(StoreKind, Workload) -> F,
    ) where
        F: Future<Output = Result<Measurements>> + 'static,
    {
        let events = (workload.events as f64 * self.scale).ceil() as usize;
        let store_kind = self.store_kind;
        let scaled = Workload { events, ..workload };
        self.add(
            name,
            Some(workload.to_ceiling_workload()),
            Box::new(move || run(store_kind, scaled).boxed_local()),
        );
    }

    fn add_row_without_ceiling<F>(&mut self, name: &str, run: fn(StoreKind) -> F)
    where
        F: Future<Output = Result<Measurements>> + 'static,
    {
        let store_kind = self.store_kind;
        self.add(name, None, Box::new(move || run(store_kind).boxed_local()));
    }

    fn add(
        &mut self,
        name: &str,
        ceiling: Option<Workload>,
        run: Box<dyn Fn() -> LocalBoxFuture<'static, Result<Measurements>>>,
    ) {
        let name = format!("{}{}/{name}", self.group, self.store_kind);
        self.all.push(Scenario { name, ceiling, run });
    }
}
