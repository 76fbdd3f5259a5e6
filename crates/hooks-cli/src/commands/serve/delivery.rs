//! The dispatcher's settings.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use hooks_dispatch::{Builder, HeaderValue, Policy};

use super::limits::parse_size;
use crate::options::RetrySchedule;

#[derive(clap::Args)]
#[command(next_help_heading = "Delivery")]
pub(super) struct DeliveryOptions {
    /// The delay before each retry, or `none`, for endpoints with no policy of their own [default:
    /// 5s,5m,30m,2h,5h,10h,14h,20h,24h]
    #[arg(long, env = "HOOKS_RETRY_SCHEDULE", value_name = "DELAYS")]
    retry_schedule: Option<RetrySchedule>,

    /// The timeout for each attempt
    #[arg(long, env = "HOOKS_TIMEOUT", value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    timeout: Duration,

    /// How long a message is kept after its last delivery ended, or `forever`
    ///
    /// It is saved in the store and applies to every node. Without this option the stored value is
    /// unchanged; a new store starts with 30d.
    #[arg(long, env = "HOOKS_RETENTION", value_name = "DURATION", value_parser = parse_retention)]
    retention: Option<Duration>,

    /// Repeat the webhook-* signature headers under their svix-* names
    #[arg(long, env = "HOOKS_SVIX_HEADERS", value_parser = BoolishValueParser::new())]
    svix_headers: bool,

    /// The maximum payload size
    #[arg(long, env = "HOOKS_PAYLOAD_LIMIT", value_name = "SIZE", default_value = "4MiB", value_parser = parse_size)]
    pub(super) payload_limit: usize,

    /// The maximum number of requests in flight [default: the lesser of 4096 and half the file
    /// limit]
    #[arg(long, env = "HOOKS_MAX_IN_FLIGHT", value_name = "N")]
    max_in_flight: Option<usize>,

    /// The User-Agent of deliveries [default: hooks/ and the version]
    #[arg(long, env = "HOOKS_USER_AGENT", value_name = "TEXT")]
    user_agent: Option<HeaderValue>,
}

impl DeliveryOptions {
    pub(super) fn configure(&self, mut builder: Builder) -> Builder {
        builder = builder.filter_engine(hooks_cel::Cel);
        if let Some(schedule) = &self.retry_schedule {
            builder = builder.policy(Policy::standard().waits(schedule.0.clone()));
        }
        #[cfg(unix)]
        {
            builder = builder.transformer(create_transformer());
        }
        if let Some(retention) = self.retention {
            builder = builder.retention(retention);
        }
        if let Some(requests) = self.max_in_flight {
            builder = builder.max_in_flight(requests);
        }
        if let Some(user_agent) = &self.user_agent {
            builder = builder.user_agent(user_agent.clone());
        }
        builder
            .timeout(self.timeout)
            .svix_headers(self.svix_headers)
            .payload_limit(self.payload_limit)
    }
}

/// Runs scripts in child processes of this executable.
#[cfg(unix)]
fn create_transformer() -> hooks_script::JavaScript {
    let program = if cfg!(target_os = "linux") {
        // This path stays valid when an upgrade replaces the file.
        "/proc/self/exe".into()
    } else {
        std::env::current_exe().unwrap_or_else(|_| "hooks".into())
    };
    hooks_script::JavaScript::with_args(program, ["script-engine"])
}

fn parse_retention(text: &str) -> Result<Duration, String> {
    if text == "forever" {
        return Ok(Duration::MAX);
    }
    let advice = "give a duration such as `30d`, or `forever` to keep every message";
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err(format!("zero would delete all history; {advice}")),
        Ok(retention) => Ok(retention),
        Err(error) => Err(format!("{error}; {advice}")),
    }
}

/// Describes the result of `Dispatcher::get_retention`, in units that `--retention` accepts.
pub(super) fn format_retention(retention: Option<Duration>) -> String {
    const SECONDS_PER_DAY: u64 = 24 * 60 * 60;
    match retention {
        None => "not set, so nothing is pruned: start once with --retention".to_owned(),
        Some(Duration::MAX) => "forever".to_owned(),
        // humantime would print 90 days as months, days, hours, minutes and seconds.
        Some(retention)
            if retention.subsec_nanos() == 0
                && retention.as_secs().is_multiple_of(SECONDS_PER_DAY) =>
        {
            format!("{}d", retention.as_secs() / SECONDS_PER_DAY)
        }
        Some(retention) => humantime::format_duration(retention).to_string(),
    }
}
