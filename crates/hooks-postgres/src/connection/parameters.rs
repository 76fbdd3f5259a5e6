//! libpq's connection parameters as text, merged from their sources.
//!
//! As in libpq, the connection string overrides the service file, which overrides the environment.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use super::connection_string::{SYNTAX_HELP, parse_connection_string};
use super::files::{get_default_path, read_file};
use super::service_file::find_service;

/// Every parameter of libpq, with its environment variable if it has one. Those that no other file
/// of this module reads have no effect on this client.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", None),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Where Debian, Red Hat and a build from source keep the system's service file.
const SYSTEM_CONFIG_DIRECTORIES: &[&str] =
    &["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/usr/local/pgsql/etc"];

/// The values of the parameters in [`PARAMETERS`].
#[derive(Default)]
pub(super) struct Parameters(HashMap<&'static str, Parameter>);

struct Parameter {
    /// UTF-8 without NUL, except that a password need not be UTF-8.
    value: Vec<u8>,
    /// The variable or service file that gave the value, if the connection string did not.
    source: Option<String>,
}

impl Parameters {
    /// Merges the connection string `text`, the service that it names and the environment.
    pub(super) fn resolve(text: &str) -> Result<Self, String> {
        let mut parameters = Self::default();
        parameters.read_connection_string(text)?;
        parameters.read_variable("service", "PGSERVICE")?;
        parameters.read_service()?;
        for &(key, variable) in PARAMETERS {
            variable.map_or(Ok(()), |variable| parameters.read_variable(key, variable))?;
        }
        // `psql` would connect to the default socket, but this is usually an unset variable.
        let has_host = parameters.get_text("host").or(parameters.get_text("hostaddr")).is_some();
        if text.trim().is_empty() && !has_host {
            return Err(format!(
                "the connection string is empty, and PGHOST is not set; {SYNTAX_HELP}"
            ));
        }
        // libpq tests only the first character of this deprecated variable.
        if env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1')) {
            parameters.set_default("sslmode", b"require".to_vec(), Some("PGREQUIRESSL"))?;
        }
        Ok(parameters)
    }

    /// Returns a parameter's value. An empty one overrides other sources, and selects the default.
    pub(super) fn get_bytes(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(|parameter| &parameter.value[..]).filter(|value| !value.is_empty())
    }

    pub(super) fn get_text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(key)?).ok()
    }

    /// Returns `key` for an error message, with the variable or file that set it.
    pub(super) fn describe(&self, key: &str) -> String {
        match self.0.get(key).and_then(|parameter| parameter.source.as_ref()) {
            Some(source) => format!("{key} (from {source})"),
            None => key.to_owned(),
        }
    }

    /// Describes the value of `key`, which is not a secret, as violating `rule`.
    pub(super) fn describe_invalid(&self, key: &str, rule: &str) -> String {
        let value = self.get_text(key).unwrap_or_default();
        format!("{} is {value:.80?}, but must be {rule}", self.describe(key))
    }

    /// Describes `key` as unsupported, and how to remove it.
    pub(super) fn describe_unsupported(&self, key: &str, reason: &str) -> String {
        let remedy = match self.0.get(key).and_then(|parameter| parameter.source.as_ref()) {
            Some(_) => {
                format!("remove it, or override it with an empty `{key}` in the connection string")
            }
            None => "remove it".to_owned(),
        };
        format!("{} is not supported, since {reason}: {remedy}", self.describe(key))
    }

    /// Returns the choice that the value names. An empty value is valid only if it is a choice, so
    /// that an undefined `sslmode=$MODE` cannot select a weaker default.
    pub(super) fn parse_choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(Parameter { value, .. }) = self.0.get(key) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(value)) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let names = choices.iter().map(|&(name, _)| name).filter(|name| !name.is_empty());
                let names: Vec<_> = names.collect();
                Err(self.describe_invalid(key, &format!("one of {}", names.join(", "))))
            }
        }
    }

    /// Parses an integer. As in libpq, a negative one means 0.
    pub(super) fn parse_count(&self, key: &str) -> Result<Option<u32>, String> {
        let Some(text) = self.get_text(key) else { return Ok(None) };
        let number: i32 =
            text.trim().parse().map_err(|_| self.describe_invalid(key, "an integer"))?;
        Ok(Some(number.try_into().unwrap_or(0)))
    }

    fn read_connection_string(&mut self, text: &str) -> Result<(), String> {
        let parsed = parse_connection_string(text)?;
        // The text after an unescaped space or `&` in a secret looks like a parameter.
        let mut previous_secret = None;
        for (name, value) in &parsed.named {
            if find_key(name).is_none() && name != "requiressl" {
                return Err(describe_unknown_parameter(name, value, previous_secret));
            }
            if is_secret(name) {
                previous_secret = Some(name.as_str());
            }
        }
        for (name, value) in parsed.positional.iter().chain(&parsed.named) {
            reject_embedded_password(name, value)?;
        }
        // In reverse, because the last occurrence of a parameter counts.
        for (name, value) in parsed.positional.into_iter().chain(parsed.named).rev() {
            match find_key(&name) {
                Some(key) => self.set_default(key, value, None)?,
                None => {
                    let mode = if value.starts_with(b"1") { "require" } else { "prefer" };
                    self.set_default("sslmode", mode.into(), Some("requiressl"))?;
                }
            }
        }
        Ok(())
    }

    /// An empty variable counts as unset, since container tools pass an undefined one that way.
    fn read_variable(&mut self, key: &'static str, variable: &str) -> Result<(), String> {
        match env::var_os(variable).filter(|value| !value.is_empty()) {
            Some(value) => self.set_default(key, value.into_encoded_bytes(), Some(variable)),
            None => Ok(()),
        }
    }

    fn read_service(&mut self) -> Result<(), String> {
        let Some(service) = self.get_text("service").map(str::to_owned) else { return Ok(()) };
        let paths = list_service_files();
        for path in &paths {
            let source = format!("the service file {}", path.display());
            let file = read_file(path).map_err(|error| format!("{source}: {error}"))?;
            let Some(entries) = find_service(&file, &service) else { continue };
            for entry in entries {
                let key = str::from_utf8(entry.key).ok().and_then(find_key);
                let (Some(key), Some(value)) = (key.filter(|&key| key != "service"), entry.value)
                else {
                    return Err(format!(
                        "line {} of {source} must be `name=value`, with no space before `=` and a \
                         libpq parameter other than `service`; LDAP lookups are not supported",
                        entry.line_number
                    ));
                };
                self.set_default(key, value.to_vec(), Some(&source))?;
            }
            return Ok(());
        }
        let rule = format!("a section of ~/.pg_service.conf or PGSERVICEFILE (found {paths:?})");
        Err(self.describe_invalid("service", &rule))
    }

    /// Sets `key`, unless a source of higher precedence has.
    fn set_default(
        &mut self,
        key: &'static str,
        value: Vec<u8>,
        source: Option<&str>,
    ) -> Result<(), String> {
        if self.0.contains_key(key) {
            return Ok(());
        }
        let is_valid = !value.contains(&0) && (key == "password" || str::from_utf8(&value).is_ok());
        self.0.insert(key, Parameter { value, source: source.map(str::to_owned) });
        if !is_valid {
            return Err(format!("{} must be UTF-8 text without a NUL byte", self.describe(key)));
        }
        Ok(())
    }
}

fn find_key(name: &str) -> Option<&'static str> {
    PARAMETERS.iter().map(|&(key, _)| key).find(|&key| key == name)
}

fn is_secret(name: &str) -> bool {
    name.ends_with("password") || name.ends_with("_secret") || name.ends_with("_key")
}

/// In `user= password=x` and `host=db;password=x`, the password is part of another value. Errors
/// would show it, and a DNS query would contain it. `options` has `name=value` pairs of its own.
fn reject_embedded_password(name: &str, value: &[u8]) -> Result<(), String> {
    const MARKER: &[u8] = b"password=";
    let has_marker = value.windows(MARKER.len()).any(|window| window.eq_ignore_ascii_case(MARKER));
    if has_marker && !is_secret(name) && name != "options" {
        return Err(format!(
            "the value of `{name}` contains `password=`: check for an empty value or a wrong \
             separator before it; {SYNTAX_HELP}"
        ));
    }
    Ok(())
}

fn describe_unknown_parameter(name: &str, value: &[u8], previous_secret: Option<&str>) -> String {
    if let Some(secret) = previous_secret {
        return format!(
            "a parameter after `{secret}` is not one of libpq's: remove it, or if it is part of \
             `{secret}`, quote or percent-encode that value"
        );
    }
    // In `user:pass@x?y=z@host`, `y` is a part of the password.
    if name.contains('@') || value.contains(&b'@') {
        return format!("the connection string has an unknown parameter; {SYNTAX_HELP}");
    }
    format!("{name:.80?} is not one of libpq's parameters: remove it, or correct its spelling")
}

/// Lists the user's service file and then the system's, omitting default paths that do not exist.
fn list_service_files() -> Vec<PathBuf> {
    let read_path = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    let user_file = read_path("PGSERVICEFILE").or_else(|| {
        get_default_path(".pg_service.conf", ".pg_service.conf").filter(|path| path.exists())
    });
    let system_directories = match read_path("PGSYSCONFDIR") {
        Some(directory) => vec![directory],
        None => SYSTEM_CONFIG_DIRECTORIES.iter().map(PathBuf::from).collect(),
    };
    let system_files = system_directories.iter().map(|path| Path::join(path, "pg_service.conf"));
    user_file.into_iter().chain(system_files.filter(|path| path.exists())).collect()
}
