//! Servers under load, and the audit of their deliveries.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hooks_test_support::server_process::ServerProcess;
use hooks_test_support::{WAIT_TIMEOUT, try_wait_until};
use parking_lot::Mutex;
use serde_json::{Value, json};
use xtask::postgres::generate_random_hex;
use xtask::shell::Run;

use crate::api::ApiClient;
use crate::load::{LoadGenerator, TrafficConfig};
use crate::process::build_child_command;
use crate::receiver::{SECRET, start_receiver};
use crate::tracker::{DeliveryTracker, EndpointMode};

/// The bound in docs/guarantees.md on duplicates per lost lease, without batched endpoints.
const MAX_DUPLICATES_PER_INTERRUPTION: usize = 13_312;

/// The command-line options that apply to every scenario.
pub(crate) struct ScenarioOptions {
    pub(crate) hooks: PathBuf,
    pub(crate) quick: bool,
    pub(crate) rate: u32,
    /// Multiplies the size of the noisy tenants.
    pub(crate) scale: f64,
}

impl ScenarioOptions {
    pub(crate) fn quick_or_full<T>(&self, quick: T, full: T) -> T {
        if self.quick { quick } else { full }
    }

    /// Returns the configuration for one server on `store`, under steady traffic.
    pub(crate) fn build_config(&self, store: String) -> RunConfig {
        let traffic = TrafficConfig {
            rate: Some(self.rate),
            publishers: 16,
            tenants: 4,
            tenant_period: None,
            catches_up: false,
            request_timeout: WAIT_TIMEOUT,
            // Keeps requests in flight when a fault occurs.
            delay: Duration::from_millis(20),
        };
        RunConfig {
            store,
            servers: 1,
            flags: Vec::new(),
            environment: Vec::new(),
            limit: None,
            max_clock_offset: Duration::ZERO,
            traffic,
        }
    }
}

pub(crate) struct RunConfig {
    pub(crate) store: String,
    pub(crate) servers: usize,
    /// Additional flags for `hooks serve`.
    pub(crate) flags: Vec<String>,
    /// Additional environment variables of each new server.
    pub(crate) environment: Vec<(&'static str, String)>,
    /// A flag for `prlimit`.
    pub(crate) limit: Option<String>,
    /// How wrong a server's clock may be. The receiver adds it to its timestamp tolerance.
    pub(crate) max_clock_offset: Duration,
    pub(crate) traffic: TrafficConfig,
}

pub(crate) struct ScenarioRun<'a> {
    pub(crate) api: Arc<ApiClient>,
    pub(crate) tracker: Arc<Mutex<DeliveryTracker>>,
    pub(crate) servers: Vec<ServerProcess>,
    pub(crate) receiver: SocketAddr,
    pub(crate) config: RunConfig,
    load: Option<LoadGenerator>,
    options: &'a ScenarioOptions,
    master_key: String,
}

impl<'a> ScenarioRun<'a> {
    /// Starts the servers and the publishers, and returns when the first event is delivered.
    pub(crate) fn start(options: &'a ScenarioOptions, config: RunConfig) -> Result<Self> {
        let mut scenario_run = Self::prepare(options, config)?;
        scenario_run.publish(scenario_run.config.traffic);
        scenario_run.wait_until_caught_up()?;
        Ok(scenario_run)
    }

    /// Starts the servers and registers the tenants, but publishes nothing.
    pub(crate) fn prepare(options: &'a ScenarioOptions, config: RunConfig) -> Result<Self> {
        let tracker = Arc::<Mutex<DeliveryTracker>>::default();
        let mut scenario_run = Self {
            api: Arc::new(ApiClient::new(generate_random_hex()?)),
            receiver: start_receiver(
                tracker.clone(),
                config.traffic.delay,
                config.max_clock_offset,
            )?,
            master_key: Command::new(&options.hooks).args(["keygen", "master"]).read()?,
            servers: Vec::new(),
            load: None,
            tracker,
            options,
            config,
        };
        (0..scenario_run.config.servers).try_for_each(|_| scenario_run.add_server())?;
        let registered = (0..scenario_run.config.traffic.tenants)
            .try_for_each(|n| scenario_run.register_tenant(n));
        registered.with_context(|| scenario_run.describe_state())?;
        Ok(scenario_run)
    }

    pub(crate) fn publish(&mut self, traffic: TrafficConfig) {
        self.load = Some(LoadGenerator::start(&self.api, &self.tracker, traffic));
    }

    pub(crate) fn add_server(&mut self) -> Result<()> {
        let mut command = build_child_command();
        command.args(self.config.limit.iter().flat_map(|limit| ["prlimit", limit]));
        command.arg(&self.options.hooks).args(["serve", "--listen=127.0.0.1:0"]);
        command.args(["--allow-network=127.0.0.1", "--retry-schedule=100ms,1s,1s,2s,5s,5s,10s"]);
        // The caller's own `HOOKS_*` variables would change the server.
        command.args(&self.config.flags).env_clear().envs([
            ("PATH", &std::env::var("PATH")?),
            ("HOOKS_STORE", &self.config.store),
            ("HOOKS_TOKEN", &self.api.token),
            ("HOOKS_MASTER_KEY", &self.master_key),
        ]);
        command.envs(self.config.environment.iter().cloned());
        let server = ServerProcess::start(&mut command)?;
        self.api.servers.lock().push(server.address);
        self.servers.push(server);
        Ok(())
    }

    /// Kills the oldest server with `SIGKILL`, which dropping it sends.
    pub(crate) fn kill_server(&mut self) -> Result<()> {
        let mut server = self.servers.remove(0);
        self.api.servers.lock().retain(|address| *address != server.address);
        check_no_crash_or_panic(&mut server)
    }

    fn register_tenant(&self, tenant: u16) -> Result<()> {
        self.api.call("POST /app", &json!({"name": "Shop", "uid": format!("t{tenant}")}))?;
        for mode in EndpointMode::ALL {
            let endpoint = json!({
                "url": format!("http://{}/{tenant}/{}", self.receiver, mode.name()),
                "uid": mode.name(),
                "secret": SECRET,
                "ordered": mode == EndpointMode::Ordered,
                "batched": mode == EndpointMode::Batched,
                "atMostOnce": mode == EndpointMode::AtMostOnce,
            });
            self.api.call(&format!("POST /app/t{tenant}/endpoint"), &endpoint)?;
        }
        Ok(())
    }

    /// Waits until `condition` is true. Fails early if a guarantee is violated or a server exits.
    pub(crate) fn wait_until(
        &mut self,
        description: &str,
        mut condition: impl FnMut(&mut Self) -> bool,
    ) -> Result<Duration> {
        let waited = try_wait_until(description, || {
            self.servers.iter_mut().try_for_each(ServerProcess::check_running)?;
            if let Some(violation) = &self.tracker.lock().violation {
                bail!("{violation}");
            }
            Ok(condition(self))
        });
        waited.with_context(|| self.describe_state())
    }

    /// Waits until all events so far, and one more, have arrived.
    pub(crate) fn wait_until_caught_up(&mut self) -> Result<Duration> {
        let next = self.tracker.lock().get_event_count();
        self.wait_until("deliveries have caught up", |scenario_run| {
            let tracker = scenario_run.tracker.lock();
            tracker.find_first_undelivered().map_or(tracker.get_event_count(), |(event, ..)| event)
                > next
        })
    }

    /// Waits until a publish is rejected with a retryable 503.
    pub(crate) fn wait_for_rejection(&mut self) -> Result<Duration> {
        let before = self.tracker.lock().rejected_count;
        self.wait_until("a publish is rejected", |scenario_run| {
            scenario_run.tracker.lock().rejected_count > before
        })
    }

    /// Stops publishing, and waits until every event has been accepted and has arrived.
    pub(crate) fn drain(&mut self) -> Result<Duration> {
        self.wait_until("every event is delivered", |scenario_run| {
            scenario_run.load.as_mut().is_none_or(LoadGenerator::stop)
                && scenario_run.tracker.lock().find_first_undelivered().is_none()
        })
    }

    /// Checks that every event was delivered and the backlog is empty. Duplicates are allowed only
    /// in proportion to `interruptions`: the number of times that a worker may have lost its leases
    /// or its connection to the store.
    pub(crate) fn audit(mut self, interruptions: usize) -> Result<String> {
        self.drain()?;
        // Duplicates can arrive until the backlog is empty.
        self.wait_until("the backlog is empty", |scenario_run| {
            scenario_run.api.get("/status").is_ok_and(|status| status["backlog"]["count"] == 0)
        })?;
        self.servers.iter_mut().try_for_each(check_no_crash_or_panic)?;
        let unsent = self.tracker.lock().list_unsent();
        for &(event, tenant) in &unsent {
            let why = self.api.get(&format!("/app/t{tenant}/msg/e{event}/endpoint/once/why"))?;
            let is_allowed = interruptions > 0 && why["code"] == "failed";
            ensure!(is_allowed, "at-most-once event {event} was not delivered: {why}");
        }
        let DeliveryTracker {
            accepted_count,
            duplicate_count,
            rejected_count,
            no_response_count,
            violation,
            ..
        } = &*self.tracker.lock();
        ensure!(violation.is_none(), "{}", violation.as_deref().unwrap_or_default());
        ensure!(
            *duplicate_count <= interruptions * MAX_DUPLICATES_PER_INTERRUPTION,
            "{duplicate_count} duplicates"
        );
        Ok(format!(
            "{accepted_count} accepted and all arrived, {duplicate_count} duplicates, {} at-most-once not \
             sent; {rejected_count} publishes rejected, {no_response_count} without a response",
            unsent.len()
        ))
    }

    /// Describes the oldest undelivered event and the end of each server's log, for an error.
    fn describe_state(&self) -> String {
        let missing = self.tracker.lock().find_first_undelivered();
        let missing = missing.map(|(event, tenant, count)| {
            let why = self.api.get(&format!("/app/t{tenant}/msg/e{event}/why"));
            let why = why.unwrap_or_else(|error| Value::String(error.to_string()));
            format!("{count} events are undelivered; `why` for the first returns {why}")
        });
        let logs = self.servers.iter().map(ServerProcess::read_log_tail);
        missing.into_iter().chain(logs).collect::<Vec<_>>().join("\n") + "\n"
    }
}

/// Returns an error if `server` has exited, or if any of its tasks has panicked.
fn check_no_crash_or_panic(server: &mut ServerProcess) -> Result<()> {
    server.check_running()?;
    server.check_for_panic()
}
