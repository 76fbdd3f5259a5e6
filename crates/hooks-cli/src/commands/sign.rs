//! `hooks sign`

use std::io::{self, Write};
use std::process::ExitCode;

use hooks_verify::Message;

use crate::options::{RequestOptions, SchemeOptions};

#[derive(clap::Args)]
pub(crate) struct SignArgs {
    #[command(flatten)]
    scheme: SchemeOptions,
    #[command(flatten)]
    request: RequestOptions,

    /// The delivery's id [default: a random one]
    #[arg(long)]
    id: Option<String>,
}

impl SignArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let signer = self.scheme.build_signer()?;
        let options = self.request;
        let mut headers = options.headers.read()?;
        let message = Message {
            id: &self.id.map_or_else(generate_id, Ok)?,
            body: &options.read_body()?,
            timestamp: options.get_time(),
            method: options.method.as_str(),
            url: options.url(),
        };
        signer.sign(&message, &mut headers)?;

        let mut stdout = io::stdout().lock();
        for (name, value) in &headers {
            writeln!(stdout, "{name}: {}", String::from_utf8_lossy(value.as_bytes()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn generate_id() -> Result<String, getrandom::Error> {
    Ok(format!("msg_{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}
