//! Running other programs.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The workspace's directory.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// Cargo at the workspace root, with the words of `args`.
pub fn cargo(args: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).args(args.split_whitespace());
    // These describe xtask itself. Some build scripts watch them, and would run again whenever
    // a build through xtask follows a direct one.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Ways to run a command to its end.
pub trait Run {
    /// Shows the command and its output, and fails if it does.
    fn run(&mut self) -> Result<()>;
    /// Returns the command's output, or fails with what it printed as errors.
    fn read(&mut self) -> Result<String>;
    /// Returns whether the command exists and exits with status 0.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let command_line = format_command(self);
        eprintln!("$ {command_line}");
        let status = self.status().with_context(|| format!("could not start `{command_line}`"))?;
        ensure!(status.success(), "`{command_line}` failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let command_line = format_command(self);
        let output = self.output().with_context(|| format!("could not start `{command_line}`"))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{command_line}` failed ({}):\n{errors}", output.status);
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    fn succeeds(&mut self) -> bool {
        self.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|s| s.success())
    }
}

/// Formats `command` without its environment, which may hold a database password.
fn format_command(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Runs `id` with `args`, and parses its output.
pub fn read_id(args: &[&str]) -> Result<u32> {
    Ok(Command::new("id").args(args).read()?.parse()?)
}

/// Whether the caller is the superuser.
pub fn is_root() -> Result<bool> {
    Ok(read_id(&["-u"])? == 0)
}

/// Installs the package named `program`, unless that program runs with `version_arg`.
pub fn ensure_program(program: &str, version_arg: &str) -> Result<()> {
    if Command::new(program).arg(version_arg).succeeds() {
        return Ok(());
    }
    install_package(program)
}

/// Installs a Debian or Ubuntu package.
pub fn install_package(package: &str) -> Result<()> {
    let run_apt = |args: &[&str]| {
        let mut command = Command::new(if is_root()? { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(args).run()
    };
    ensure!(
        Command::new("apt-get").arg("--version").succeeds(),
        "install your system's counterpart of Debian's `{package}` and put it on PATH"
    );
    run_apt(&["update"])?;
    run_apt(&["install", "--yes", "--no-install-recommends", package])
}
