//! A logged-in connection to one address.

use std::sync::Arc;

use hooks_store::NodeId;
use tokio::sync::broadcast;
use tokio::task::AbortHandle;
use tokio_postgres::{AsyncMessage, CancelToken, Client, Config, SimpleQueryMessage};

use super::failure::{Failure, FailureKind};
use super::hosts::Address;
use super::settings::{Credentials, SessionTarget, Settings};
use super::stream::{ServerStream, SkipHandshake};
use super::tls::TlsClient;

/// An open connection. Dropping it closes the socket immediately, even during a statement.
pub(super) struct Session {
    pub(super) client: Client,
    io_task: AbortHandle,
    route: Route,
}

/// How to reach one server.
#[derive(Clone)]
struct Route {
    settings: Arc<Settings>,
    host_index: usize,
    address: Address,
    tls: Option<TlsClient>,
}

/// Cancels the statement that a session is running, even after the session is dropped.
pub(super) struct CancelHandle {
    token: CancelToken,
    route: Route,
}

/// How well a server meets `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Suitability {
    Preferred,
    /// Used only if no other host is preferred.
    Fallback,
}

impl Session {
    /// Logs in to `address`, which belongs to the host at `host_index`. The session sends the node
    /// id of each `NOTIFY` to `notifications`.
    pub(super) async fn open(
        settings: &Arc<Settings>,
        credentials: &Credentials,
        host_index: usize,
        address: Address,
        notifications: Option<&broadcast::Sender<NodeId>>,
    ) -> Result<Self, Failure> {
        let login = settings.build_login(&settings.hosts[host_index], credentials);
        let tls = credentials.tls.clone();
        let route = Route { settings: settings.clone(), host_index, address, tls };
        let tls_failure = match Self::log_in(route.clone(), &login, notifications).await {
            Err(failure) if failure.kind == FailureKind::TlsRejected => failure,
            result => return result,
        };
        // Unlike libpq, never after a root was given: the fallback would defeat its check.
        if !route
            .tls
            .as_ref()
            .is_some_and(|it| it.permits_plaintext() && !it.settings.verifies_server())
        {
            return Err(tls_failure);
        }
        match Self::log_in(Route { tls: None, ..route }, &login, notifications).await {
            Ok(session) => {
                let cause = tls_failure.message;
                tracing::warn!(
                    cause,
                    "connected to Postgres without TLS, as sslmode=prefer permits"
                );
                Ok(session)
            }
            Err(failure) if failure.message == tls_failure.message => Err(failure),
            Err(Failure { kind, message }) => {
                let message = format!("{}; and without TLS: {message}", tls_failure.message);
                Err(Failure { kind, message })
            }
        }
    }

    async fn log_in(
        route: Route,
        login: &Config,
        notifications: Option<&broadcast::Sender<NodeId>>,
    ) -> Result<Self, Failure> {
        let mut stream = route.open_stream().await?;
        let is_encrypted = stream.is_encrypted;
        stream
            .enforce_policy(route.settings.authentication.clone(), login.get_password().is_some());
        let (client, mut connection) = login
            .connect_raw(stream, SkipHandshake)
            .await
            .map_err(|error| Failure::from_login_error(&error, is_encrypted))?;
        let notifications = notifications.cloned();
        // An I/O error also fails the client's current or next statement, which reports it.
        let io_task = tokio::spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|cx| connection.poll_message(cx)).await
            {
                if let AsyncMessage::Notification(notification) = message
                    && let Some(sender) = &notifications
                    && let Ok(node_id) = notification.payload().parse()
                {
                    sender.send(node_id).ok();
                }
            }
        });
        Ok(Self { client, io_task: io_task.abort_handle(), route })
    }

    /// Checks the server against `target_session_attrs`. A mismatch is transient, since a failover
    /// may be in progress.
    pub(super) async fn check_target(&self) -> Result<Suitability, Failure> {
        let target = self.route.settings.session_target;
        if target == SessionTarget::Any {
            return Ok(Suitability::Preferred);
        }
        let (is_standby, is_read_only) = self.query_state().await?;
        let state = match target {
            SessionTarget::ReadWrite if is_read_only => "read-only",
            SessionTarget::ReadOnly if !is_read_only => "not read-only",
            SessionTarget::Primary if is_standby => "a standby",
            SessionTarget::Standby if !is_standby => "not a standby",
            // A former primary may have been fenced with `default_transaction_read_only`.
            SessionTarget::Primary if is_read_only => return Ok(Suitability::Fallback),
            SessionTarget::PreferStandby if !is_standby => return Ok(Suitability::Fallback),
            _ => return Ok(Suitability::Preferred),
        };
        Err(Failure::from_transient(format!(
            "the server is {state}, which target_session_attrs excludes"
        )))
    }

    /// Returns whether the server is a standby, and whether the session is read-only.
    async fn query_state(&self) -> Result<(bool, bool), Failure> {
        const QUERY: &str = "select pg_catalog.pg_is_in_recovery(),
            pg_catalog.current_setting('transaction_read_only')";
        let messages = self.client.simple_query(QUERY).await;
        let messages = messages.map_err(|error| Failure::from_login_error(&error, false))?;
        let state = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((row.try_get(0).ok()?? == "t", row.try_get(1).ok()?? == "on"))
            }
            _ => None,
        });
        state.ok_or_else(|| Failure::from_transient("the server did not report its recovery state"))
    }

    pub(super) fn create_cancel_handle(&self) -> CancelHandle {
        CancelHandle { token: self.client.cancel_token(), route: self.route.clone() }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.io_task.abort();
    }
}

impl Route {
    async fn open_stream(&self) -> Result<ServerStream, Failure> {
        let socket = self.settings.socket.open_socket(&self.address).await?;
        match (&self.tls, &self.address) {
            (Some(tls), Address::Tcp(address)) => {
                let host = &self.settings.hosts[self.host_index];
                tls.negotiate(socket, &host.name, address.ip()).await
            }
            _ => Ok(ServerStream::from_plaintext(socket)),
        }
    }
}

impl CancelHandle {
    /// Sends the request to the session's own server. It is best effort, so errors are ignored.
    pub(super) async fn send_request(self) {
        if let Ok(stream) = self.route.open_stream().await {
            self.token.cancel_query_raw(stream, SkipHandshake).await.ok();
        }
    }
}
