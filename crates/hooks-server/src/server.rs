//! The server: a dispatcher, its settings and its caches.

use std::sync::Arc;

use hooks_dispatch::Dispatcher;
#[cfg(feature = "api")]
use hooks_dispatch::FairSemaphore;

use crate::limits::LimitState;
use crate::settings::Settings;
#[cfg(feature = "api")]
use crate::{health::HealthCache, validation::SchemaCache};

/// Bounds the memory of validations that are too costly to run inline, on any number of CPUs.
#[cfg(feature = "api")]
const MAX_BLOCKING_VALIDATIONS: usize = 4;

/// The API and the [service layer](crate::service) over one dispatcher. Clones are cheap and share
/// their state. Any number of servers can share a store.
#[derive(Clone, Debug)]
pub struct Server(Arc<ServerState>);

#[derive(Debug)]
struct ServerState {
    dispatcher: Dispatcher,
    settings: Settings,
    limits: LimitState,
    #[cfg(feature = "api")]
    api: ApiState,
}

/// The state that all routers of one server share.
#[cfg(feature = "api")]
#[derive(Debug)]
pub(crate) struct ApiState {
    pub(crate) schema_cache: SchemaCache,
    /// Held while a schema is compiled, so that concurrent publishes compile it once.
    pub(crate) compilation_lock: Arc<tokio::sync::Mutex<()>>,
    pub(crate) blocking_validations: FairSemaphore,
    pub(crate) health_cache: HealthCache,
}

impl Server {
    /// Creates a server for all of `dispatcher`'s tenants, without starting any task.
    pub fn new(dispatcher: Dispatcher, settings: Settings) -> Self {
        // The dispatcher's own caches have the other three quarters.
        let cache_bytes = dispatcher.resources().cache_bytes() / 4;
        let rate_limiter_bytes = cache_bytes / 8;
        Self(Arc::new(ServerState {
            limits: LimitState::new(&settings, dispatcher.resources(), rate_limiter_bytes),
            dispatcher,
            settings,
            #[cfg(feature = "api")]
            api: ApiState {
                schema_cache: SchemaCache::new(cache_bytes - rate_limiter_bytes),
                compilation_lock: Arc::default(),
                blocking_validations: FairSemaphore::new(MAX_BLOCKING_VALIDATIONS),
                health_cache: HealthCache::default(),
            },
        }))
    }

    /// Returns the server's dispatcher.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.0.dispatcher
    }

    /// Returns the server's settings.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn limits(&self) -> &LimitState {
        &self.0.limits
    }

    #[cfg(feature = "api")]
    pub(crate) fn api_state(&self) -> &ApiState {
        &self.0.api
    }
}
