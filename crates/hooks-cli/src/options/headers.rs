//! Request headers in curl's syntax.

use anyhow::Context;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::files::read_lines;

#[derive(clap::Args)]
pub(crate) struct HeaderOptions {
    /// A header of the request, or @PATH for a file with one per line; repeat it for more
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
}

impl HeaderOptions {
    pub(crate) fn read(&self) -> anyhow::Result<HeaderMap> {
        let mut lines = Vec::new();
        for argument in &self.header {
            match argument.strip_prefix('@') {
                Some(path) => lines.extend(read_lines(path.as_ref())?),
                None => lines.push(argument.clone()),
            }
        }
        let mut headers = HeaderMap::new();
        for (index, line) in lines.iter().enumerate() {
            // The error gives the header's number, since its text may contain a credential.
            let invalid = || format!("header {} is not of the form 'Name: value'", index + 1);
            let (name, value) = parse_header(line).with_context(invalid)?;
            headers.try_append(name, value).context("there are too many headers")?;
        }
        Ok(headers)
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}
