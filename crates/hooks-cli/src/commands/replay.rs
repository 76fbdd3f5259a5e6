//! `hooks replay`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use hooks_dispatch::{Clock, SystemClock};
use hooks_server::wire::{ReplayIn, TaskOut, TaskState, Time};
use serde_json::{Value, json};

use crate::client::{ApiClient, ClientOptions, encode_url_component};
use crate::terminal::{create_progress_bar, print, print_json, print_table};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    /// The application's id or uid
    app: String,

    /// The endpoint's id or uid
    endpoint: String,

    /// Resend this one message, whatever its state: its id or eventId
    #[arg(
        long,
        value_name = "ID",
        conflicts_with = "RangeOptions",
        required_unless_present = "since"
    )]
    message: Option<String>,

    #[command(flatten)]
    range: RangeOptions,

    #[command(flatten)]
    server: ClientOptions,
}

#[derive(clap::Args)]
struct RangeOptions {
    /// Send messages created from this time on: an age such as 2h, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Time>,

    /// Only those created before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Time>,

    /// Which messages in the range to send
    #[arg(long, default_value = "failed")]
    which: ReplaySelection,

    /// Only those of this event type; repeat it for more
    #[arg(long = "type", value_name = "TYPE")]
    event_types: Option<Vec<String>>,

    /// Only those in this channel
    #[arg(long)]
    channel: Option<String>,

    /// Also at-most-once deliveries that may have been sent
    #[arg(long)]
    even_if_sent: bool,

    /// Return once the server has the task, without waiting for it to queue the messages
    #[arg(long)]
    no_wait: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ReplaySelection {
    /// Those that were dropped or dead-lettered
    Failed,
    /// Those that match the endpoint now, and were never routed to it
    Missing,
    /// All that were routed to the endpoint, including delivered ones
    All,
}

impl ReplayArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let client = self.server.build_client()?;
        let app = encode_url_component(&self.app);
        let endpoint = encode_url_component(&self.endpoint);
        if let Some(message) = self.message.as_deref().map(encode_url_component) {
            let path = format!("/app/{app}/msg/{message}/endpoint/{endpoint}/resend");
            let response: Value = client.post(&path, &json!({})).await?;
            if self.server.json {
                print_json(&response)?
            } else {
                print("The message is queued.\n")?
            }
            return Ok(ExitCode::SUCCESS);
        }
        let task =
            self.range.start_replay(&client, &format!("/app/{app}/endpoint/{endpoint}")).await?;
        if self.server.json { print_json(&task) } else { print_task(&task) }?;
        Ok(if task.status == TaskState::Failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

impl RangeOptions {
    async fn start_replay(self, client: &ApiClient, endpoint: &str) -> Result<TaskOut> {
        let route = match self.which {
            ReplaySelection::Failed => "recover",
            ReplaySelection::Missing => "replay-missing",
            ReplaySelection::All => "bulk-replay",
        };
        let request = ReplayIn {
            until: self.until,
            event_types: self.event_types,
            channel: self.channel,
            even_if_sent: self.even_if_sent.then_some(true),
            ..ReplayIn::since(self.since.context("give --since or --message")?)
        };
        let task = client.post(&format!("{endpoint}/{route}"), &request).await?;
        if self.no_wait { Ok(task) } else { wait_for_task(client, task).await }
    }
}

async fn wait_for_task(client: &ApiClient, mut task: TaskOut) -> Result<TaskOut> {
    let bar = create_progress_bar(1000);
    let path = format!("/background-task/{}", encode_url_component(&task.id));
    while task.status == TaskState::Running {
        bar.set_position((task.data.progress * 1000.0) as u64);
        bar.set_message(format!("{} queued", task.data.messages_sent));
        tokio::time::sleep(POLL_INTERVAL).await;
        task = client
            .get(&path)
            .await
            .context("the replay has started, but its progress cannot be read")?;
    }
    bar.finish_and_clear();
    Ok(task)
}

fn print_task(task: &TaskOut) -> Result<()> {
    let state = match task.status {
        TaskState::Running => "running",
        TaskState::Finished => "finished",
        TaskState::Failed => "stopped early",
    };
    let counts = [task.data.examined, task.data.messages_sent, task.data.skipped];
    let [examined, queued, skipped] = counts.map(|count| count.to_string());
    print_table([
        ["TASK", "STATE", "EXAMINED", "QUEUED", "SKIPPED"].map(String::from),
        [task.id.clone(), state.to_owned(), examined, queued, skipped],
    ])
}

fn parse_time(text: &str) -> Result<Time> {
    let relative_time = humantime::parse_duration(text).map(|age| SystemClock.now() - age);
    let time = relative_time.or_else(|_| text.trim().parse());
    time.map(Time).context("give an age such as 2h, or a time such as 2030-01-31T12:00:00Z")
}
