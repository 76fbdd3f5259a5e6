//! Options that several subcommands share.

mod files;
mod headers;
mod network;
mod request;
mod retries;
mod scheme;
mod secrets;
mod secrets_directory;
mod store;

pub(crate) use self::headers::HeaderOptions;
pub(crate) use self::network::NetworkOptions;
pub(crate) use self::request::RequestOptions;
pub(crate) use self::retries::RetrySchedule;
pub(crate) use self::scheme::{SchemeOptions, VerifierOptions, create_scheme_parser};
pub(crate) use self::secrets::{SecretOptions, check_secret, read_secret};
pub(crate) use self::secrets_directory::GeneratedCredential;
pub(crate) use self::store::{DEFAULT_STORE_PATH, StoreLocation};
