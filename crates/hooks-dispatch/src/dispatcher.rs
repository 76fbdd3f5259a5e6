//! The dispatcher's state. Its methods are in `api`.

use std::sync::Arc;
use std::{fmt, future};

use futures_util::future::BoxFuture;
use hooks_core::{
    EndpointId, EventId, FailureKind, Notice, Outcome, Policy, TaskId, TenantId, TenantRef,
    Timestamp,
};
use hooks_store::{Store, StoreError};
use hooks_transport::{Request, SendContext, Transport};
use parking_lot::Mutex;

use crate::config::Config;
use crate::encryption::KeyManager;
use crate::endpoint_reader::{EndpointReader, Requester};
use crate::notices::Notifier;
use crate::oauth::cache::TokenCache;
use crate::publish::group_commit::GroupCommit;
use crate::publish::route_cache::RouteCache;
use crate::store_turns::{MAX_STORE_WRITES, StoreTurns};
use crate::telemetry::Telemetry;
use crate::worker::admission::Admission;
use crate::worker::wakeup::Wakeups;
use crate::worker::watchers::Watchers;
use crate::{Clock, FairSemaphore, Notices, Resources, ShareKey};

/// The uid of the tenant that a sender gets when it names none.
pub(crate) const DEFAULT_TENANT: &str = "default";

/// Registers endpoints, publishes events and shows what became of them.
///
/// Every dispatcher acts for one tenant and sees nothing of the others. At first that is the
/// tenant `default`; [`tenant`](Self::tenant) gives one that acts for another. Clones are cheap
/// and share everything.
#[derive(Clone)]
pub struct Dispatcher {
    pub(crate) shared: Arc<Shared>,
    /// The id or uid of the tenant that it acts for.
    pub(crate) scope: TenantRef,
    /// Whether that tenant is created when it is first needed.
    pub(crate) creates_tenant: bool,
}

/// What a dispatcher's clones and workers share.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) key_manager: Arc<KeyManager>,
    pub(crate) resources: Resources,
    pub(crate) read_turns: Arc<StoreTurns>,
    pub(crate) write_turns: StoreTurns,
    pub(crate) endpoint_reader: EndpointReader,
    pub(crate) route_cache: RouteCache,
    pub(crate) group_commit: GroupCommit,
    pub(crate) wakeups: Arc<Wakeups>,
    pub(crate) tokens: TokenCache,
    pub(crate) admission: Admission,
    pub(crate) watchers: Watchers,
    pub(crate) notices: Notifier,
    pub(crate) telemetry: Telemetry,
    pub(crate) ids: Mutex<IdGenerator>,
}

impl Shared {
    /// Sends `request`, unless the transport would ignore its TLS settings.
    pub(crate) fn send_request(
        &self,
        request: Request,
        context: SendContext,
    ) -> BoxFuture<'_, Outcome> {
        if context.tls.is_some() && !self.transport.supports_endpoint_tls() {
            let detail = "the sender's transport cannot use an endpoint's certificates";
            return Box::pin(future::ready(Outcome::failed(FailureKind::Authentication, detail)));
        }
        self.transport.send_with_context(request, context)
    }

    pub(crate) fn emit_notice(&self, notice: Notice) {
        self.telemetry.record_notice(&notice);
        self.notices.send(notice);
    }
}

/// Holds the last id of each kind, so that this node's ids rise even if its clock does not.
pub(crate) struct IdGenerator {
    random: fastrand::Rng,
    tenant: TenantId,
    endpoint: EndpointId,
    event: EventId,
    task: TaskId,
}

impl IdGenerator {
    pub(crate) fn tenant(&mut self, now: Timestamp) -> TenantId {
        self.tenant = self.tenant.next(now, self.random.u64(..));
        self.tenant
    }

    pub(crate) fn endpoint(&mut self, now: Timestamp) -> EndpointId {
        self.endpoint = self.endpoint.next(now, self.random.u64(..));
        self.endpoint
    }

    pub(crate) fn event(&mut self, now: Timestamp) -> EventId {
        self.event = self.event.next(now, self.random.u64(..));
        self.event
    }

    pub(crate) fn task(&mut self, now: Timestamp) -> TaskId {
        self.task = self.task.next(now, self.random.u64(..));
        self.task
    }
}

impl Dispatcher {
    pub(crate) fn start(
        config: Config,
        transport: Arc<dyn Transport>,
        key_manager: Arc<KeyManager>,
    ) -> Self {
        let wakeups = Arc::new(Wakeups::new(&config));
        let resources = Resources::new(config.get_memory_budget());
        let read_turns = Arc::new(StoreTurns::new(resources.store_reads().clone()));
        let endpoint_reader = EndpointReader {
            store: config.store.clone(),
            key_manager: key_manager.clone(),
            resources: resources.clone(),
            read_turns: read_turns.clone(),
        };
        let shared = Shared {
            transport,
            read_turns,
            write_turns: StoreTurns::new(FairSemaphore::new(MAX_STORE_WRITES)),
            route_cache: RouteCache::new(endpoint_reader.clone(), config.clocks.monotonic.clone()),
            endpoint_reader,
            group_commit: GroupCommit::start(
                config.store.clone(),
                key_manager.clone(),
                wakeups.clone(),
            ),
            tokens: TokenCache::new(resources.cache_bytes() / 8),
            key_manager,
            resources,
            wakeups,
            admission: Admission::new(config.clocks.wall.clone()),
            watchers: Watchers::default(),
            notices: Notifier::new(),
            telemetry: Telemetry::new(),
            ids: Mutex::new(IdGenerator {
                random: config.random.generator(),
                tenant: TenantId::default(),
                endpoint: EndpointId::default(),
                event: EventId::default(),
                task: TaskId::default(),
            }),
            config,
        };
        Self { shared: Arc::new(shared), scope: DEFAULT_TENANT.into(), creates_tenant: true }
    }

    /// The same dispatcher, acting for `tenant`. It does no I/O.
    ///
    /// Text is always a uid, even if it spells an id; pass an id as a [`TenantId`]. Calls fail with
    /// [`UnknownTenant`](crate::Error::UnknownTenant) if the tenant does not exist, except that
    /// [`register`](Self::register) and [`ensure_tenant`](Self::ensure_tenant) create a tenant for a
    /// new uid.
    ///
    /// ```
    /// # use hooks_dispatch::{EndpointConfig, Event, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// let acme = dispatcher.tenant("acme");
    /// acme.register(EndpointConfig::new("https://acme.example/hooks")?).await?;
    /// acme.publish(Event::new("order.paid", "{}")).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn tenant(&self, tenant: impl Into<TenantRef>) -> Self {
        Self { shared: self.shared.clone(), scope: tenant.into(), creates_tenant: true }
    }

    /// Like [`tenant`](Self::tenant), for a name that comes from outside: no call creates the
    /// tenant, not even [`register`](Self::register), nor if the name is `default`.
    #[must_use]
    pub fn existing_tenant(&self, tenant: impl Into<TenantRef>) -> Self {
        Self { creates_tenant: false, ..self.tenant(tenant) }
    }

    /// The notices of this dispatcher's workers from now on, about every tenant.
    pub fn notices(&self) -> Notices {
        self.shared.notices.subscribe()
    }

    /// The time on the dispatcher's clock.
    pub fn now(&self) -> Timestamp {
        self.shared.config.clocks.wall.now()
    }

    /// The dispatcher's clock.
    pub fn clock(&self) -> &dyn Clock {
        &*self.shared.config.clocks.wall
    }

    /// Returns the retry policy of the endpoints that have none of their own.
    pub fn default_policy(&self) -> &Policy {
        &self.shared.config.policy
    }

    /// The memory, store reads and CPU time that the dispatcher shares between tenants.
    pub fn resources(&self) -> &Resources {
        &self.shared.resources
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.shared.config.store
    }

    pub(crate) fn share_key(&self) -> ShareKey {
        ShareKey::from(&self.scope)
    }

    pub(crate) fn requester(&self) -> Requester {
        Requester::Tenant(self.share_key())
    }

    /// Runs `read` in this tenant's turn. It must call the store directly, not the dispatcher.
    pub(crate) async fn run_read<T, E: From<StoreError>>(
        &self,
        read: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.shared.read_turns.run_call(self.share_key(), read).await
    }

    /// Runs `write` in this tenant's turn. It must call the store directly, not the dispatcher.
    pub(crate) async fn run_write<T, E: From<StoreError>>(
        &self,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.shared.write_turns.run_call(self.share_key(), write).await
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher")
            .field("tenant", &self.scope.to_string())
            .finish_non_exhaustive()
    }
}
