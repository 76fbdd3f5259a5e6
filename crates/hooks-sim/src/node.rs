//! One process: a dispatcher and a worker on a [`Host`].

use std::sync::Arc;
use std::time::Duration;

use hooks_dispatch::{Dispatcher, Freshness, SeededRandom, Store, Worker};
use hooks_store::testing::FaultyStore;

use crate::host::{Host, HostClock, SharedState};
use crate::network::SimulatedTransport;
use crate::scenario::PAYLOAD_LIMIT;

pub(crate) struct Node {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) worker: Worker,
    pub(crate) host: Arc<Host>,
}

impl Node {
    pub(crate) async fn start(
        name: usize,
        clock_offset_secs: i64,
        shared_state: &Arc<SharedState>,
        random: &mut fastrand::Rng,
    ) -> Self {
        let host = Arc::new(Host::new(name, shared_state, random.fork()));
        host.set_clock_offset(clock_offset_secs);
        let fault_host = host.clone();
        let store = FaultyStore::new(create_observed_store(shared_state), move |method| {
            fault_host.select_fault(method)
        });
        let polling = Freshness::Poll(Duration::from_secs(1));
        let scenario = shared_state.scenario;
        // With fewer slots or leases than this, there is no reserve for a third tenant.
        let (slot_counts, lease_counts) = if scenario.has_noisy_tenants {
            ([16, 16, 32], [1000; 3])
        } else {
            ([3, 8, 4096], [3, 1000, 1000])
        };
        let mut builder = Dispatcher::builder(store)
            .clock(HostClock(host.clone()))
            .random(SeededRandom::new(random.u64(..)))
            .transport(SimulatedTransport(host.clone()))
            .timeout(scenario.get_request_timeout())
            .payload_limit(PAYLOAD_LIMIT)
            .retention(scenario.retention.unwrap_or(Duration::MAX))
            .max_in_flight(slot_counts[random.usize(..3)])
            .max_leases(lease_counts[random.usize(..3)])
            .freshness(if random.bool() { Freshness::Subscribe } else { polling });
        if let Some(bytes) = scenario.memory_budget {
            builder = builder.memory_budget(bytes);
        }
        let dispatcher = builder.build().await.expect("the settings are valid");
        host.fault_plan.lock().has_store_faults = scenario.has_store_faults;
        Self { worker: dispatcher.start_worker(), dispatcher, host }
    }
}

/// Returns the store, wrapped so that its history is copied before every `prune` call.
fn create_observed_store(shared_state: &Arc<SharedState>) -> Arc<dyn Store> {
    let store = Arc::new(shared_state.store.clone());
    let shared_state = shared_state.clone();
    if shared_state.scenario.retention.is_none() {
        return store;
    }
    Arc::new(FaultyStore::new(store, move |method| {
        if method == "prune" {
            shared_state.history.lock().copy_from_store(&shared_state.store);
        }
        None
    }))
}
