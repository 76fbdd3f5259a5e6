//! Why an attempt to connect to one address failed, and whether a retry can help.

use std::error::Error;
use std::{io, iter};

use tokio_postgres::error::SqlState;

use super::stream::AuthenticationError;
use crate::error::{describe_db_error, is_permanent};

pub(super) struct Failure {
    pub(super) kind: FailureKind,
    pub(super) message: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// The server is down, busy or unreachable.
    Transient,
    /// The settings or the server's configuration must change.
    Permanent,
    /// As `Permanent`, but the same login may succeed without TLS.
    TlsRejected,
}

impl Failure {
    pub(super) fn from_transient(message: impl ToString) -> Self {
        Self { kind: FailureKind::Transient, message: message.to_string() }
    }

    pub(super) fn from_permanent(message: impl ToString) -> Self {
        Self { kind: FailureKind::Permanent, message: message.to_string() }
    }

    /// Classifies an error of the login, or of the query that follows it.
    pub(super) fn from_login_error(error: &tokio_postgres::Error, is_encrypted: bool) -> Self {
        if let Some(db_error) = error.as_db_error() {
            let code = db_error.code();
            // `pg_hba.conf` has separate rules for connections with and without TLS.
            let kind = match *code {
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION if is_encrypted => {
                    FailureKind::TlsRejected
                }
                _ if is_permanent(code) => FailureKind::Permanent,
                _ => FailureKind::Transient,
            };
            return Self { kind, message: describe_db_error(db_error) + get_remedy(code) };
        }
        // In TLS 1.3 the server rejects a client certificate after the handshake.
        if let Some(error) = hooks_tls::find_tls_error(error) {
            return Self::from_permanent(format!("TLS: {}", hooks_tls::describe_error(error)));
        }
        let io_error = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        if let Some(error) =
            io_error.and_then(|it| it.get_ref()?.downcast_ref::<AuthenticationError>())
        {
            return Self::from_permanent(error);
        }
        let causes = iter::successors(Some(error as &dyn Error), |&error| error.source());
        let message = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        if io_error.is_some() || error.is_closed() {
            return Self::from_transient(message);
        }
        Self::from_permanent(format!(
            "{message}; check `channel_binding`, and that pg_hba.conf selects scram-sha-256, md5, \
             password or cert for this role"
        ))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match hooks_tls::find_tls_error(&error) {
            Some(error) => Self {
                kind: FailureKind::TlsRejected,
                message: format!("TLS handshake: {}", hooks_tls::describe_error(error)),
            },
            None if error.kind() == io::ErrorKind::UnexpectedEof => {
                Self::from_transient("the server closed the connection")
            }
            None => Self::from_transient(error),
        }
    }
}

fn get_remedy(code: &SqlState) -> &'static str {
    match *code {
        SqlState::INVALID_PASSWORD => "; check `user` and the password",
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
            "; check `user`, `sslmode`, `sslcert` and the server's pg_hba.conf"
        }
        SqlState::INVALID_CATALOG_NAME => "; create the database, or correct `dbname`",
        SqlState::INSUFFICIENT_PRIVILEGE => "; grant that privilege to the role",
        SqlState::UNDEFINED_OBJECT | SqlState::INVALID_PARAMETER_VALUE | SqlState::SYNTAX_ERROR => {
            "; check `options` and PGOPTIONS"
        }
        _ => "",
    }
}
