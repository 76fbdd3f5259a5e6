//! Applies an endpoint's payload filter to the events that it missed.

use std::sync::Arc;

use hooks_core::{
    CompiledFilter, Endpoint, EventSummary, FilterEngine, RepairAction, Task, TenantId,
};

use crate::publish::payload_filters::MAX_TURN_STEPS;
use crate::{Dispatcher, Result, ShareKey};

/// Reading this many bytes from the store takes about as long as a step of a filter.
const READ_BYTES_PER_STEP: usize = 32;

/// An endpoint's payload filter during one step of a task.
pub(super) struct RepairFilter {
    engine: Arc<dyn FilterEngine>,
    compiled: Arc<dyn CompiledFilter>,
    tenant: TenantId,
    steps: usize,
}

impl RepairFilter {
    /// Returns `None` unless `task` sends missed events and `endpoint` has a payload filter.
    pub(super) async fn compile(
        dispatcher: &Dispatcher,
        task: &Task,
        endpoint: &Endpoint,
    ) -> Result<Option<Self>> {
        let (RepairAction::SendMissed, Some(expression)) =
            (task.repair.action, endpoint.config.payload_filter.clone())
        else {
            return Ok(None);
        };
        let tenant = endpoint.tenant;
        let engine = dispatcher.get_filter_engine(tenant)?;
        let compile = move || {
            let compiled = engine.compile(&expression)?.into();
            Ok(Some(Self { engine, compiled, tenant, steps: 0 }))
        };
        dispatcher.resources().run_blocking(get_share_key(), compile).await
    }

    /// Returns whether the step should end, so that the tasks of other tenants get their turn.
    pub(super) fn is_turn_over(&self) -> bool {
        self.steps >= MAX_TURN_STEPS
    }

    /// Reads the payload of `event`, and returns whether the filter selects it.
    pub(super) async fn select_event(
        &mut self,
        dispatcher: &Dispatcher,
        event: &EventSummary,
    ) -> Result<bool> {
        let stored = dispatcher.store().get_event(self.tenant, event.id).await?;
        let Some(stored) = stored else { return Ok(false) };
        self.steps += stored.event.payload.len() / READ_BYTES_PER_STEP;
        let engine = self.engine.clone();
        let compiled = self.compiled.clone();
        let evaluate = move || engine.evaluate(&[&*compiled], &stored.event);
        let evaluation = dispatcher.resources().run_blocking(get_share_key(), evaluate).await;
        self.steps += evaluation.steps;
        Ok(evaluation.results == [Ok(())])
    }
}

/// Repairs have turns of their own. Behind one tenant's publishes, every tenant's would wait.
fn get_share_key() -> ShareKey {
    ShareKey::new(std::any::TypeId::of::<RepairFilter>())
}
