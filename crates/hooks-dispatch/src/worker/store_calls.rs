//! Executes the scheduler's store calls.

use std::sync::Arc;

use hooks_core::scheduler::{LoadCall, StoreCall, StoreReply};
use hooks_store::Result;

use crate::dispatcher::Shared;
use crate::panics::catch_store_panic;

/// Returns `call` with its result. The scheduler waits for every call, so a panic becomes an error.
pub(super) async fn run_store_call(
    shared: Arc<Shared>,
    call: StoreCall,
) -> (StoreCall, Result<StoreReply>) {
    let result = catch_store_panic("a worker's store call", call_store(&shared, &call)).await;
    (call, result.flatten())
}

async fn call_store(shared: &Shared, call: &StoreCall) -> Result<StoreReply> {
    let store = &shared.config.store;
    match call {
        StoreCall::Join(worker, until) => {
            store.join(*worker, *until).await.map(|()| StoreReply::Done)
        }
        StoreCall::Leave(worker) => store.leave(*worker).await.map(|()| StoreReply::Done),
        StoreCall::Lease(request) => store.update_leases(request).await.map(StoreReply::Leases),
        StoreCall::Read(reads) | StoreCall::Rescan(reads) => {
            store.read_queues(reads).await.map(StoreReply::Pages)
        }
        StoreCall::Settle(call) => {
            let applied = store.settle(call.session, &call.settlements, &call.healths).await?;
            Ok(StoreReply::Settled(applied))
        }
        StoreCall::Load(call) => load_events_and_routes(shared, call).await,
    }
}

async fn load_events_and_routes(shared: &Shared, call: &LoadCall) -> Result<StoreReply> {
    let events = async {
        if call.events.is_empty() {
            return Ok(Vec::new());
        }
        shared.config.store.get_events(&call.events).await
    };
    let routes = shared.route_cache.load_leased_routes(call);
    let (mut events, routes) = tokio::try_join!(events, routes)?;
    shared.key_manager.open_events(&mut events).await?;
    Ok(StoreReply::Loaded(events, routes))
}
