//! The stream that tokio-postgres runs on.
//!
//! This crate opens the socket and negotiates TLS, because tokio-postgres supports too few of
//! libpq's parameters, and does not report at which step a connection failed.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::authentication::AuthenticationPolicy;
use super::socket::Socket;

/// The type byte, the length and the method code of an `Authentication` message.
const AUTHENTICATION_HEADER_BYTES: usize = 9;

/// A socket on which TLS is already established, or declined.
pub(super) struct ServerStream {
    socket: Box<dyn Socket>,
    pub(super) is_encrypted: bool,
    /// The hash of the server's certificate, for SCRAM's channel binding.
    certificate_hash: Option<Vec<u8>>,
    /// Present until the server's first message has been checked.
    pending_check: Option<AuthenticationCheck>,
}

struct AuthenticationCheck {
    policy: AuthenticationPolicy,
    has_password: bool,
    received: Vec<u8>,
}

/// The read error for a server whose authentication method fails the check.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct AuthenticationError(String);

/// Gives tokio-postgres a [`ServerStream`] unchanged, as the result of a direct TLS handshake.
pub(super) struct SkipHandshake;

impl ServerStream {
    pub(super) fn from_plaintext(socket: Box<dyn Socket>) -> Self {
        Self { socket, is_encrypted: false, certificate_hash: None, pending_check: None }
    }

    pub(super) fn from_tls(socket: Box<dyn Socket>, certificate_hash: Option<Vec<u8>>) -> Self {
        Self { socket, is_encrypted: true, certificate_hash, pending_check: None }
    }

    /// Makes the read of the server's authentication request fail if `policy` forbids its method.
    /// tokio-postgres then never sees the request, and so sends no password.
    pub(super) fn enforce_policy(&mut self, policy: AuthenticationPolicy, has_password: bool) {
        self.pending_check =
            Some(AuthenticationCheck { policy, has_password, received: Vec::new() });
    }

    fn check_received(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(check) = &mut self.pending_check else { return Ok(()) };
        check.received.extend(bytes.iter().take(AUTHENTICATION_HEADER_BYTES));
        let Some(&[message_type, _, _, _, _, code @ ..]) =
            check.received.first_chunk::<AUTHENTICATION_HEADER_BYTES>()
        else {
            return Ok(());
        };
        // tokio-postgres fails the login at any other first message.
        if message_type == b'R' {
            let result = check.policy.check_request(u32::from_be_bytes(code), check.has_password);
            result.map_err(|message| io::Error::other(AuthenticationError(message)))?;
        }
        self.pending_check = None;
        Ok(())
    }
}

impl AsyncRead for ServerStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        Poll::Ready(self.check_received(&buffer.filled()[start..]))
    }
}

impl AsyncWrite for ServerStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl TlsStream for ServerStream {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.certificate_hash.clone();
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl TlsConnect<ServerStream> for SkipHandshake {
    type Stream = ServerStream;
    type Error = Infallible;
    type Future = Ready<Result<ServerStream, Infallible>>;

    fn connect(self, stream: ServerStream) -> Self::Future {
        ready(Ok(stream))
    }
}
