//! The validated settings of a connection.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use super::authentication::AuthenticationPolicy;
use super::files::{get_default_path, read_private_file};
use super::hosts::{Host, parse_hosts};
use super::parameters::Parameters;
use super::password_file::find_password;
use super::socket::SocketOptions;
use super::tls::TlsClient;
use super::tls_settings::TlsSettings;

/// Parameters that are not implemented: the values that need no implementation, and the reason.
const UNSUPPORTED_PARAMETERS: &[(&str, &[&str], &str)] = &[
    ("gssencmode", &["disable", "prefer"], "GSSAPI is not implemented (sslmode encrypts too)"),
    ("min_protocol_version", &["3.0"], "only protocol 3.0 is implemented"),
    ("replication", &["0", "false", "no", "off"], "the store needs an ordinary session"),
    ("scram_client_key", &[], "SCRAM is computed from `password`"),
    ("scram_server_key", &[], "SCRAM is computed from `password`"),
];

/// The values of `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SessionTarget {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

pub(super) struct Settings {
    pub(super) hosts: Vec<Host>,
    pub(super) shuffles_hosts: bool,
    /// The timeout for each address.
    pub(super) connect_timeout: Option<Duration>,
    pub(super) session_target: SessionTarget,
    pub(super) socket: SocketOptions,
    pub(super) authentication: AuthenticationPolicy,
    /// The parameters of the startup message, and the password if a parameter gives it.
    login: Config,
    password_file: Option<PathBuf>,
    tls: Option<Arc<TlsSettings>>,
}

/// The contents of the password file and the certificate files. As in libpq, they are read for
/// each connection, so rotating them needs no restart.
pub(super) struct Credentials {
    pub(super) tls: Option<TlsClient>,
    password_file: Vec<u8>,
    /// Explanations of the files that were ignored, to show if the connection is rejected.
    pub(super) notes: Vec<String>,
}

impl Settings {
    pub(super) fn parse(text: &str, extra_roots: &[Vec<u8>]) -> Result<Self, String> {
        let parameters = Parameters::resolve(text)?;
        let hosts = parse_hosts(&parameters)?;
        reject_unsupported(&parameters, &hosts)?;
        let has_tcp_host = !hosts.iter().all(Host::is_unix_socket);
        let targets = [
            ("any", SessionTarget::Any),
            ("read-write", SessionTarget::ReadWrite),
            ("read-only", SessionTarget::ReadOnly),
            ("primary", SessionTarget::Primary),
            ("standby", SessionTarget::Standby),
            ("prefer-standby", SessionTarget::PreferStandby),
        ];
        let timeout_seconds = parameters.parse_count("connect_timeout")?.filter(|&it| it != 0);
        let password_file = parameters.get_text("passfile").map(PathBuf::from);
        Ok(Self {
            hosts,
            shuffles_hosts: parameters
                .parse_choice("load_balance_hosts", &[("disable", false), ("random", true)])?
                .unwrap_or(false),
            connect_timeout: timeout_seconds.map(|seconds| Duration::from_secs(seconds.into())),
            session_target: parameters
                .parse_choice("target_session_attrs", &targets)?
                .unwrap_or(SessionTarget::Any),
            socket: SocketOptions::parse(&parameters)?,
            authentication: AuthenticationPolicy::parse(&parameters)?,
            login: parse_login(&parameters)?,
            password_file: password_file.or_else(|| get_default_path(".pgpass", "pgpass.conf")),
            tls: TlsSettings::parse(&parameters, extra_roots, has_tcp_host)?.map(Arc::new),
        })
    }

    /// Reads the files. It blocks.
    pub(super) fn load_credentials(&self) -> Result<Credentials, String> {
        let mut notes = Vec::new();
        let mut password_file = Vec::new();
        if let (None, Some(path)) = (self.login.get_password(), &self.password_file) {
            match read_private_file(path) {
                Ok(contents) => password_file = contents,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    notes
                        .push(format!("the password file {} was ignored: {error}", path.display()));
                }
            }
        }
        let mut tls = None;
        if let Some(settings) = self.tls.clone() {
            let config = Arc::new(settings.load_config(&mut notes)?);
            tls = Some(TlsClient { settings, config });
        }
        Ok(Credentials { tls, password_file, notes })
    }

    /// Returns the login for `host`, with its password from the password file if it needs one.
    pub(super) fn build_login(&self, host: &Host, credentials: &Credentials) -> Config {
        let key = [
            host.get_password_file_name(),
            &host.port.to_string(),
            self.login.get_dbname().unwrap_or_default(),
            self.login.get_user().unwrap_or_default(),
        ];
        let mut login = self.login.clone();
        if let Some(password) = find_password(&credentials.password_file, key)
            && !password.is_empty()
        {
            login.password(password);
        }
        login
    }
}

fn parse_login(parameters: &Parameters) -> Result<Config, String> {
    let user = match parameters.get_text("user") {
        Some(user) => user.to_owned(),
        None => whoami::username()
            .map_err(|error| format!("set `user`: the system user has no name ({error})"))?,
    };
    let mut login = Config::new();
    login.dbname(parameters.get_text("dbname").unwrap_or(&user)).user(&user);
    if let Some(password) = parameters.get_bytes("password") {
        login.password(password);
    }
    if let Some(options) = parameters.get_text("options") {
        login.options(options);
    }
    let application_name = parameters.get_text("application_name");
    let fallback_name = parameters.get_text("fallback_application_name");
    login.application_name(application_name.or(fallback_name).unwrap_or("hooks"));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.parse_choice("channel_binding", &bindings)? {
        login.channel_binding(binding);
    }
    // With these, tokio-postgres passes the stream to `SkipHandshake` and negotiates nothing.
    login.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    Ok(login)
}

fn reject_unsupported(parameters: &Parameters, hosts: &[Host]) -> Result<(), String> {
    for &(key, accepted_values, reason) in UNSUPPORTED_PARAMETERS {
        if parameters.get_text(key).is_some_and(|value| !accepted_values.contains(&value)) {
            return Err(parameters.describe_unsupported(key, reason));
        }
    }
    // libpq applies it only to a Unix socket.
    if parameters.get_text("requirepeer").is_some() && hosts.iter().any(Host::is_unix_socket) {
        let reason = "the socket's owner is not checked (protect its directory instead)";
        return Err(parameters.describe_unsupported("requirepeer", reason));
    }
    Ok(())
}
