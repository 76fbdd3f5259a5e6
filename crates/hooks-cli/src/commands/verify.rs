//! `hooks verify`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use hooks_verify::{Error, Field, Request};

use crate::options::{RequestOptions, VerifierOptions};

#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    verifier: VerifierOptions,
    #[command(flatten)]
    request: RequestOptions,
}

impl VerifyArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let verifier = self.verifier.build_verifier()?;
        let options = self.request;
        let headers = &options.headers.read()?;
        let request = Request { method: options.method.as_str(), url: options.url(), headers };
        let (output, exit_code) =
            match verifier.explain(request, &options.read_body()?, options.get_time()) {
                None => ("valid".into(), ExitCode::SUCCESS),
                Some(explanation) if explanation.error == Error::Missing(Field::Url) => {
                    bail!("this signature covers the URL: give the absolute one with --url")
                }
                Some(explanation) => (format!("refused: {explanation}"), ExitCode::FAILURE),
            };
        writeln!(io::stdout(), "{output}")?;
        Ok(exit_code)
    }
}
