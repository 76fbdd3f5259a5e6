//! A smoke test of an installed binary, in an empty directory and with curl.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::shell::Run;

const OUTPUT_TIMEOUT: Duration = Duration::from_secs(60);

/// Checks that a server on SQLite delivers a message to `hooks listen` and serves its portal.
pub(crate) fn check_delivery(binary: &Path, directory: &Path) -> Result<()> {
    fs::create_dir(directory)?;
    let hooks = |args: &str| {
        let mut command = Command::new(binary);
        command.args(args.split(' ')).current_dir(directory).env_clear();
        command
    };
    let secret = hooks("keygen --scheme standard").read()?;
    let mut listen = hooks("listen --port 0 --scheme standard");
    let mut receiver =
        LoggedProcess::start(listen.env("HOOKS_SECRET", &secret), directory, "listen")?;
    let mut serve = hooks("serve --listen 127.0.0.1:0 --allow-network 127.0.0.1");
    let mut server = LoggedProcess::start(&mut serve, directory, "serve")?;

    let url = server.wait_for_output("listening on ")?;
    let endpoint = receiver.wait_for_output("listening on ")?;
    let token = fs::read_to_string(directory.join("hooks.db.token"))?;
    let curl = |path: &str| {
        let mut command = Command::new("curl");
        command.args(["--fail", "-sS", "--noproxy", "*", "--max-time", "60"]);
        command.args(["--oauth2-bearer", token.trim(), &format!("{url}{path}")]);
        command
    };
    for (path, body) in [
        ("app", json!({"name": "Acme", "uid": "acme"})),
        ("app/acme/endpoint", json!({"url": endpoint, "secret": secret})),
        ("app/acme/msg", json!({"eventType": "order.paid", "payload": {"note": "it-arrived"}})),
    ] {
        curl(&format!("/api/v1/{path}")).args(["--data", &body.to_string()]).read()?;
    }
    receiver.wait_for_output("it-arrived")?;

    let page = curl("/portal/sign-in").read()?;
    let sheet = page.split('"').find(|attribute| attribute.contains(".css")).unwrap_or_default();
    ensure!(curl(sheet).read()?.contains("color"), "the portal has no style sheet");
    eprintln!("{} delivered a webhook, and shows its portal", binary.display());
    Ok(())
}

/// A process that writes to a file, and is killed when this is dropped.
struct LoggedProcess {
    child: Child,
    log: PathBuf,
}

impl LoggedProcess {
    fn start(command: &mut Command, directory: &Path, name: &str) -> Result<Self> {
        let log = directory.with_file_name(format!("{name}.log"));
        let file = File::create(&log)?;
        Ok(Self { child: command.stdout(file.try_clone()?).stderr(file).spawn()?, log })
    }

    /// Waits for a complete output line that contains `text`, and returns the rest of that line.
    fn wait_for_output(&mut self, text: &str) -> Result<String> {
        let start = Instant::now();
        loop {
            let output = fs::read_to_string(&self.log)?;
            if let Some((rest, _)) =
                output.split_once(text).and_then(|(_, rest)| rest.split_once('\n'))
            {
                return Ok(rest.to_owned());
            }
            let can_still_print =
                self.child.try_wait()?.is_none() && start.elapsed() < OUTPUT_TIMEOUT;
            ensure!(can_still_print, "{} did not print {text:?}:\n{output}", self.log.display());
            sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for LoggedProcess {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
