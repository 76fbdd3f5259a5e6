//! Sends webhook requests to receivers.
//!
//! [`Transport`] is the interface between the dispatcher and the network. [`HttpTransport`]
//! implements it over HTTP/1.1 and HTTP/2, with hyper, h2 and rustls. Endpoint URLs are untrusted,
//! so it connects only to public addresses unless a network is
//! [allowed explicitly](Builder::allow_network).
//!
//! ```
//! use hooks_transport::{HttpTransport, Transport};
//!
//! let transport = HttpTransport::builder().allow_network("10.1.0.0/16".parse()?).build()?;
//!
//! assert!(transport.check(&"http://10.1.2.3/hook".parse()?).is_ok());
//! assert!(transport.check(&"http://10.2.0.1/hook".parse()?).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod client;
mod connector;
mod endpoint_tls;
mod error;
mod error_log;
mod exchange;
mod failure;
mod fallback;
mod guard;
mod http1;
mod http2;
mod interfaces;
mod multiplexer;
mod network;
mod origin;
mod pool;
mod proxy;
mod request;
mod resolver;
mod sender;
mod stream;
mod tls;
mod transport;

pub use builder::Builder;
pub use client::HttpTransport;
pub use endpoint_tls::EndpointTls;
pub use error::{BuildError, SendError};
pub use guard::Blocked;
pub use ipnet::IpNet;
pub use transport::{Request, SendContext, Transport};
