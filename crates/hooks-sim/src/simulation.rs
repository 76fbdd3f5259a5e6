//! One simulation: the actions that a seed draws, and the recovery phase at the end.

use std::sync::Arc;
use std::time::Duration;

use hooks_dispatch::testing::ScriptedTransport;
use hooks_dispatch::{
    Clock, Dispatcher, EndpointConfig, EndpointId, ManualClock, MemoryStore, SeededRandom,
    Timestamp,
};
use hooks_store::{History, PruneStep, Statistics};

use crate::application::{ApplicationCall, create_event, draw_endpoint};
use crate::history::{EndpointHistory, ReceiverBehavior, SharedHistory, expect_ready};
use crate::host::{FaultPlan, Host, SharedState};
use crate::network::format_url;
use crate::node::Node;
use crate::scenario::Scenario;

const ACTION_COUNT: usize = 120;
/// The maximum time that a node is paused or partitioned. A lease lasts 15 s.
const MAX_OUTAGE_SECS: u64 = 25;
/// The largest offsets of a wall clock: around a retry delay, a lease, and far beyond any wait.
const MAX_CLOCK_OFFSETS_SECS: [i64; 4] = [5, 30, 600, 600];
/// The time after a clock step by which every worker has renewed its leases, despite store faults.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(10);
const TENANT_COUNT: u8 = 2;
const HANGING_ENDPOINTS_PER_TENANT: usize = 10;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(30);

pub(crate) struct Simulation {
    shared_state: Arc<SharedState>,
    random: fastrand::Rng,
    /// The true time of the last clock step.
    stepped_at: Timestamp,
    /// When the newest node started.
    started_at: Timestamp,
    /// A node with no worker and no faults.
    admin: Dispatcher,
    nodes: Vec<Node>,
    /// Includes the hosts of replaced nodes, which take time to shut down.
    hosts: Vec<Arc<Host>>,
}

impl Simulation {
    pub(crate) async fn new(seed: u64, is_tracing: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut random);
        let shared_state = Arc::new(SharedState {
            true_clock: ManualClock::new(),
            store: MemoryStore::new(),
            history: SharedHistory::default(),
            scenario,
        });
        shared_state.history.lock().scenario = scenario;
        shared_state.history.lock().is_tracing = is_tracing;
        shared_state.history.lock().record_trace(format!("{scenario:?}"));
        let admin = Dispatcher::builder(shared_state.store.clone())
            .clock(shared_state.true_clock.clone())
            .random(SeededRandom::new(random.u64(..)))
            .transport(ScriptedTransport::new(shared_state.true_clock.clone()));
        let admin = admin.build().await.expect("the settings are valid");
        let mut simulation = Self {
            shared_state,
            random,
            stepped_at: Timestamp::MIN,
            started_at: Timestamp::MIN,
            admin,
            nodes: vec![],
            hosts: vec![],
        };
        for _ in 0..simulation.random.usize(1..=3) {
            let node = simulation.start_node(0).await;
            simulation.nodes.push(node);
        }
        for _ in 0..simulation.random.usize(1..=5) {
            simulation.register_random_endpoint().await;
        }
        if scenario.has_noisy_tenants {
            simulation.register_noisy_and_quiet_endpoints().await;
        }
        simulation
    }

    pub(crate) async fn run(mut self) -> SharedHistory {
        let Scenario { has_clock_steps, has_noisy_tenants, .. } = self.shared_state.scenario;
        // Each event of a noisy tenant causes many requests.
        for _ in 0..if has_noisy_tenants { ACTION_COUNT / 2 } else { ACTION_COUNT } {
            match self.random.u8(..24) {
                0 if has_clock_steps => self.step_clocks(),
                0..4 if has_noisy_tenants => self.publish_quiet_event(),
                _ => self.perform_random_action().await,
            }
            // Half of the actions race with the next.
            match self.random.u8(..4) {
                0 => {}
                1 => {
                    for _ in 0..self.random.u8(..8) {
                        tokio::task::yield_now().await
                    }
                }
                _ => {
                    let step = Duration::from_millis(self.random.u64(..900));
                    self.advance_time(step).await;
                }
            }
        }
        self.clear_faults_and_drain().await;
        let unpruned_count = self.expire_events().await;
        let history = self.shared_state.history.clone();
        history.lock().unpruned_count = unpruned_count;
        history.lock().copy_from_store(&self.shared_state.store);
        history
    }

    /// Lets every task run until it waits, moves the clocks, and lets them run again.
    async fn advance_time(&self, duration: Duration) {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.shared_state.true_clock.advance(duration);
        self.shared_state.history.lock().record_trace(self.shared_state.true_clock.now());
        for host in &self.hosts {
            host.sync_clock();
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    async fn perform_random_action(&mut self) {
        let node = self.random.usize(..self.nodes.len());
        let history = self.shared_state.history.clone();
        if self.nodes[node].host.is_paused() {
            return;
        }
        let scenario = self.shared_state.scenario;
        let quiet_endpoint = history.lock().quiet_endpoint;
        let endpoints = history
            .lock()
            .endpoints
            .iter()
            .filter(|(id, _)| Some(**id) != quiet_endpoint)
            .map(|(id, endpoint_history)| (*id, endpoint_history.endpoint.tenant))
            .collect::<Vec<_>>();
        let (endpoint, tenant) = endpoints[self.random.usize(..endpoints.len())];
        let choice = self.random.u8(..100);
        let tenant = self.nodes[node].dispatcher.tenant(tenant);
        let call = ApplicationCall { tenant, endpoint, history, random: &mut self.random };
        call.history.lock().record_trace(("action", choice, self.nodes[node].host.name, endpoint));
        match choice {
            0..58 => call.publish_events(self.shared_state.true_clock.now()),
            58..72 => {
                call.history.lock().endpoint_mut(endpoint).behavior =
                    ReceiverBehavior::ALL[call.random.usize(..ReceiverBehavior::ALL.len())];
            }
            72..83 => call.change_endpoint(),
            83..89 => call.repair(),
            89..91 if scenario.retention.is_some() => call.prune(),
            91 => self.register_random_endpoint().await,
            92..95 => {
                drop(tokio::spawn(self.replace_node(node).await.worker.shutdown(SHUTDOWN_GRACE)))
            }
            95.. if scenario.has_process_faults => self.inject_process_fault(node).await,
            _ => {}
        }
    }

    fn publish_quiet_event(&mut self) {
        let history = self.shared_state.history.clone();
        let endpoint = history.lock().quiet_endpoint.expect("the run has a quiet tenant");
        let tenant = self.nodes[self.random.usize(..self.nodes.len())].dispatcher.tenant("quiet");
        let call = ApplicationCall { tenant, endpoint, history, random: &mut self.random };
        call.publish_copies(create_event(2), 1, self.shared_state.true_clock.now());
    }

    async fn register_endpoint(&self, tenant: &str, config: EndpointConfig) -> EndpointId {
        let endpoint = self.admin.tenant(tenant).register(config).await;
        let endpoint = endpoint.expect("the endpoint is good");
        let id = endpoint.id;
        self.shared_state.history.lock().endpoints.insert(id, EndpointHistory::new(endpoint));
        id
    }

    async fn register_random_endpoint(&mut self) {
        let tenant = self.random.u8(..TENANT_COUNT).to_string();
        let config = draw_endpoint(&mut self.random);
        self.register_endpoint(&tenant, config).await;
    }

    async fn register_noisy_and_quiet_endpoints(&mut self) {
        for tenant in 0..TENANT_COUNT {
            for _ in 0..HANGING_ENDPOINTS_PER_TENANT {
                let config = draw_endpoint(&mut self.random);
                let id = self.register_endpoint(&tenant.to_string(), config).await;
                self.shared_state.history.lock().endpoint_mut(id).behavior =
                    ReceiverBehavior::Hanging;
            }
        }
        let config = EndpointConfig::new(format_url(0)).expect("a good URL");
        let id = self.register_endpoint("quiet", config).await;
        self.shared_state.history.lock().quiet_endpoint = Some(id);
    }

    async fn start_node(&mut self, clock_offset_secs: i64) -> Node {
        self.started_at = self.shared_state.true_clock.now();
        let name = self.hosts.len();
        let node = Node::start(name, clock_offset_secs, &self.shared_state, &mut self.random).await;
        self.hosts.push(node.host.clone());
        node
    }

    /// Starts a node with the clock of the one at `index`, which it replaces and returns.
    async fn replace_node(&mut self, index: usize) -> Node {
        let offset_secs = self.nodes[index].host.fault_plan.lock().clock_offset_secs;
        // A new worker evicts those whose last renewal has expired by its own clock.
        if self.list_clock_offsets().any(|other| other < offset_secs)
            || self.shared_state.true_clock.now() < self.stepped_at + RENEWAL_TIMEOUT
        {
            self.shared_state.history.lock().record_process_fault();
        }
        let new = self.start_node(offset_secs).await;
        std::mem::replace(&mut self.nodes[index], new)
    }

    fn list_clock_offsets(&self) -> impl Iterator<Item = i64> {
        self.hosts.iter().map(|host| host.fault_plan.lock().clock_offset_secs)
    }

    /// Steps the wall clock of one node, or of all of them.
    fn step_clocks(&mut self) {
        let max_secs = MAX_CLOCK_OFFSETS_SECS[self.random.usize(..MAX_CLOCK_OFFSETS_SECS.len())];
        let offset_secs = self.random.i64(-max_secs..=max_secs);
        // A worker that has not yet seen its peers is in the same position as a new one.
        if self.shared_state.true_clock.now() < self.started_at + RENEWAL_TIMEOUT {
            self.shared_state.history.lock().record_process_fault();
        }
        if self.random.bool() {
            return self.set_all_clocks(offset_secs);
        }
        self.stepped_at = self.shared_state.true_clock.now();
        self.shared_state.history.lock().record_clock_step(offset_secs, true);
        self.nodes[self.random.usize(..self.nodes.len())].host.set_clock_offset(offset_secs);
    }

    fn set_all_clocks(&mut self, offset_secs: i64) {
        self.stepped_at = self.shared_state.true_clock.now();
        let is_forward = self.list_clock_offsets().any(|previous| previous < offset_secs);
        self.shared_state.history.lock().record_clock_step(offset_secs, is_forward);
        for host in &self.hosts {
            host.set_clock_offset(offset_secs);
        }
    }

    async fn inject_process_fault(&mut self, node: usize) {
        let history = self.shared_state.history.clone();
        let host = self.nodes[node].host.clone();
        history.lock().record_process_fault();
        let outage = Duration::from_secs(self.random.u64(1..=MAX_OUTAGE_SECS));
        let outage_end = self.shared_state.true_clock.now() + outage;
        let choice = self.random.u8(..5);
        history.lock().record_trace(("process fault", choice, outage_end));
        match choice {
            0 | 1 => self.replace_node(node).await.worker.abort().await,
            2 | 3 => host.fault_plan.lock().paused_until = outage_end,
            _ => host.fault_plan.lock().partitioned_until = outage_end,
        }
    }

    /// Ends every fault, and advances time until no delivery is unfinished.
    async fn clear_faults_and_drain(&mut self) {
        let Scenario { has_clock_steps, has_process_faults, .. } = self.shared_state.scenario;
        // In some runs, no worker is alive to see the clocks being corrected.
        let is_restart = has_clock_steps && has_process_faults && self.random.bool();
        if is_restart {
            self.shared_state.history.lock().record_process_fault();
            for node in std::mem::take(&mut self.nodes) {
                node.worker.abort().await;
            }
        }
        self.set_all_clocks(0);
        if is_restart {
            let node = self.start_node(0).await;
            self.nodes.push(node);
        }
        let SharedState { history, store, .. } = &*self.shared_state;
        for endpoint_history in history.lock().endpoints.values_mut() {
            endpoint_history.behavior = ReceiverBehavior::Healthy;
        }
        for host in &self.hosts {
            let fault_plan = &mut *host.fault_plan.lock();
            *fault_plan =
                FaultPlan { paused_until: fault_plan.paused_until, ..FaultPlan::default() };
        }
        // Let calls in progress finish first, so that none disables an endpoint later.
        while self.hosts.iter().any(|host| host.is_paused()) {
            self.advance_time(Duration::from_secs(1)).await;
        }
        self.advance_time(Duration::from_secs(1)).await;
        let endpoints: Vec<_> =
            history.lock().endpoints.values().map(|item| item.endpoint.clone()).collect();
        for endpoint in endpoints {
            let tenant = self.admin.tenant(endpoint.tenant);
            // Enable only disabled endpoints: enabling wakes an endpoint, which would hide a lost
            // wake-up.
            if tenant.endpoint(endpoint.id).await.is_ok_and(|now| now.config.disabled) {
                history.lock().endpoint_mut(endpoint.id).reset_count += 1;
                tenant.enable_endpoint(endpoint.id).await.expect("the store works");
            }
        }
        history.lock().recovered_at = self.shared_state.true_clock.now();
        for _ in 0..3000 {
            self.advance_time(Duration::from_secs(1)).await;
            if expect_ready(store.count_unfinished()) == 0 {
                break;
            }
        }
    }

    /// Advances time until every event has expired, if there is a retention, and returns the number
    /// that remain.
    async fn expire_events(&self) -> usize {
        let count = PruneStep::all(Timestamp::MIN, usize::MAX);
        let count_remaining = || {
            self.shared_state
                .scenario
                .retention
                .map_or(0, |_| expect_ready(self.shared_state.store.prune(count)).kept)
        };
        for _ in (0..600).take_while(|_| count_remaining() > 0) {
            self.advance_time(Duration::from_secs(10)).await;
        }
        count_remaining()
    }
}
