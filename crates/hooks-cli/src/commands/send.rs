//! `hooks send`

mod input;
mod report;
mod sender;
mod transport;
mod values;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hooks_dispatch::{
    Dispatcher, EndpointConfig, Event, HttpTransport, IpNet, MemoryStore, MessageSignature, Policy,
    Rate, Signing, StandardVersion, Transport,
};
use http::Uri;

use self::input::InputFile;
use self::report::SendReport;
use self::sender::FileSender;
use self::transport::InteractiveTransport;
use crate::options::{HeaderOptions, NetworkOptions, RetrySchedule, SecretOptions};
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct SendArgs {
    /// Where to POST each event
    url: String,

    /// JSON values, each an event: one per line, or spread over several [default: standard input]
    ///
    /// If the input is a single array, each item is an event.
    file: Option<PathBuf>,

    /// Send a single array as one event
    #[arg(long)]
    whole: bool,

    /// Send each item of a single array as an event, even from a .jsonl file
    #[arg(long, conflicts_with = "whole")]
    each: bool,

    /// The events' type
    #[arg(long = "type", value_name = "TYPE", default_value = "event")]
    event_type: String,

    /// How requests are signed
    #[arg(long, value_name = "NAME", default_value = "native", ignore_case = true)]
    scheme: SendScheme,

    /// The secret is a private key, as from `hooks keygen --asymmetric`
    #[arg(long)]
    asymmetric: bool,

    #[command(flatten)]
    secret: SecretOptions,

    #[command(flatten)]
    headers: HeaderOptions,

    /// The delay before each retry of a 429, a 5xx or no response; or `none`
    #[arg(long, value_name = "DELAYS", default_value = "1s,2s,4s")]
    retry_schedule: RetrySchedule,

    /// The timeout for each attempt
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,

    /// The maximum number of requests in flight
    #[arg(long, value_name = "N", default_value = "32")]
    concurrency: NonZeroU32,

    /// The maximum number of requests per second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    /// Send each event only when the one before it has ended
    #[arg(long, conflicts_with = "concurrency")]
    ordered: bool,

    /// Write the events that were not delivered to this new file, to send again later
    #[arg(long, value_name = "PATH")]
    failed: Option<PathBuf>,

    /// Check the input and the options, and send nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    network: NetworkOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SendScheme {
    Native,
    Standard,
    Rfc9421,
}

impl SendArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let sender = self.build_sender().await?;
        let split = if self.each || self.whole { Some(self.each) } else { None };
        let input = InputFile::open_and_validate(self.file.as_deref(), split)
            .context("nothing was sent")?;
        if input.is_split() && !self.each {
            eprintln!("each item of the array is an event; --whole sends it as one");
        }
        if self.dry_run {
            print(format!("would send {}\n", report::format_event_count(input.event_count)))?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut report = SendReport::new(input.event_count, self.failed.as_deref())?;
        sender.deliver_all(input.read_values()?, &mut report).await?;
        report.finish()
    }

    async fn build_sender(&self) -> Result<FileSender> {
        Event::new(&self.event_type, "").check(0)?;
        let secrets = self.secret.read()?;
        let (old_secret, new_secret) = match &secrets[..] {
            [only] => (only, None),
            [new, old] => (old, Some(new)),
            _ => bail!("send signs with one secret, or two during a rotation"),
        };
        let config = self.build_endpoint_config()?.secret(old_secret.as_str());
        let builder = Dispatcher::builder(MemoryStore::new()).timeout(self.timeout);
        let transport = InteractiveTransport(self.build_transport(config.url.uri())?);
        let dispatcher = builder.transport(transport).build().await?;
        let endpoint = dispatcher.register(config).await?.id;
        if let Some(secret) = new_secret {
            dispatcher
                .rotate_secret_to(endpoint, Some(secret.as_str().into()), Duration::MAX)
                .await?;
        }
        Ok(FileSender { dispatcher, endpoint, event_type: self.event_type.clone() })
    }

    fn build_endpoint_config(&self) -> Result<EndpointConfig> {
        let mut policy = Policy::table(self.retry_schedule.0.clone());
        // The user is waiting for the result, so no circuit breaker may delay events.
        policy.breaker = None;
        let mut config = EndpointConfig::new(&self.url)?
            .signing(self.select_signing()?)
            .policy(policy)
            .max_in_flight(self.concurrency.get());
        config.mode.ordered = self.ordered;
        config.rate_limit = self.rate.map(|rate| Rate::per_second(rate.get()));
        let headers = self.headers.read()?;
        ensure!(headers.len() == headers.keys_len(), "a header is given twice");
        for (name, value) in &headers {
            config.headers.set(name.as_str(), str::from_utf8(value.as_bytes())?)?;
        }
        Ok(config)
    }

    fn select_signing(&self) -> Result<Signing> {
        Ok(match (self.scheme, self.asymmetric) {
            (SendScheme::Native, false) => Signing::Native,
            (SendScheme::Native, true) => bail!("--asymmetric is for standard and rfc9421"),
            (SendScheme::Standard, false) => Signing::Standard(StandardVersion::V1),
            (SendScheme::Standard, true) => Signing::Standard(StandardVersion::V1a),
            (SendScheme::Rfc9421, asymmetric) => {
                MessageSignature { hmac: !asymmetric, ..Default::default() }.into()
            }
        })
    }

    /// Allows loopback without `--allow-network` if `uri` itself names it: the user typed that
    /// address.
    fn build_transport(&self, uri: &Uri) -> Result<HttpTransport> {
        let transport = self.network.build_transport(&[])?;
        match transport.check(uri).map_err(|blocked| blocked.address) {
            Ok(()) => Ok(transport),
            Err(address) if address.is_loopback() => {
                self.network.build_transport(&["127.0.0.0/8".parse()?, "::1/128".parse()?])
            }
            Err(address) => {
                bail!("the URL is not public: add --allow-network {}", IpNet::from(address))
            }
        }
    }
}
