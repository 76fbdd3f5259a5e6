//! Selects or opens a connection for a request, and sends it once.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::{FailureKind, Outcome};
use http::Method;
use tokio::time::{Instant, timeout, timeout_at};

use crate::connector::Connector;
use crate::error_log::ErrorLog;
use crate::exchange::{BodyPrefix, ExchangeResult};
use crate::failure::create_failure;
use crate::fallback::Http1Fallbacks;
use crate::http1::Http1Connection;
use crate::http2::{Http2Connection, ReservedStream, StreamResult};
use crate::multiplexer::{Assignment, GroupKey, Multiplexer, Owner, Permit};
use crate::origin::Origin;
use crate::pool::{Connection, ConnectionPool, PoolKey, PoolLimits};
use crate::request::{build_http1_request, build_http2_request};
use crate::stream::{BoxedStream, HttpVersion};
use crate::{Request, SendContext, SendError};

/// Keeps a deadline within what an `Instant` can hold.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// A request that cannot be resent is lost if the receiver closes the connection during the write.
/// It therefore reuses only one idle for less than common keep-alive timeouts (2 s or more).
const MAX_IDLE_WITHOUT_RESEND: Duration = Duration::from_secs(1);
/// A request waits for another's connection for this long, or for a quarter of its remaining time.
/// Then it opens its own, so that one stalled handshake fails one request.
const MAX_CONNECTION_WAIT: Duration = Duration::from_secs(3);
/// The first wait reveals the receiver's limits, and the second is for a connection within them.
const MAX_CONNECTION_WAIT_COUNT: u32 = 2;

/// Which existing connections a request may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reuse {
    Any,
    /// An idle HTTP/1.1 connection is not polled, so it may have been closed like the previous one.
    Http2Only,
    /// The request gets a new connection to itself.
    Never,
}

pub(crate) struct PreparedRequest {
    pub(crate) request: Request,
    context: Option<SendContext>,
    http1_key: PoolKey,
    deadline: Instant,
}

impl PreparedRequest {
    pub(crate) fn new(request: Request, context: Option<SendContext>) -> Result<Self, SendError> {
        let deadline = Instant::now() + request.timeout.min(MAX_TIMEOUT);
        let origin = Origin::from_uri(&request.uri)?;
        let tls = context.as_ref().and_then(|context| context.tls.as_ref());
        if tls.is_some() && !origin.uses_tls {
            let detail = "an endpoint with certificates needs a URL that starts with https://";
            return Err(create_failure(FailureKind::Authentication, detail).into());
        }
        let tls = tls.map(|tls| Arc::new(tls.to_key()));
        let http1_key = PoolKey { origin, version: HttpVersion::Http1, tls };
        Ok(Self { request, context, http1_key, deadline })
    }

    fn origin(&self) -> &Origin {
        &self.http1_key.origin
    }

    fn get_method(&self) -> Method {
        self.context.as_ref().map_or(Method::POST, |context| context.method.clone())
    }

    fn create_body_prefix(&self) -> BodyPrefix {
        BodyPrefix::new(self.context.as_ref().is_some_and(|context| context.needs_response_body))
    }

    fn get_max_idle(&self) -> Duration {
        if self.request.may_resend { Duration::MAX } else { MAX_IDLE_WITHOUT_RESEND }
    }

    fn build_group_key(&self) -> GroupKey {
        let owner = match &self.context {
            Some(context) => Owner::Tenant(context.tenant),
            None => Owner::Path(self.request.uri.path_and_query().cloned()),
        };
        GroupKey {
            pool_key: PoolKey { version: HttpVersion::Http2, ..self.http1_key.clone() },
            owner,
        }
    }
}

pub(crate) struct RequestSender {
    pub(crate) connector: Connector,
    pub(crate) pool: Arc<ConnectionPool>,
    pub(crate) is_http1_only: bool,
    multiplexer: Multiplexer,
    fallbacks: Http1Fallbacks,
    error_log: ErrorLog,
}

impl RequestSender {
    pub(crate) fn new(connector: Connector, limits: PoolLimits, is_http1_only: bool) -> Self {
        let pool = ConnectionPool::new(limits);
        Self {
            connector,
            multiplexer: Multiplexer::new(pool.clone()),
            pool,
            is_http1_only,
            fallbacks: Http1Fallbacks::default(),
            error_log: ErrorLog::default(),
        }
    }

    /// Returns the result, and whether the connection was opened by an earlier request.
    pub(crate) async fn send_once(
        &self,
        request: &PreparedRequest,
        reuse: Reuse,
    ) -> Result<(ExchangeResult, bool), SendError> {
        if reuse == Reuse::Any
            && let Some(Connection::Http1(connection)) =
                self.pool.take_connection(&request.http1_key, request.get_max_idle())
        {
            return Ok((self.send_over_http1(request, connection).await, true));
        }
        // Boxed, so that the handshake's state does not enlarge the future of every request.
        if self.is_http1_only || !request.origin().uses_tls {
            Ok((Box::pin(self.connect_over_http1(request)).await?, false))
        } else {
            Box::pin(self.send_multiplexed(request, reuse)).await
        }
    }

    async fn send_multiplexed(
        &self,
        request: &PreparedRequest,
        reuse: Reuse,
    ) -> Result<(ExchangeResult, bool), SendError> {
        let key = request.build_group_key();
        let mut remaining_waits = MAX_CONNECTION_WAIT_COUNT;
        let permit = loop {
            if self.fallbacks.contains(&key) {
                match Box::pin(self.connect_as_fallback(request, &key)).await {
                    Err(SendError::Handshake(_)) => break None,
                    result => return Ok((result?, false)),
                }
            }
            if reuse == Reuse::Never {
                break None;
            }
            let payload = &request.request.body;
            let may_wait = remaining_waits > 0;
            match self.multiplexer.assign_request(&key, payload, request.get_max_idle(), may_wait) {
                Assignment::Send(_permit, stream) => {
                    return Ok((self.send_over_http2(request, &key, stream).await?, true));
                }
                Assignment::Wait(mut connected) => {
                    let max_wait = MAX_CONNECTION_WAIT.min((request.deadline - Instant::now()) / 4);
                    remaining_waits = match timeout(max_wait, connected.changed()).await {
                        Ok(Ok(())) => remaining_waits - 1,
                        Ok(Err(_)) | Err(_) => 0,
                    };
                }
                Assignment::Connect(permit) => break Some(permit),
            }
        };
        Ok((Box::pin(self.connect_and_negotiate(request, &key, permit)).await?, false))
    }

    /// Offers both versions. With a `permit`, other requests may share an HTTP/2 connection.
    async fn connect_and_negotiate(
        &self,
        request: &PreparedRequest,
        key: &GroupKey,
        permit: Option<Permit<'_>>,
    ) -> Result<ExchangeResult, SendError> {
        let (stream, version) = self.connect(request, HttpVersion::Http2).await?;
        if version == HttpVersion::Http1 {
            self.fallbacks.insert(key);
            drop(permit);
            return self.start_http1(request, stream).await;
        }
        let handshake = Http2Connection::new(stream, self.pool.limits.generate_expiry_time());
        let connection = match timeout_at(request.deadline, handshake).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(failure)) => {
                self.fallbacks.insert(key);
                return Ok(ExchangeResult::Unprocessed(failure));
            }
            Err(_) => {
                self.fallbacks.insert(key);
                return Err(SendError::Timeout);
            }
        };
        let payload = &request.request.body;
        if let Some(permit) = permit {
            return self.send_over_http2(request, key, permit.activate(connection, payload)).await;
        }
        let stream = connection.reserve_stream(payload.clone());
        let result = self.send_over_http2(request, key, stream).await;
        self.pool.return_connection(&key.pool_key, Connection::Http2(connection));
        result
    }

    /// Ends the fallback if HTTP/1.1 fails too, because the receiver may support only HTTP/2.
    async fn connect_as_fallback(
        &self,
        request: &PreparedRequest,
        key: &GroupKey,
    ) -> Result<ExchangeResult, SendError> {
        let result = self.connect_over_http1(request).await;
        if let Err(SendError::Handshake(_))
        | Ok(
            ExchangeResult::Closed(_)
            | ExchangeResult::Unprocessed(_)
            | ExchangeResult::Done(Outcome::Failed(_)),
        ) = result
        {
            self.fallbacks.remove(key);
        }
        result
    }

    async fn connect_over_http1(
        &self,
        request: &PreparedRequest,
    ) -> Result<ExchangeResult, SendError> {
        let (stream, _) = self.connect(request, HttpVersion::Http1).await?;
        self.start_http1(request, stream).await
    }

    async fn connect(
        &self,
        request: &PreparedRequest,
        max_version: HttpVersion,
    ) -> Result<(BoxedStream, HttpVersion), SendError> {
        let tls = request.context.as_ref().and_then(|context| context.tls.as_ref());
        let connected =
            self.connector.connect(request.origin(), tls, max_version, request.deadline);
        connected.await.inspect_err(|error| {
            self.error_log.log_error(request.origin(), error);
            // Closing idle connections frees descriptors. In any other local fault, such as a
            // resolver outage, they are the only way left to reach their hosts.
            if matches!(error, SendError::ResourceExhausted(_)) {
                self.pool.close_idle_connections();
            }
        })
    }

    async fn start_http1(
        &self,
        request: &PreparedRequest,
        stream: BoxedStream,
    ) -> Result<ExchangeResult, SendError> {
        let host = request.origin().build_host_header()?;
        let expires_at = self.pool.limits.generate_expiry_time();
        let connection = Http1Connection::new(stream, host, expires_at).await?;
        Ok(self.send_over_http1(request, connection).await)
    }

    async fn send_over_http1(
        &self,
        request: &PreparedRequest,
        mut connection: Http1Connection,
    ) -> ExchangeResult {
        let message = build_http1_request(request.get_method(), &request.request);
        let result =
            connection.send_request(message, request.create_body_prefix(), request.deadline).await;
        self.pool.return_connection(&request.http1_key, Connection::Http1(connection));
        result
    }

    async fn send_over_http2(
        &self,
        request: &PreparedRequest,
        key: &GroupKey,
        stream: ReservedStream,
    ) -> Result<ExchangeResult, SendError> {
        let head = build_http2_request(request.get_method(), &request.request, request.origin())?;
        let StreamResult { exchange, needs_http1 } =
            stream.send_request(head, request.create_body_prefix(), request.deadline).await;
        if needs_http1 {
            self.fallbacks.insert(key);
        }
        Ok(exchange)
    }
}
