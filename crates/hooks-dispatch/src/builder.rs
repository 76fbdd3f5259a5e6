//! The builder of a dispatcher, and the default settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hooks_core::{
    BatchCapacity, BatchSerializer, FilterEngine, HeaderNames, InvalidInput, Policy, RequestBuilder,
};
use hooks_store::Store;
use hooks_transport::{HttpTransport, IpNet, Transport};
use http::HeaderValue;

use crate::clock::Clocks;
use crate::config::{Config, Freshness};
use crate::encryption::{KeyManager, KeySettings};
use crate::maintenance::retention::{check_retention, initialize_retention};
use crate::transformer::MissingTransformer;
use crate::worker::notifications::start_notifier;
use crate::{Clock, Dispatcher, MasterKey, Random, Result, SystemClock, SystemRandom, Transformer};

/// Builds a [`Dispatcher`]. Every setting has a default that is safe in production.
///
/// ```
/// use hooks_dispatch::{Dispatcher, MemoryStore, Policy};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let dispatcher = Dispatcher::builder(MemoryStore::new())
///     .policy(Policy::standard())
///     .allow_network("10.1.0.0/16".parse()?)
///     .build()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Builder {
    config: Config,
    transport: Option<Arc<dyn Transport>>,
    allowed_networks: Vec<IpNet>,
    denied_networks: Vec<IpNet>,
    is_https_only: bool,
    keys: KeySettings,
    /// Written to the store by `build`, if set.
    retention: Option<Duration>,
}

impl Dispatcher {
    /// Returns a builder for a dispatcher that keeps its data in `store`.
    pub fn builder(store: impl Store) -> Builder {
        Builder::new(Arc::new(store))
    }
}

impl Builder {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        let config = Config {
            store,
            clocks: Clocks::new(Arc::new(SystemClock)),
            random: Arc::new(SystemRandom),
            request_builder: RequestBuilder::default(),
            transformer: Arc::new(MissingTransformer),
            policy: Policy::default(),
            filter_engine: None,
            timeout: Duration::from_secs(10),
            payload_limit: 4 << 20,
            memory_budget: None,
            endpoint_limit: Some(10_000),
            freshness: Freshness::default(),
            max_in_flight: get_file_limit().map_or(4096, |files| (files / 2).clamp(1, 4096)),
            max_leases: 8192,
            batch: Some(BatchCapacity::default()),
        };
        Self {
            config,
            transport: None,
            allowed_networks: Vec::new(),
            denied_networks: Vec::new(),
            is_https_only: false,
            keys: KeySettings::default(),
            retention: None,
        }
    }

    /// Seals secrets, URLs and custom headers in the store under `key`. A durable store needs one.
    pub fn master_key(mut self, key: MasterKey) -> Self {
        self.keys.master = Some(key);
        self
    }

    /// Adds `key` as a key that the store may be sealed under. If it is, `build` rotates the store
    /// to the [master key](Self::master_key). [`Dispatcher::key_status`] shows when `key` can be
    /// removed.
    pub fn old_master_key(mut self, key: MasterKey) -> Self {
        self.keys.old.push(key);
        self
    }

    /// Stores secrets unencrypted, without a master key. Anyone who can read the store or a backup
    /// can then forge webhooks, and use the credentials of every endpoint.
    pub fn dangerous_store_secrets_in_clear(mut self) -> Self {
        self.keys.in_clear = true;
        self
    }

    /// Sets the retry policy of the endpoints that have none of their own.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.config.policy = policy;
        self
    }

    /// Allows the default transport to send to `network`, a private or loopback range. By default
    /// it sends only to public addresses.
    pub fn allow_network(mut self, network: IpNet) -> Self {
        self.allowed_networks.push(network);
        self
    }

    /// Stops the default transport from sending to `network`, such as your own public servers or
    /// a part of an [allowed network](Self::allow_network).
    pub fn deny_network(mut self, network: IpNet) -> Self {
        self.denied_networks.push(network);
        self
    }

    /// Limits the default transport to `https` URLs. An `http` endpoint is then rejected when it is
    /// registered, and attempts to an existing one fail without a connection.
    pub fn https_only(mut self, enabled: bool) -> Self {
        self.is_https_only = enabled;
        self
    }

    /// Sends requests through `transport`, such as an [`HttpTransport`] with a proxy or extra
    /// roots.
    pub fn transport(mut self, transport: impl Transport) -> Self {
        self.transport = Some(Arc::new(transport));
        self
    }

    /// Reads the time from `clock` instead of the system clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.config.clocks = Clocks::new(Arc::new(clock));
        self
    }

    /// Generates secrets, ids and jitter from `random` instead of the operating system's source.
    pub fn random(mut self, random: impl Random) -> Self {
        self.config.random = Arc::new(random);
        self
    }

    /// Sets the timeout of a whole attempt, from DNS to the response body. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = timeout;
        self
    }

    /// Sets how long an event is kept after its last delivery ended, or after it was published if
    /// it matched no endpoint. Its attempts and its idempotency key are removed with it.
    /// [`Duration::MAX`] keeps everything, and zero is rejected.
    ///
    /// The retention is a setting of the store: [`build`](Self::build) writes it there, and it
    /// applies to every node. Without this call the stored value is unchanged, and a new store uses
    /// 30 days. [`Dispatcher::get_retention`] reads it.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// Sets the maximum size of a payload to `bytes`. The default is 4 MiB.
    pub fn payload_limit(mut self, bytes: usize) -> Self {
        self.config.payload_limit = bytes;
        self
    }

    /// Sets the memory budget to `bytes`, which must be at least 16 times the
    /// [payload limit](Self::payload_limit). The default is 256 MiB, or that minimum if it is more.
    ///
    /// Three eighths are for the payloads that a worker buffers and sends, three eighths for the
    /// [data of calls](crate::Resources::call_memory), and a quarter for caches. Each part is shared
    /// fairly between tenants. Deliveries that do not fit wait in the store. A second worker in the
    /// same process takes another three eighths.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.config.memory_budget = Some(bytes);
        self
    }

    /// Sets the maximum number of endpoints in a tenant, because each multiplies the cost of an
    /// event. The default is 10,000. Each concurrent registration can exceed the limit by one.
    pub fn endpoint_limit(mut self, endpoints: Option<u64>) -> Self {
        self.config.endpoint_limit = endpoints;
        self
    }

    /// Renames the wire contract's headers.
    pub fn header_names(mut self, names: HeaderNames) -> Self {
        self.config.request_builder.names = names;
        self
    }

    /// Sets whether the headers of Standard Webhooks signatures are repeated under their `svix-*`
    /// names, for receivers that read only those.
    pub fn svix_headers(mut self, enabled: bool) -> Self {
        self.config.request_builder.svix_headers = enabled;
        self
    }

    /// Sets the `User-Agent` of requests. The default is `hooks/` followed by the version.
    pub fn user_agent(mut self, user_agent: HeaderValue) -> Self {
        self.config.request_builder.user_agent = user_agent;
        self
    }

    /// Sets the maximum number of requests in flight for each worker. The default is the lesser of
    /// 4,096 and half the process's file limit. One tenant gets at most about seven eighths, and
    /// the rest is reserved for tenants with few in flight.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.config.max_in_flight = requests;
        self
    }

    /// Sets the maximum number of endpoints that each worker leases at once. The default is 8,192.
    pub fn max_leases(mut self, endpoints: usize) -> Self {
        self.config.max_leases = endpoints;
        self
    }

    /// Sets the size limits of a batch, for batched endpoints. `None` disables batching. The
    /// default is 128 events and 1 MiB.
    pub fn batch_capacity(mut self, capacity: Option<BatchCapacity>) -> Self {
        self.config.batch = capacity;
        self
    }

    /// Serializes the bodies of batches with `serializer`.
    pub fn batch_serializer(mut self, serializer: impl BatchSerializer) -> Self {
        self.config.request_builder.serializer = Arc::new(serializer);
        self
    }

    /// Passes the requests of endpoints that have a [transformation](crate::Transformation) to
    /// `transformer`. Every node with a worker needs it: without one, their attempts fail.
    pub fn transformer(mut self, transformer: impl Transformer) -> Self {
        self.config.transformer = Arc::new(transformer);
        self
    }

    /// Sets how workers detect the events and changes of other nodes.
    pub fn freshness(mut self, freshness: Freshness) -> Self {
        self.config.freshness = freshness;
        self
    }

    /// Evaluates [payload filters](crate::EndpointConfig::payload_filter) with `engine`, such as
    /// `hooks_cel::Cel`. Give it to every node of the store: one without an engine routes no event
    /// of a tenant that has a filter, and fails with [`NoFilterEngine`](crate::Error::NoFilterEngine).
    pub fn filter_engine(mut self, engine: impl FilterEngine) -> Self {
        self.config.filter_engine = Some(Arc::new(engine));
        self
    }

    /// Validates the settings and starts the dispatcher. Nothing is delivered until a
    /// [worker](Dispatcher::start_worker) runs, on this node or another.
    pub async fn build(self) -> Result<Dispatcher> {
        self.config.check()?;
        if let Some(retention) = self.retention {
            check_retention(retention)?;
        }
        let transport = match self.transport {
            Some(transport) => {
                let rule = "be set on the transport, when you bring your own";
                if let Some(network) = self.allowed_networks.first() {
                    return Err(InvalidInput::from_value("allow_network", rule, network).into());
                }
                if let Some(network) = self.denied_networks.first() {
                    return Err(InvalidInput::from_value("deny_network", rule, network).into());
                }
                if self.is_https_only {
                    return Err(InvalidInput::from_value("https_only", rule, true).into());
                }
                transport
            }
            None => {
                let mut http = HttpTransport::builder().https_only(self.is_https_only);
                for network in self.allowed_networks {
                    http = http.allow_network(network);
                }
                for network in self.denied_networks {
                    http = http.deny_network(network);
                }
                Arc::new(http.build().map_err(Arc::new)?)
            }
        };
        let key_manager = KeyManager::unlock(&self.config, self.keys).await?;
        // After the key check, so that a node with the wrong master key changes nothing.
        initialize_retention(&*self.config.store, self.retention).await?;
        let dispatcher = Dispatcher::start(self.config, transport, Arc::new(key_manager));
        start_notifier(&dispatcher.shared);
        Ok(dispatcher)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}

fn get_file_limit() -> Option<usize> {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current?.try_into().ok();
    #[cfg(not(unix))]
    None
}
