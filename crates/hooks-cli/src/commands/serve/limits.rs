//! The memory budget and the rate limits.

use std::str::FromStr;

use bytesize::ByteSize;
use hooks_dispatch::Builder;
use hooks_server::{RateLimit, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct LimitOptions {
    /// The memory for payloads, request and response bodies, and caches, such as 512MiB [default:
    /// 256MiB, or 16 times the payload limit if that is more]
    #[arg(long, env = "HOOKS_MEMORY_BUDGET", value_name = "SIZE", value_parser = parse_size)]
    memory_budget: Option<usize>,

    /// The limit on requests with one application's portal tokens, or `none` [default: 1000/10s]
    #[arg(long, env = "HOOKS_PORTAL_RATE_LIMIT", value_name = "N/DURATION")]
    portal_rate_limit: Option<RateOption>,

    /// The limit on changes with one application's portal tokens, or `none` [default: 3000/10m]
    #[arg(long, env = "HOOKS_PORTAL_CHANGE_LIMIT", value_name = "N/DURATION")]
    portal_change_limit: Option<RateOption>,

    /// The limit on invalid tokens from one address, or `none` [default: 300/1m]
    #[arg(long, env = "HOOKS_FAILED_AUTH_LIMIT", value_name = "N/DURATION")]
    failed_auth_limit: Option<RateOption>,

    /// The limit on messages for one application, such as 500/1s [default: none]
    #[arg(long, env = "HOOKS_PUBLISH_RATE_LIMIT", value_name = "N/DURATION")]
    publish_rate_limit: Option<RateOption>,
}

impl LimitOptions {
    pub(super) fn configure_dispatcher(&self, builder: Builder) -> Builder {
        match self.memory_budget {
            Some(bytes) => builder.memory_budget(bytes),
            None => builder,
        }
    }

    pub(super) fn configure_server(&self, settings: &mut Settings) {
        for (option, setting) in [
            (self.portal_rate_limit, &mut settings.portal_rate_limit),
            (self.portal_change_limit, &mut settings.portal_change_limit),
            (self.failed_auth_limit, &mut settings.failed_auth_limit),
            (self.publish_rate_limit, &mut settings.publish_rate_limit),
        ] {
            if let Some(RateOption(limit)) = option {
                *setting = limit;
            }
        }
    }
}

/// A rate limit such as `100/1s` or `100/s`, or `none`.
#[derive(Clone, Copy)]
struct RateOption(Option<RateLimit>);

impl FromStr for RateOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        let advice = "give a count and a period, such as `100/1s`, or `none`";
        let (count, period) = text.split_once('/').ok_or(advice)?;
        let count =
            count.trim().parse().map_err(|error| format!("count {count:?}: {error}; {advice}"))?;
        let implicit_number = if period.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        let period = humantime::parse_duration(&format!("{implicit_number}{}", period.trim()))
            .map_err(|error| format!("period {period:?}: {error}; {advice}"))?;
        RateLimit::new(count, period).map(Some).map(Self).map_err(|error| error.to_string())
    }
}

/// Parses a number of bytes, with an optional unit such as `MB` or `MiB`.
pub(super) fn parse_size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse::<ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    size.ok_or_else(|| "give a number of bytes, or a size such as `512MiB` or `2GB`".to_owned())
}
