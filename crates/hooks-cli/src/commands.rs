//! The subcommands, one module each.

mod completions;
mod keygen;
mod listen;
mod migrate;
mod replay;
mod send;
mod serve;
mod sign;
mod status;
mod verify;
mod why;

use std::process::ExitCode;

use clap::CommandFactory;
use tokio::runtime::Runtime;

/// Serve, send, receive and verify webhooks.
#[derive(clap::Parser)]
#[command(name = "hooks", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Run the webhook server: an HTTP API that Svix's SDKs talk to, and a worker that delivers
    ///
    /// With no options it stores everything in hooks.db, in the working directory. SIGTERM or
    /// Ctrl-C lets requests in progress finish; a second one stops it immediately. Exits 1 if the
    /// worker failed, or if outcomes could not be saved or the store could not be closed.
    Serve(Box<serve::ServeArgs>),
    /// Show a server's backlog and its failing endpoints
    Status(status::StatusArgs),
    /// Ask a server why a message did or did not arrive
    Why(why::WhyArgs),
    /// Make a server resend messages to an endpoint
    Replay(replay::ReplayArgs),
    /// Create or upgrade a store's schema
    Migrate(migrate::MigrateArgs),
    /// Deliver a JSON or JSON Lines file to a URL, signed and retried, with no server
    ///
    /// All the input is checked before anything is sent. Exits 0 if every event was delivered, 1 if
    /// any was not, and 2 on a usage error or invalid input.
    Send(Box<send::SendArgs>),
    /// Run a local receiver that verifies and prints what arrives
    Listen(listen::ListenArgs),
    /// Check a request whose body is on standard input
    ///
    /// Exits 0 if it is valid, 1 if it is invalid (and prints why), and 2 on a usage error.
    Verify(verify::VerifyArgs),
    /// Print the headers that sign the body on standard input
    ///
    /// One header per line, as `curl --header @FILE` and `hooks verify --header @FILE` read them.
    Sign(sign::SignArgs),
    /// Print a new secret or master key, or a private key and then its public key
    Keygen(keygen::KeygenArgs),
    /// Print a script that completes these commands in your shell
    Completions(completions::CompletionsArgs),
    /// Run transformations for the server that started this process
    #[cfg(unix)]
    #[command(hide = true)]
    ScriptEngine,
}

impl Cli {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Subcommand::Serve(args) => block_on(args.run()),
            Subcommand::Status(args) => block_on(args.run()),
            Subcommand::Why(args) => block_on(args.run()),
            Subcommand::Replay(args) => block_on(args.run()),
            Subcommand::Migrate(args) => block_on(args.run()),
            Subcommand::Send(args) => block_on(args.run()),
            Subcommand::Listen(args) => args.run(),
            Subcommand::Verify(args) => args.run(),
            Subcommand::Sign(args) => args.run(),
            Subcommand::Keygen(args) => args.run(),
            Subcommand::Completions(args) => args.run(Self::command()),
            #[cfg(unix)]
            Subcommand::ScriptEngine => Ok(hooks_script::run_engine().map(|()| ExitCode::SUCCESS)?),
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    Runtime::new()?.block_on(command)
}
