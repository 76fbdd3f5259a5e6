//! `hooks status`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use hooks_server::wire::{
    BacklogOut, BreakerOut, DeliveryStatsOut, EndpointHealthOut, EndpointStatusOut, StatusOut, Time,
};

use crate::client::{ClientOptions, encode_url_component};
use crate::terminal::{print, print_json, print_table};

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// Show one endpoint of this application: its id or uid
    #[arg(requires = "endpoint")]
    app: Option<String>,

    /// That endpoint's id or uid
    endpoint: Option<String>,

    #[command(flatten)]
    server: ClientOptions,
}

impl StatusArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let client = self.server.build_client()?;
        let json = self.server.json;
        if let Some((app, endpoint)) = self.app.zip(self.endpoint) {
            let path = format!(
                "/app/{}/endpoint/{}/health",
                encode_url_component(&app),
                encode_url_component(&endpoint)
            );
            let health: EndpointHealthOut = client.get(&path).await?;
            if json { print_json(&health) } else { print_endpoints(vec![health]) }?;
        } else {
            let status: StatusOut = client.get("/status").await?;
            if json { print_json(&status) } else { print_status(status) }?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_status(status: StatusOut) -> Result<()> {
    let DeliveryStatsOut { delivered, failed, failed_attempts } = status.last_hour;
    let last_hour_summary =
        format!("{delivered} delivered, {failed} failed, {failed_attempts} failed attempts");
    let rows = [
        ("version", status.version),
        ("unfinished", status.backlog.count.to_string()),
        ("oldest due", format_oldest_due(status.backlog)),
        ("last hour", last_hour_summary),
    ];
    print_table(rows.map(|(name, value)| [name.to_owned(), value]))?;
    if status.troubled_endpoints.is_empty() {
        return Ok(print("\nNo endpoint is failing.\n")?);
    }
    print("\nFailing endpoints:\n")?;
    print_endpoints(status.troubled_endpoints)
}

fn print_endpoints(endpoints: Vec<EndpointHealthOut>) -> Result<()> {
    let headings =
        ["APP", "ENDPOINT", "STATE", "FAILURES", "SINCE", "HELD UNTIL", "UNFINISHED", "URL"];
    let rows = endpoints.into_iter().map(|endpoint| {
        let state = match (endpoint.state, endpoint.breaker) {
            (EndpointStatusOut::Enabled, BreakerOut::Closed) => "enabled",
            (EndpointStatusOut::Enabled, BreakerOut::Open) => "breaker open",
            (EndpointStatusOut::Disabled, _) => "disabled",
            (EndpointStatusOut::Unavailable, _) => "unavailable",
        };
        [
            endpoint.app_id,
            endpoint.endpoint_id,
            state.to_owned(),
            endpoint.consecutive_failures.to_string(),
            format_time(endpoint.failing_since),
            format_time(endpoint.held_until),
            endpoint.backlog.count.to_string(),
            endpoint.url,
        ]
    });
    print_table([headings.map(String::from)].into_iter().chain(rows))
}

fn format_oldest_due(backlog: BacklogOut) -> String {
    let format_age = |seconds| humantime::format_duration(Duration::from_secs(seconds as u64));
    let bound = if backlog.oldest_due_capped { "at least " } else { "" };
    backlog
        .oldest_due_seconds
        .map_or("-".to_owned(), |seconds: f64| format!("{bound}{} ago", format_age(seconds)))
}

fn format_time(time: Option<Time>) -> String {
    time.map_or("-".to_owned(), |time| humantime::format_rfc3339_seconds(time.0.into()).to_string())
}
