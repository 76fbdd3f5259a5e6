//! The TLS client set-up that the HTTP transport, the Postgres store and the command line share.
//!
//! It is a separate crate so that a program that only writes to Postgres compiles no HTTP client.
//!
//! Operators check a server with `curl` or `psql`, and both use OpenSSL. [`ServerVerifier`]
//! therefore follows OpenSSL where webpki, the verifier of rustls, is stricter or more lenient.

mod certificate;
mod channel_binding;
mod checks;
mod config;
mod describe;
mod identity;
mod leaf;
mod p521;
mod pem;
mod roots;
mod verifier;

pub use self::channel_binding::hash_certificate;
pub use self::config::{build_client_config, create_config_builder};
pub use self::describe::{describe_error, find_tls_error};
pub use self::identity::{
    IdentityError, Rs256Key, check_key_size, parse_client_identity, read_expiry_time,
};
pub use self::leaf::NameCheck;
pub use self::roots::{OnInvalidRoot, TrustedRoots, add_pem_roots, load_system_roots};
pub use self::verifier::ServerVerifier;
