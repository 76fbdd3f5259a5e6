//! `hooks completions`

use std::process::ExitCode;

use clap_complete::Shell;

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    /// The shell that the script is for
    shell: Shell,
}

impl CompletionsArgs {
    pub(super) fn run(self, mut command: clap::Command) -> anyhow::Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "hooks", &mut script);
        terminal::print(script)?;
        Ok(ExitCode::SUCCESS)
    }
}
