//! Opening connections, and invalidating them after a timeout.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hooks_store::{NodeId, Result, StoreError};
use tokio::sync::broadcast;
use tokio_postgres::Client;

use super::failover::HostSelector;
use super::session::{CancelHandle, Session};
use super::settings::Settings;
use crate::error::{ConnectError, create_timeout_error};

/// Opens connections to one database.
pub(crate) struct PostgresConnector {
    selector: HostSelector,
    /// The timeout for each call, and for connecting unless `connect_timeout` is set.
    pub(crate) timeout: Duration,
    /// Incremented by each call that times out. Connections of an older generation are not reused.
    generation: AtomicU64,
}

/// An open connection. Dropping it closes the socket immediately, even during a statement.
pub(crate) struct PostgresConnection {
    session: Session,
    generation: u64,
}

impl PostgresConnector {
    /// Validates the settings without connecting.
    pub(crate) fn new(
        url: &str,
        extra_roots: &[Vec<u8>],
        timeout: Duration,
    ) -> Result<Self, ConnectError> {
        let settings = Settings::parse(url, extra_roots).map_err(ConnectError::Settings)?;
        Ok(Self { selector: HostSelector::new(settings, timeout), timeout, generation: 0.into() })
    }

    /// Opens a connection while a store is being opened. The error tells whether a retry can help.
    pub(crate) async fn connect_at_startup(&self) -> Result<PostgresConnection, ConnectError> {
        Ok(self.wrap_session(self.selector.open_session(None).await?))
    }

    /// Opens a connection for a running store, which sends the node id of each `NOTIFY` to
    /// `notifications`. Every error is `Unavailable`: the settings have worked before, and callers
    /// must keep their data until an operator has, say, restored a password.
    pub(crate) async fn connect(
        &self,
        notifications: Option<broadcast::Sender<NodeId>>,
    ) -> Result<PostgresConnection> {
        match self.selector.open_session(notifications.as_ref()).await {
            Ok(session) => Ok(self.wrap_session(session)),
            Err(ConnectError::Store(error)) => Err(error),
            Err(error) => Err(StoreError::unavailable(&error)),
        }
    }

    fn wrap_session(&self, session: Session) -> PostgresConnection {
        PostgresConnection { session, generation: self.generation.load(Relaxed) }
    }

    /// Runs `call` with the timeout, and invalidates every open connection if that expires. The
    /// cause, such as a failover or a firewall, usually affects them all, and each would otherwise
    /// cost another timeout.
    pub(crate) async fn run_call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, call).await.map_err(|_| {
            self.generation.fetch_add(1, Relaxed);
            create_timeout_error(self.timeout)
        })?
    }

    pub(super) fn is_reusable(&self, connection: &PostgresConnection) -> bool {
        !connection.is_closed() && connection.generation == self.generation.load(Relaxed)
    }

    /// Cancels a running statement. The server does not notice a closed socket while it executes.
    pub(super) async fn cancel_statement(&self, handle: CancelHandle) {
        tokio::time::timeout(self.timeout, handle.send_request()).await.ok();
    }
}

impl PostgresConnection {
    pub(super) fn create_cancel_handle(&self) -> CancelHandle {
        self.session.create_cancel_handle()
    }
}

impl Deref for PostgresConnection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.session.client
    }
}
