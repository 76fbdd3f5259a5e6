//! Which authentication methods the client responds to: libpq's `require_auth`.

use super::parameters::Parameters;

/// The names in `require_auth`, each with the code of its `Authentication` message if it is
/// supported.
const METHODS: &[(&str, Option<u32>)] = &[
    ("none", Some(AUTHENTICATION_OK)),
    ("password", Some(3)),
    ("md5", Some(5)),
    ("scram-sha-256", Some(10)),
    ("gss", None),
    ("sspi", None),
    ("oauth", None),
];

const AUTHENTICATION_OK: u32 = 0;

/// The methods that the server may choose.
#[derive(Clone)]
pub(super) struct AuthenticationPolicy {
    permitted_methods: Vec<&'static str>,
    /// The name of `require_auth` for error messages.
    parameter: String,
}

impl AuthenticationPolicy {
    pub(super) fn parse(parameters: &Parameters) -> Result<Self, String> {
        const KEY: &str = "require_auth";
        let mut permitted_methods: Vec<_> = METHODS.iter().map(|&(name, _)| name).collect();
        if let Some(list) = parameters.get_text(KEY) {
            let prefix = if list.starts_with('!') { "!" } else { "" };
            let listed: Option<Vec<_>> = list
                .split(',')
                .map(|entry| entry.strip_prefix(prefix).filter(|it| permitted_methods.contains(it)))
                .collect();
            let Some(listed) = listed else {
                let names = permitted_methods.join(", ");
                let rule = format!("a list of {names}, with `!` before each entry or before none");
                return Err(parameters.describe_invalid(KEY, &rule));
            };
            permitted_methods.retain(|name| listed.contains(name) == prefix.is_empty());
        }
        Ok(Self { permitted_methods, parameter: parameters.describe(KEY) })
    }

    /// Checks the code of the server's first `Authentication` message.
    pub(super) fn check_request(&self, code: u32, has_password: bool) -> Result<(), String> {
        let Some((method, _)) = METHODS.iter().find(|(_, known)| *known == Some(code)) else {
            return Err("the server requires GSSAPI or SSPI authentication, which is not \
                supported; permit scram-sha-256 or cert for this role in pg_hba.conf"
                .to_owned());
        };
        if !self.permitted_methods.contains(method) {
            return Err(format!(
                "the server chose the authentication method `{method}`, which {} forbids; change \
                 that parameter or the server's pg_hba.conf",
                self.parameter
            ));
        }
        if code != AUTHENTICATION_OK && !has_password {
            return Err("the server requires a password, but there is none for this host, port, \
                dbname and user; give it in the connection string, PGPASSWORD or the password file"
                .to_owned());
        }
        Ok(())
    }
}
