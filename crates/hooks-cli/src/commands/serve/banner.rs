//! The start-up message: a table of settings, then commands to try. The only secret in it is the
//! demo's portal link.

use std::env;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use anyhow::Result;

use super::role::NodeRole;
use crate::options::StoreLocation;
use crate::terminal::{escape_line, print, print_table};

pub(super) struct Banner {
    url: String,
    rows: Vec<[String; 3]>,
    /// The commands that prepare a shell for `commands`, or `None` if this process has no API.
    setup_commands: Option<Vec<String>>,
    commands: Vec<String>,
}

impl Banner {
    pub(super) fn new(
        address: SocketAddr,
        location: &StoreLocation,
        role: NodeRole,
        token_file: Option<&Path>,
    ) -> Self {
        let url = format_local_url(address);
        let mut setup_commands = Vec::from_iter(build_path_command());
        setup_commands.push(format!("export HOOKS_SERVER={}", quote_for_shell(&url)));
        let mut banner = Self { url, rows: Vec::new(), setup_commands: None, commands: Vec::new() };
        banner.add_row("store", location);
        match role {
            NodeRole::All => {}
            NodeRole::Api => {
                banner.add_row("role", "API only: nothing is delivered until a worker runs")
            }
            NodeRole::Worker => banner.add_row("role", "worker only"),
        }
        if let Some(path) = token_file {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
            setup_commands.push(format!(
                "export HOOKS_TOKEN=$(cat {})",
                quote_for_shell(&path.to_string_lossy())
            ));
            banner.add_row("admin token", path.display());
        }
        if role != NodeRole::Worker {
            banner.setup_commands = Some(setup_commands);
        }
        banner
    }

    pub(super) fn add_row(&mut self, name: &str, value: impl ToString) {
        self.rows.push([String::new(), name.to_owned(), value.to_string()]);
    }

    /// Suggests a shell command, which can rely on `HOOKS_SERVER` and `HOOKS_TOKEN`.
    pub(super) fn suggest_command(&mut self, command: impl Into<String>) {
        self.commands.push(command.into());
    }

    /// Suggests a POST to the API.
    pub(super) fn suggest_post(&mut self, path: &str, json: &str) {
        let token = r#"-H "Authorization: Bearer $HOOKS_TOKEN""#;
        self.suggest_command(format!(
            r#"curl {token} "$HOOKS_SERVER/api/v1{path}" --json '{json}'"#
        ));
    }

    pub(super) fn suggest_first_steps(&mut self) {
        self.suggest_post("/app", r#"{"name": "Acme", "uid": "acme"}"#);
        self.suggest_post("/app/acme/endpoint", r#"{"url": "https://example.com/hooks"}"#);
        self.suggest_post(
            "/app/acme/msg",
            r#"{"eventType": "order.paid", "payload": {"order": 42}}"#,
        );
        self.suggest_command("hooks status");
    }

    pub(super) fn print(self) -> Result<()> {
        print(format!("hooks {} is listening on {}\n", env!("CARGO_PKG_VERSION"), self.url))?;
        print_table(self.rows)?;
        if let Some(setup_commands) = self.setup_commands {
            print("\nPoint a Svix SDK at that URL, or try these in another terminal:\n")?;
            for command in setup_commands.iter().chain(&self.commands) {
                print(format!("  {}\n", escape_line(command)))?;
            }
        }
        Ok(print("\nCtrl-C stops it.\n")?)
    }
}

/// Returns the URL at which this machine reaches a listener that is bound to `address`.
pub(super) fn format_local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    format!("http://{address}")
}

/// Returns a command that adds this program to `PATH`, or `None` if it is already there.
fn build_path_command() -> Option<String> {
    let program = env::current_exe().ok()?;
    let directory = program.parent()?;
    let is_on_path = env::split_paths(&env::var_os("PATH")?).any(|listed| listed == directory);
    if is_on_path {
        return None;
    }
    Some(format!(r#"export PATH={}:"$PATH""#, quote_for_shell(&directory.to_string_lossy())))
}

/// Quotes `text` as one word for a POSIX shell.
fn quote_for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
