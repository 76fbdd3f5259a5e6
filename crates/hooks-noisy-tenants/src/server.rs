//! `hooks serve` with default settings, under a watchdog on its resident memory.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hooks_test_support::server_process::{ServerProcess, read_memory_bytes};
use parking_lot::Mutex;

use crate::client::ApiClient;
use crate::options::RunOptions;

const WATCHDOG_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct MonitoredServer {
    pub(crate) admin_token: String,
    command: Mutex<Command>,
    address: Arc<Mutex<SocketAddr>>,
    state: Arc<Mutex<ServerState>>,
}

struct ServerState {
    /// `None` during a restart, and after a failure.
    process: Option<ServerProcess>,
    /// The highest resident memory of any process so far.
    peak_bytes: u64,
    /// Why the server is no longer running.
    failure: Option<String>,
}

impl MonitoredServer {
    /// Starts the server and its watchdog. Both stop when the result is dropped.
    pub(crate) fn start(options: &RunOptions) -> Result<Self> {
        let admin_token = format!("{:032x}", fastrand::u128(..));
        let mut command = match options.launcher {
            [] => Command::new(&options.hooks),
            [program, arguments @ ..] => {
                let mut command = Command::new(program);
                command.args(arguments).arg(&options.hooks);
                command
            }
        };
        command.args(["serve", "--listen=127.0.0.1:0", "--allow-network=127.0.0.1"]);
        // The caller's own `HOOKS_*` variables would change the settings.
        command.env_clear().envs([
            ("PATH", &std::env::var("PATH")?),
            ("HOOKS_STORE", &options.store),
            ("HOOKS_TOKEN", &admin_token),
            ("HOOKS_MASTER_KEY", &generate_master_key(options)?),
        ]);
        let process = ServerProcess::start(&mut command)?;
        let address = Arc::new(Mutex::new(process.address));
        let state = ServerState { process: Some(process), peak_bytes: 0, failure: None };
        let state = Arc::new(Mutex::new(state));

        let watchdog_state = Arc::downgrade(&state);
        let memory_cap_bytes = options.memory_cap_bytes;
        std::thread::spawn(move || {
            while let Some(state) = watchdog_state.upgrade() {
                state.lock().enforce_memory_cap(memory_cap_bytes);
                drop(state);
                std::thread::sleep(WATCHDOG_INTERVAL);
            }
        });
        Ok(Self { admin_token, command: Mutex::new(command), address, state })
    }

    pub(crate) fn create_client(&self, token: &str) -> ApiClient {
        ApiClient::new(self.address.clone(), token)
    }

    /// Stops the server with `SIGTERM`, and blocks until a new one is listening.
    pub(crate) fn restart(&self) -> Result<()> {
        self.check_for_panic()?;
        let process = self.state.lock().process.take().context("the server is not running")?;
        process.child.send_signal("TERM")?;
        process.wait_for_exit()?;
        let process = ServerProcess::start(&mut self.command.lock())?;
        *self.address.lock() = process.address;
        self.state.lock().process = Some(process);
        Ok(())
    }

    /// Returns the reason as soon as the server has exited or has been killed by the watchdog.
    pub(crate) async fn wait_for_failure(&self) -> String {
        loop {
            if let Some(failure) = self.state.lock().failure.clone() {
                return failure;
            }
            tokio::time::sleep(WATCHDOG_INTERVAL).await;
        }
    }

    /// Returns an error if the server has exited, has exceeded its cap or has logged a panic.
    pub(crate) async fn check_health(&self) -> Result<()> {
        // Lets the watchdog observe the effects of the last request.
        match tokio::time::timeout(WATCHDOG_INTERVAL * 10, self.wait_for_failure()).await {
            Ok(failure) => bail!("{failure}"),
            Err(_) => self.check_for_panic(),
        }
    }

    pub(crate) fn get_peak_bytes(&self) -> u64 {
        self.state.lock().peak_bytes
    }

    fn check_for_panic(&self) -> Result<()> {
        self.state.lock().process.as_ref().map_or(Ok(()), ServerProcess::check_for_panic)
    }
}

impl Drop for MonitoredServer {
    /// Kills the process now, even if the watchdog thread holds a reference to the state.
    fn drop(&mut self) {
        self.state.lock().process = None;
    }
}

impl ServerState {
    fn enforce_memory_cap(&mut self, cap_bytes: u64) {
        if let Err(error) = self.check_process(cap_bytes) {
            self.failure = Some(format!("{error:#}"));
            // Dropping the process sends `SIGKILL`.
            self.process = None;
        }
    }

    fn check_process(&mut self, cap_bytes: u64) -> Result<()> {
        let Some(process) = &mut self.process else { return Ok(()) };
        // The kernel tracks the peak, so one between two polls is not missed.
        let peak_bytes = read_memory_bytes(process.child.0.id(), "VmHWM");
        process.check_running()?;
        self.peak_bytes = self.peak_bytes.max(peak_bytes?);
        ensure!(
            self.peak_bytes <= cap_bytes,
            "the watchdog killed the server at {:.0} MB, above the cap of {} MB",
            self.peak_bytes as f64 / 1e6,
            cap_bytes / 1_000_000
        );
        Ok(())
    }
}

fn generate_master_key(options: &RunOptions) -> Result<String> {
    let output = Command::new(&options.hooks).args(["keygen", "master"]).output();
    let output = output.with_context(|| format!("failed to run {}", options.hooks.display()))?;
    ensure!(output.status.success(), "`hooks keygen master` failed with {}", output.status);
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
