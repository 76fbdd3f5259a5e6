//! Delivers each line of a JSON Lines file to a URL, as a signed webhook.
//!
//! ```sh
//! WEBHOOK_SECRET=whsec_… cargo run --example deliver_file -- orders.jsonl https://example.com/hooks
//! ```

mod json_lines;

use std::fs::File;
use std::io::Seek;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hooks_dispatch::{
    DeliveryId, Dispatcher, EndpointConfig, EndpointId, Error, Event, IpNet, MemoryStore, Outcome,
    Policy, Secret, Worker,
};
use hooks_postgres::PostgresStore;
use pico_args::Arguments;

use self::json_lines::{JsonLines, Line};

const USAGE: &str = "\
Usage: WEBHOOK_SECRET=<secret> deliver_file [OPTIONS] FILE URL

Checks that each line of FILE is JSON, then POSTs each to URL, signed, in no particular order.
Exits with 0 only if all were delivered.

  --type TYPE           the event type (default: file.line)
  --allow-network CIDR  a private network that URL may be in, such as 127.0.0.0/8; repeatable
  --postgres URL        keep events and attempts in this database. Whatever else is queued there,
                        such as the rest of an interrupted run, is delivered too
  --key-file FILE       holds the master key of that database: see `hooks keygen master`";

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = Arguments::from_env();
    if args.contains(["-h", "--help"]) {
        println!("{USAGE}");
        return Ok(());
    }
    let options = Options::parse(args, std::env::var("WEBHOOK_SECRET").ok());
    let delivered = run(&options.map_err(|error| anyhow!("{error}\n\n{USAGE}"))?).await?;
    println!("delivered {delivered} events");
    Ok(())
}

pub(crate) struct Options {
    event_type: String,
    networks: Vec<IpNet>,
    postgres: Option<String>,
    key_file: Option<PathBuf>,
    file: PathBuf,
    url: String,
    secret: Secret,
}

impl Options {
    pub(crate) fn parse(mut args: Arguments, secret: Option<String>) -> Result<Self> {
        let options = Self {
            event_type: args.opt_value_from_str("--type")?.unwrap_or_else(|| "file.line".into()),
            networks: args.values_from_str("--allow-network")?,
            postgres: args.opt_value_from_str("--postgres")?,
            key_file: args.opt_value_from_str("--key-file")?,
            file: args.free_from_str().context("FILE is missing")?,
            url: args.free_from_str().context("URL is missing")?,
            secret: secret.context("WEBHOOK_SECRET is not set")?.into(),
        };
        ensure!(args.finish().is_empty(), "there is an unknown option, or an argument too many");
        ensure!(
            options.postgres.is_none() || options.key_file.is_some(),
            "--postgres needs --key-file"
        );
        Ok(options)
    }
}

/// Delivers the file, and returns the number of events. Fails unless all were delivered.
pub(crate) async fn run(options: &Options) -> Result<usize> {
    let mut file =
        File::open(&options.file).with_context(|| format!("cannot open {:?}", options.file))?;
    // Validate first, so that a rerun on a corrected file sends nothing twice.
    JsonLines::new(&file).check_lines().context("nothing was sent")?;
    file.rewind().context("FILE is read twice, so it cannot be a pipe")?;

    let mut lines = JsonLines::new(&file);
    let sender = Sender::start(options).await?;
    let mut total_count = 0;
    let mut failed_count = 0;
    while let Some(chunk) = lines.read_chunk()? {
        total_count += chunk.len();
        failed_count += sender.deliver_lines(&options.event_type, &chunk).await?;
        if options.postgres.is_none() {
            // The in-memory history is never read again, so prune it to bound memory use.
            sender.dispatcher.prune(sender.dispatcher.now()).await?;
        }
    }
    sender.worker.shutdown(Duration::from_secs(10)).await;
    ensure!(failed_count == 0, "{failed_count} of {total_count} events were not delivered");
    Ok(total_count)
}

struct Sender {
    dispatcher: Dispatcher,
    worker: Worker,
    endpoint: EndpointId,
}

impl Sender {
    async fn start(options: &Options) -> Result<Self> {
        let mut builder = match &options.postgres {
            Some(url) => Dispatcher::builder(PostgresStore::connect(url).await?),
            None => Dispatcher::builder(MemoryStore::new()),
        };
        if let Some(path) = &options.key_file {
            let key = std::fs::read_to_string(path).context("cannot read the key file")?;
            builder = builder.master_key(key.parse()?);
        }
        for network in &options.networks {
            builder = builder.allow_network(*network);
        }
        let dispatcher = builder.build().await?;
        // A tenant for this run alone, so that no earlier run's endpoint gets its events.
        let tenant = dispatcher.create_tenant(Default::default()).await?;
        let dispatcher = dispatcher.tenant(tenant.id);

        // The command is interactive, so retries end after seconds rather than days.
        let mut policy = Policy::table([1, 2, 4].map(Duration::from_secs));
        policy.breaker = None;
        let config = EndpointConfig::new(&options.url)?.secret(options.secret.clone());
        let endpoint = match dispatcher.register(config.policy(policy)).await {
            Err(Error::Blocked(blocked)) => {
                bail!("URL is not public: add --allow-network {}", IpNet::from(blocked.address))
            }
            registered => registered?.id,
        };
        Ok(Self { worker: dispatcher.start_worker(), dispatcher, endpoint })
    }

    /// Publishes `lines`, waits for their deliveries to end, and returns the number that failed.
    async fn deliver_lines(&self, event_type: &str, lines: &[Line]) -> Result<usize> {
        let events = lines.iter().map(|line| Event::new(event_type, line.json.clone()));
        let mut failed_count = 0;
        for (line, published) in lines.iter().zip(self.dispatcher.publish_all(events).await) {
            let event = published.with_context(|| format!("line {}", line.number))?.id;
            let id = DeliveryId { event, endpoint: self.endpoint };
            let Some(reason) = self.dispatcher.outcome(id).await?.state.reason() else { continue };
            let last = match self.dispatcher.attempts(id).await?.pop().map(|last| last.outcome) {
                Some(Outcome::Answered(response)) => response.status.to_string(),
                Some(Outcome::Failed(failure)) => failure.detail,
                None => "never tried".into(),
            };
            eprintln!("line {}: {reason} ({last})", line.number);
            failed_count += 1;
        }
        Ok(failed_count)
    }
}
