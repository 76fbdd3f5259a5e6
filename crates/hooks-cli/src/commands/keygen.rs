//! `hooks keygen`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use hooks_dispatch::MasterKey;
use hooks_verify::{Scheme, Signer};

use crate::options::create_scheme_parser;

#[derive(clap::Args)]
pub(crate) struct KeygenArgs {
    /// Generate this kind of key instead of a signing key
    #[arg(conflicts_with_all = ["scheme", "asymmetric"])]
    kind: Option<KeyKind>,

    /// The scheme that the key is for
    #[arg(long, value_name = "NAME", default_value = "native", value_parser = create_scheme_parser(), ignore_case = true)]
    scheme: Scheme,

    /// Generate a private key and its public key instead of a shared secret
    #[arg(long)]
    asymmetric: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KeyKind {
    /// The key that seals the secrets in a store
    Master,
}

impl KeygenArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(KeyKind::Master) = self.kind {
            writeln!(io::stdout(), "{}", MasterKey::generate().expose())?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut random = [0; 32];
        getrandom::fill(&mut random).context("the system has no source of randomness")?;
        let secret = if self.asymmetric {
            let describe_unsupported = || format!("{} has only shared secrets", self.scheme.name());
            self.scheme.new_private_key(&random).with_context(describe_unsupported)?
        } else {
            self.scheme.new_secret(&random)
        };

        let mut lines = vec![secret];
        lines.extend(Signer::new(self.scheme, &lines)?.public_keys());
        // In one write, so that `| head -1` cannot close the pipe between the lines.
        io::stdout().write_all((lines.join("\n") + "\n").as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
