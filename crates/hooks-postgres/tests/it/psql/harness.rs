//! A server with a role for each authentication method, and the two clients that are compared.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use hooks_test_support::openssl::TestCertificate;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use xtask::postgres::{Cluster, get_scratch_directory};
use xtask::postgres_programs::{NEWEST_VERSION, ensure_version};
use xtask::shell::Run;

use crate::child_process::{SESSION_QUERY, connect_in_child};
use crate::fixture::TestResult;

/// A role and a database whose names, and the role's password, need every kind of escape.
pub(super) const ODD_USER: &str = "odd user@x:y";
pub(super) const ODD_DATABASE: &str = "odd db/é?";
pub(super) const ODD_PASSWORD: &str = r"hunter2 '\@:/?#%41&=é,+";

/// The role `scram` has the cluster's password. `md5` and `cleartext` have the password `hunter2`.
const AUTHENTICATION_RULES: &str = r#"
local     all all              trust
host      all postgres,scram   all scram-sha-256
host      all "odd user@x:y",md5 all md5
host      all cleartext        all password
host      all trusted          all trust
hostssl   all tls_only         all trust
hostnossl all plaintext_only   all trust
hostssl   all certified        all cert
"#;

/// The session's description, or the error message.
pub(super) type Outcome = Result<String, String>;

pub(super) struct TestServer {
    pub(super) cluster: Cluster,
    /// Contains the Unix socket and `pg_hba.conf`.
    directory: TempDir,
}

/// An empty home directory, and an environment in which no default reaches another server.
pub(super) struct Clients {
    home: TempDir,
    psql: PathBuf,
    /// Bound but not listening, so it refuses connections.
    refusing_socket: TcpSocket,
}

impl TestServer {
    pub(super) fn start() -> TestResult<Self> {
        // Not in `TMPDIR`, which may be too long for a socket's path. The server's user may differ.
        let directory = TempDir::new_in("/tmp")?;
        fs::set_permissions(&directory, Permissions::from_mode(0o777))?;
        let rules_path = directory.path().join("pg_hba.conf");
        fs::write(&rules_path, AUTHENTICATION_RULES)?;
        fs::set_permissions(&rules_path, Permissions::from_mode(0o644))?;
        let path = directory.path().display();
        let settings = format!(
            "fsync = off\nhba_file = '{path}/pg_hba.conf'\nunix_socket_directories = '{path}'\n\
             ssl_ca_file = '../ca.pem'"
        );
        let cluster = Cluster::create(&get_scratch_directory(), &[&settings])?;
        cluster.create_role("scram", "")?;
        let server = Self { cluster, directory };
        server.execute(&[
            "set password_encryption = md5",
            &format!("create user \"{ODD_USER}\" password $${ODD_PASSWORD}$$"),
            "create user md5 password 'hunter2'; create user cleartext password 'hunter2'",
            "create user trusted; create user certified",
            "create user tls_only; create user plaintext_only",
            &format!("create database \"{ODD_DATABASE}\""),
        ])?;
        Ok(server)
    }

    pub(super) fn port(&self) -> u16 {
        self.cluster.port
    }

    pub(super) fn socket_directory(&self) -> String {
        self.directory.path().display().to_string()
    }

    /// Runs each of `statements` as the superuser.
    pub(super) fn execute(&self, statements: &[&str]) -> TestResult {
        let mut psql = self.cluster.psql();
        psql.env("PGSSLMODE", "disable").env("PGCLIENTENCODING", "UTF8");
        psql.args(statements.iter().flat_map(|statement| ["--command", statement])).read()?;
        Ok(())
    }

    /// Changes `postgresql.conf`. The server handles the signal before its next connection.
    pub(super) fn reconfigure(&self, settings: &str) -> TestResult {
        self.cluster.write("data/postgresql.conf", &format!("{settings}\n"))?;
        self.execute(&["select pg_reload_conf()"])
    }

    /// Serves `chain`, the server's own certificate first, and trusts `client_root`.
    pub(super) fn use_certificates(
        &self,
        chain: &[&TestCertificate],
        client_root: &TestCertificate,
    ) -> TestResult {
        let name = xtask::postgres::generate_random_hex()?;
        let pem: String = chain.iter().map(|certificate| certificate.read_pem()).collect();
        self.cluster.write(&name, &(pem + &fs::read_to_string(chain[0].key_path())?))?;
        self.cluster.write(&format!("{name}.ca"), &client_root.read_pem())?;
        self.reconfigure(&format!(
            "ssl_cert_file = '../{name}'\nssl_key_file = '../{name}'\nssl_ca_file = '../{name}.ca'"
        ))
    }
}

impl Clients {
    pub(super) fn new() -> TestResult<Self> {
        let refusing_socket = TcpSocket::new_v4()?;
        refusing_socket.bind("127.0.0.1:0".parse()?)?;
        let psql = ensure_version(NEWEST_VERSION)?.join("psql");
        Ok(Self { home: TempDir::new()?, psql, refusing_socket })
    }

    pub(super) fn refusing_port(&self) -> u16 {
        self.refusing_socket.local_addr().expect("the socket is bound").port()
    }

    /// Writes a file under the home directory, and returns its path.
    pub(super) fn write_file(&self, name: &str, contents: &str, mode: u32) -> TestResult<String> {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().expect("the path is inside the home directory"))?;
        fs::write(&path, contents)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        Ok(path.display().to_string())
    }

    pub(super) fn remove_file(&self, name: &str) -> TestResult {
        Ok(fs::remove_file(self.home.path().join(name))?)
    }

    pub(super) fn run_store(&self, text: &str, variables: &[(&str, &str)]) -> Outcome {
        let outcome = connect_in_child(text, &self.build_environment(variables));
        assert!(!format!("{outcome:?}").contains("hunter2"), "{text}: {outcome:?}");
        outcome
    }

    pub(super) fn run_psql(&self, text: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut psql = Command::new(&self.psql);
        psql.env_clear().envs(self.build_environment(variables));
        psql.args(["-XAtw", "--command", SESSION_QUERY, "--dbname", text]);
        psql.read().map_err(|error| error.to_string())
    }

    /// Asserts that both clients reach the same session or both fail, and returns the store's outcome.
    #[track_caller]
    pub(super) fn compare(&self, text: &str, variables: &[(&str, &str)]) -> Outcome {
        let psql = self.run_psql(text, variables);
        let store = self.run_store(text, variables);
        let is_same = store.as_ref().ok() == psql.as_ref().ok();
        assert!(is_same, "{text}\n{variables:?}\nstore: {store:?}\npsql: {psql:?}");
        store
    }

    /// Compares the clients, and asserts that the store's outcome contains `expected`.
    #[track_caller]
    pub(super) fn assert_same(&self, text: &str, variables: &[(&str, &str)], expected: &str) {
        assert_contains(&self.compare(text, variables), expected, text);
    }

    /// Asserts a documented difference: only one client connects, or they reach different sessions.
    #[track_caller]
    pub(super) fn assert_different(&self, text: &str, variables: &[(&str, &str)], expected: &str) {
        let store = self.run_store(text, variables);
        assert_contains(&store, expected, text);
        assert_ne!(store.ok(), self.run_psql(text, variables).ok(), "{text}");
    }

    /// A case that names no host or port gets an empty directory, or a port that refuses it.
    fn build_environment(&self, variables: &[(&str, &str)]) -> Vec<(String, String)> {
        let home = self.home.path().display().to_string();
        let port = self.refusing_port().to_string();
        let defaults = [
            ("HOME", home.as_str()),
            ("PGSYSCONFDIR", &home),
            ("PGHOST", &home),
            ("PGPORT", &port),
            ("PGGSSENCMODE", "disable"),
            ("PGCLIENTENCODING", "UTF8"),
        ];
        defaults.iter().chain(variables).map(|&(name, value)| (name.into(), value.into())).collect()
    }
}

/// An error must say "try again later" if and only if `expected` starts with `transient: `.
#[track_caller]
pub(super) fn assert_contains(outcome: &Outcome, expected: &str, case: &str) {
    let transient_text = expected.strip_prefix("transient: ");
    let (Ok(actual) | Err(actual)) = outcome;
    assert!(actual.contains(transient_text.unwrap_or(expected)), "{case}: {actual}");
    assert_eq!(actual.contains("try again later"), transient_text.is_some(), "{case}: {actual}");
}
