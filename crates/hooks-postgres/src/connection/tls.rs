//! The negotiation of TLS on a new socket.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustls::client::ResolvesClientCert;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, SignatureScheme};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::failure::Failure;
use super::socket::Socket;
use super::stream::ServerStream;
use super::tls_settings::{ALPN_PROTOCOL, CertificateMode, SslMode, TlsSettings};

/// The `SSLRequest` message: its length, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// The TLS settings, with the contents of their files.
#[derive(Clone)]
pub(super) struct TlsClient {
    pub(super) settings: Arc<TlsSettings>,
    pub(super) config: Arc<ClientConfig>,
}

/// Records whether a handshake sent the client certificate.
#[derive(Debug)]
struct RecordingResolver {
    resolver: Arc<dyn ResolvesClientCert>,
    was_sent: AtomicBool,
}

impl TlsClient {
    /// Whether the settings permit a connection without TLS.
    pub(super) fn permits_plaintext(&self) -> bool {
        self.settings.mode == SslMode::Prefer
            && self.settings.certificate_mode != CertificateMode::Require
    }

    /// Establishes TLS with `host`, or returns a plaintext stream if the server offers no TLS and
    /// the settings permit that.
    pub(super) async fn negotiate(
        &self,
        mut socket: Box<dyn Socket>,
        host: &str,
        ip_address: IpAddr,
    ) -> Result<ServerStream, Failure> {
        if !self.settings.is_direct && !request_tls(&mut socket).await? {
            if self.permits_plaintext() {
                return Ok(ServerStream::from_plaintext(socket));
            }
            return Err(Failure::from_permanent(
                "the server does not support TLS; set `ssl = on` on the server, or weaken `sslmode`",
            ));
        }
        let server_name = match ServerName::try_from(host.to_owned()) {
            Ok(name) => name,
            Err(_) if self.settings.mode < SslMode::VerifyFull => ip_address.into(),
            Err(_) => {
                return Err(Failure::from_permanent("verify-full needs a DNS name in `host`"));
            }
        };
        self.run_handshake(socket, server_name).await
    }

    async fn run_handshake(
        &self,
        socket: Box<dyn Socket>,
        server_name: ServerName<'static>,
    ) -> Result<ServerStream, Failure> {
        let mut config = ClientConfig::clone(&self.config);
        let resolver = config.client_auth_cert_resolver;
        let recorder = Arc::new(RecordingResolver { resolver, was_sent: false.into() });
        config.client_auth_cert_resolver = recorder.clone();
        let stream = TlsConnector::from(Arc::new(config)).connect(server_name, socket).await?;

        let (_, session) = stream.get_ref();
        if self.settings.is_direct && session.alpn_protocol() != Some(ALPN_PROTOCOL) {
            return Err(Failure::from_permanent(
                "the server did not confirm the Postgres protocol (ALPN); remove \
                 sslnegotiation=direct",
            ));
        }
        if self.settings.certificate_mode == CertificateMode::Require
            && !recorder.was_sent.load(Relaxed)
        {
            return Err(Failure::from_permanent(
                "sslcertmode is `require`, but no client certificate was sent; check `sslcert`, \
                 and that the server has an `ssl_ca_file`",
            ));
        }
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        let hash = certificate.and_then(|certificate| hooks_tls::hash_certificate(certificate));
        Ok(ServerStream::from_tls(Box::new(stream), hash))
    }
}

/// Returns whether the server accepts TLS. It reads exactly one byte, so that no plaintext after
/// it can be taken for encrypted data.
async fn request_tls(socket: &mut Box<dyn Socket>) -> Result<bool, Failure> {
    socket.write_all(&SSL_REQUEST).await?;
    match socket.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        // The text of this error is not authenticated, so it is not shown.
        b'E' => Err(Failure::from_transient("the server failed before TLS; its log has the cause")),
        _ => Err(Failure::from_permanent("the server is not Postgres; check `host` and `port`")),
    }
}

impl ResolvesClientCert for RecordingResolver {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let identity = self.resolver.resolve(issuers, schemes);
        self.was_sent.store(identity.is_some(), Relaxed);
        identity
    }

    fn has_certs(&self) -> bool {
        self.resolver.has_certs()
    }
}
