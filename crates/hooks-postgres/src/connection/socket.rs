//! Opening a TCP or Unix socket, with libpq's keepalive parameters.

use std::io;
use std::path::Path;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::hosts::Address;
use super::parameters::Parameters;

/// A NAT gateway drops a connection that is idle for some minutes, and the next call on it would
/// time out. The default of most systems is two hours.
const DEFAULT_KEEPALIVE_IDLE_SECONDS: u32 = 60;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub(super) struct SocketOptions {
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has the option"))]
    user_timeout: Option<Duration>,
}

impl SocketOptions {
    /// A parameter of 0 leaves the system's default.
    pub(super) fn parse(parameters: &Parameters) -> Result<Self, String> {
        let parse_or =
            |key, default| Ok::<_, String>(parameters.parse_count(key)?.unwrap_or(default));
        let mut keepalive = TcpKeepalive::new();
        if let seconds @ 1.. = parse_or("keepalives_idle", DEFAULT_KEEPALIVE_IDLE_SECONDS)? {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        #[cfg(any(target_os = "freebsd", target_os = "linux", target_os = "macos", windows))]
        {
            if let seconds @ 1.. = parse_or("keepalives_interval", 0)? {
                keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
            }
            if let count @ 1.. = parse_or("keepalives_count", 0)? {
                keepalive = keepalive.with_retries(count);
            }
        }
        let user_timeout = parameters.parse_count("tcp_user_timeout")?;
        Ok(Self {
            keepalive: (parse_or("keepalives", 1)? != 0).then_some(keepalive),
            user_timeout: user_timeout.map(|millis| Duration::from_millis(millis.into())),
        })
    }

    pub(super) async fn open_socket(&self, address: &Address) -> io::Result<Box<dyn Socket>> {
        match address {
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                self.configure_stream(&stream).map_err(|error| {
                    io::Error::other(format!("the system rejected a `keepalives_*` value: {error}"))
                })?;
                Ok(Box::new(stream))
            }
            Address::Unix(path) => open_unix_socket(path).await,
        }
    }

    fn configure_stream(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let socket = SockRef::from(stream);
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            socket.set_tcp_user_timeout(self.user_timeout)?;
        }
        self.keepalive.as_ref().map_or(Ok(()), |keepalive| socket.set_tcp_keepalive(keepalive))
    }
}

#[cfg(unix)]
async fn open_unix_socket(path: &Path) -> io::Result<Box<dyn Socket>> {
    // tokio marks an abstract name with a leading NUL.
    let abstract_name = path.to_str().and_then(|path| path.strip_prefix('@'));
    let path = abstract_name.map_or_else(|| path.to_owned(), |name| format!("\0{name}").into());
    Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
}

#[cfg(not(unix))]
async fn open_unix_socket(_: &Path) -> io::Result<Box<dyn Socket>> {
    Err(io::Error::other("Unix sockets are not supported on this system; name a TCP host"))
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn open_configured_stream(text: &str) -> TcpStream {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let options = SocketOptions::parse(&Parameters::resolve(text).unwrap()).unwrap();
        options.configure_stream(&stream).unwrap();
        stream
    }

    #[tokio::test]
    async fn the_parameters_reach_the_socket_in_the_units_of_libpq() {
        let stream = open_configured_stream("host=db").await;
        assert_eq!(SockRef::from(&stream).tcp_keepalive_time().unwrap().as_secs(), 60);

        let stream = open_configured_stream("keepalives=0").await;
        assert!(!SockRef::from(&stream).keepalive().unwrap());

        let stream = open_configured_stream(
            "keepalives_idle=5 keepalives_interval=6 keepalives_count=7 tcp_user_timeout=8000",
        )
        .await;
        let socket = SockRef::from(&stream);
        assert_eq!(socket.tcp_keepalive_time().unwrap().as_secs(), 5);
        assert_eq!(socket.tcp_keepalive_interval().unwrap().as_secs(), 6);
        assert_eq!(socket.tcp_keepalive_retries().unwrap(), 7);
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(Duration::from_secs(8)));
    }
}
