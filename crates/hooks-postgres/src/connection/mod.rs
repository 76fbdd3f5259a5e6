//! Connections to the server: libpq's settings, TLS, failover, pooling and `LISTEN`.
//!
//! | step | files |
//! |---|---|
//! | syntax | `connection_string`, `service_file`, `password_file` |
//! | precedence, and validation into types | `parameters`, then `settings` with `hosts` and `tls_settings` |
//! | one connection | `session`: `socket`, `tls`, then the login on a `stream` under `authentication` |
//! | several hosts | `failover` |
//! | the store's connections | `connector`, `pool`, `listener` |

mod authentication;
mod connection_string;
mod connector;
mod failover;
mod failure;
mod files;
mod hosts;
mod listener;
mod parameters;
mod password_file;
mod pool;
mod service_file;
mod session;
mod settings;
mod socket;
mod stream;
mod tls;
mod tls_settings;

pub(crate) use self::connector::PostgresConnector;
pub(crate) use self::listener::NotificationListener;
pub(crate) use self::pool::PostgresPool;
