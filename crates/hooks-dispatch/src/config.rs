//! The settings of a dispatcher, which do not change after it is built.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hooks_core::policy::validation::check_policy;
use hooks_core::scheduler::SchedulerSettings;
use hooks_core::{
    BatchCapacity, FilterEngine, InvalidInput, Policy, RequestBuilder, UnsignedRequest,
};
use hooks_store::Store;

use crate::clock::Clocks;
use crate::resources::budget::MemoryBudget;
use crate::{Random, TransformContext, TransformError, Transformer};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The time that another worker needs to claim a released endpoint after a notification.
const NOTIFIED_HANDOVER: Duration = Duration::from_millis(250);

/// How a worker learns of events published, and endpoints changed, on other nodes. It learns of
/// its own node's at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    /// By the store's notifications, and by polling every second in case one is lost.
    #[default]
    Subscribe,
    /// Only by polling, at this interval: for a store that cannot pass notifications, such as
    /// Postgres behind a pooler in transaction mode.
    Poll(Duration),
}

pub(crate) struct Config {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) clocks: Clocks,
    pub(crate) random: Arc<dyn Random>,
    pub(crate) request_builder: RequestBuilder,
    pub(crate) transformer: Arc<dyn Transformer>,
    pub(crate) policy: Policy,
    pub(crate) filter_engine: Option<Arc<dyn FilterEngine>>,
    pub(crate) timeout: Duration,
    pub(crate) payload_limit: usize,
    pub(crate) memory_budget: Option<usize>,
    pub(crate) endpoint_limit: Option<u64>,
    pub(crate) freshness: Freshness,
    pub(crate) max_in_flight: usize,
    pub(crate) max_leases: usize,
    pub(crate) batch: Option<BatchCapacity>,
}

impl Config {
    pub(crate) fn poll_interval(&self) -> Duration {
        match self.freshness {
            Freshness::Subscribe => POLL_INTERVAL,
            Freshness::Poll(interval) => interval,
        }
    }

    pub(crate) fn get_memory_budget(&self) -> MemoryBudget {
        MemoryBudget::new(self.memory_budget, self.payload_limit)
    }

    pub(crate) fn create_scheduler_settings(&self, thread_count: u32) -> SchedulerSettings {
        SchedulerSettings {
            thread_count,
            policy: self.policy.clone(),
            max_in_flight: self.max_in_flight,
            max_leases: self.max_leases,
            max_payload_bytes: self.get_memory_budget().delivery_bytes(),
            poll_interval: self.poll_interval(),
            handover: match self.freshness {
                Freshness::Subscribe => NOTIFIED_HANDOVER,
                Freshness::Poll(interval) => interval,
            },
            batch: self.batch,
            serializer: self.request_builder.serializer.clone(),
        }
    }

    /// Runs the transformer within the timeout, and checks its result.
    pub(crate) async fn transform_request(
        &self,
        context: TransformContext<'_>,
    ) -> Result<Option<UnsignedRequest>, TransformError> {
        let original = UnsignedRequest::new(&context.endpoint.config.url, &context.event.event);
        let call = AssertUnwindSafe(self.transformer.transform(context, original)).catch_unwind();
        let request = tokio::select! {
            biased;
            result = call => result.map_err(|_| TransformError::Failed("it panicked".into()))??,
            () = self.clocks.wall.sleep(self.timeout) => {
                return Err(TransformError::Failed(format!("no result within {:?}", self.timeout)));
            }
        };
        if let Some(request) = &request {
            self.request_builder.check_transformed(request, self.payload_limit)?;
        }
        Ok(request)
    }

    pub(crate) fn check(&self) -> Result<(), InvalidInput> {
        let zeros = [
            ("timeout", self.timeout.is_zero()),
            ("poll interval", self.poll_interval().is_zero()),
            ("max_in_flight", self.max_in_flight == 0),
            ("max_leases", self.max_leases == 0),
            (
                "batch capacity",
                self.batch.is_some_and(|batch| batch.events == 0 || batch.bytes == 0),
            ),
        ];
        if let Some((field, _)) = zeros.into_iter().find(|(_, is_zero)| *is_zero) {
            return Err(InvalidInput::from_value(field, "be more than zero", 0));
        }
        if self.payload_limit > 256 << 20 {
            return Err(InvalidInput::from_size(
                "payload limit",
                "be at most 256 MiB",
                self.payload_limit,
            ));
        }
        self.get_memory_budget().check(self.payload_limit)?;
        check_policy(&self.policy)?;
        self.request_builder.check()
    }
}
