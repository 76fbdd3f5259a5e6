//! A request described on the command line.

use std::io::{self, IsTerminal};

use anyhow::Context;
use http::Method;

use super::files::read_bounded;
use super::headers::HeaderOptions;

/// Larger than any scheme's own limit.
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct RequestOptions {
    #[command(flatten)]
    pub(crate) headers: HeaderOptions,

    /// The request's method
    #[arg(long, default_value = "POST")]
    pub(crate) method: Method,

    /// The absolute URL that the sender addresses, for schemes that sign it
    #[arg(long)]
    url: Option<String>,

    /// The time, in Unix seconds [default: the system clock]
    #[arg(long, value_name = "UNIX")]
    now: Option<i64>,
}

impl RequestOptions {
    pub(crate) fn url(&self) -> &str {
        self.url.as_deref().unwrap_or_default().trim()
    }

    pub(crate) fn get_time(&self) -> i64 {
        self.now.unwrap_or_else(hooks_verify::now)
    }

    /// Reads standard input, byte for byte.
    pub(crate) fn read_body(&self) -> anyhow::Result<Vec<u8>> {
        if io::stdin().is_terminal() {
            eprintln!("reading the body from standard input");
        }
        read_bounded(io::stdin(), MAX_BODY_BYTES).context("cannot read the body")
    }
}
