//! A PostgreSQL server for the tests and the benchmark: the caller's, or a throwaway cluster.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fmt};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sha2::{Digest, Sha256};

use crate::postgres_programs::{ensure_programs, ensure_version};
use crate::shell::{Run, is_root, read_id};

const URL_VARIABLE: &str = "HOOKS_TEST_POSTGRES";
const CA_VARIABLE: &str = "HOOKS_TEST_POSTGRES_CA";
const PROGRAMS_VARIABLE: &str = "HOOKS_TEST_POSTGRES_PROGRAMS";

/// The role of the tests. Like the administrator of a managed database, it is no superuser.
const TEST_ROLE: &str = "hooks_test";

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 300
fsync = on
ssl = on
ssl_cert_file = '../server.pem'
ssl_key_file = '../server.key'
";

/// Waits for its input to close, then stops the server and removes its files. The input closes
/// however xtask ends, so neither Ctrl-C nor `kill -9` leaves a cluster behind.
const CLEANUP_SCRIPT: &str =
    r#"read -r _; "$1" stop --pgdata "$2/data" --mode immediate; rm -rf "$2""#;

/// A server to test against.
#[derive(Debug)]
pub enum Postgres {
    /// A server that `HOOKS_TEST_POSTGRES` names. Child processes inherit the variable.
    External,
    /// A cluster created for this run.
    Throwaway {
        /// The running server.
        cluster: Cluster,
        /// The role that child processes log in as.
        role: &'static str,
    },
}

impl Postgres {
    /// Uses the server that the environment names, or creates a cluster with `settings` as
    /// additional lines of `postgresql.conf`.
    pub fn provide(settings: &[&str]) -> Result<Self> {
        if is_external() {
            return Ok(Self::External);
        }
        let cluster = Cluster::create(&get_scratch_directory(), settings)?;
        cluster.print_location()?;
        Ok(Self::Throwaway { cluster, role: "postgres" })
    }

    /// Uses the server that the environment names, or creates a cluster of the major version
    /// `version`, with a role that is no superuser.
    pub fn provide_for_tests(version: u32) -> Result<Self> {
        if is_external() {
            return Ok(Self::External);
        }
        let cluster = Cluster::new(ensure_version(version)?, &get_scratch_directory())?;
        // Each test drops its database, which forces a checkpoint. No test cuts the power.
        cluster.initialize(&["fsync = off"])?;
        cluster.create_role(TEST_ROLE, "createdb createrole in role pg_signal_backend")?;
        cluster.print_location()?;
        Ok(Self::Throwaway { cluster, role: TEST_ROLE })
    }

    /// The environment variables that give a test the server's URL, CA certificate and programs.
    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        match self {
            Self::External => Vec::new(),
            Self::Throwaway { cluster, role } => vec![
                (URL_VARIABLE, cluster.build_url(role, cluster.port).into()),
                (CA_VARIABLE, cluster.directory.join("ca.pem").into()),
                (PROGRAMS_VARIABLE, cluster.programs.clone().into()),
            ],
        }
    }
}

fn is_external() -> bool {
    env::var_os(URL_VARIABLE).is_some_and(|url| !url.is_empty())
}

/// Returns `TMPDIR` or `/var/tmp`. `/tmp` is often in memory, where fsync costs nothing.
pub fn get_scratch_directory() -> PathBuf {
    env::var_os("TMPDIR").map_or_else(|| "/var/tmp".into(), PathBuf::from)
}

/// A server on loopback that is stopped and removed when this is dropped.
pub struct Cluster {
    /// The server's port on 127.0.0.1.
    pub port: u16,
    /// The password of the superuser `postgres`, and of each role from [`Self::create_role`].
    pub password: String,
    programs: PathBuf,
    directory: PathBuf,
    owner: ServerUser,
    cleanup_process: Child,
}

impl Cluster {
    /// Creates and starts a cluster in a new directory under `parent`. `settings` are lines of
    /// `postgresql.conf`.
    pub fn create(parent: &Path, settings: &[&str]) -> Result<Self> {
        let cluster = Self::new(ensure_programs()?, parent)?;
        cluster.initialize(settings)?;
        Ok(cluster)
    }

    /// Returns the superuser's URL through `port`, which is the server's or a proxy's.
    pub fn url(&self, port: u16) -> String {
        self.build_url("postgres", port)
    }

    /// Creates a role that logs in with the cluster's password. `options` are for `CREATE ROLE`.
    pub fn create_role(&self, name: &str, options: &str) -> Result<()> {
        let verifier = build_scram_verifier(&self.password)?;
        let statement = format!("create role {name} login password '{verifier}' {options}");
        self.psql().args(["--command", &statement]).read().map(drop)
    }

    /// Starts the server unless it is running, and returns when it accepts connections.
    pub fn start(&self) -> Result<()> {
        if !self.command("pg_ctl").args(["status", "--pgdata=data"]).succeeds() {
            let start = self.command("pg_ctl").args(["start", "--pgdata=data", "--log=log"]).read();
            start.with_context(|| {
                fs::read_to_string(self.directory.join("log")).unwrap_or_default()
            })?;
        }
        Ok(())
    }

    /// Stops the server without a checkpoint, so that the next start runs crash recovery.
    pub fn crash(&self) -> Result<()> {
        self.command("pg_ctl").args(["stop", "--pgdata=data", "--mode=immediate"]).read().map(drop)
    }

    /// Builds a `psql` command for this cluster that prints bare values and stops at an error.
    pub fn psql(&self) -> Command {
        let mut psql = self.command("psql");
        psql.args(["-XAqtw", "--set=ON_ERROR_STOP=1", "--host=127.0.0.1", "--username=postgres"]);
        psql.arg(format!("--port={}", self.port)).env("PGPASSWORD", &self.password);
        psql
    }

    /// Builds a command that runs `program` as the server's user, in the cluster's directory.
    pub fn as_owner(&self, program: &Path) -> Command {
        let mut command = self.owner.command(program);
        command.current_dir(&self.directory);
        remove_libpq_variables(&mut command);
        command
    }

    fn build_url(&self, role: &str, port: u16) -> String {
        format!("postgres://{role}:{}@127.0.0.1:{port}/postgres", self.password)
    }

    fn print_location(&self) -> Result<()> {
        let version = self.command("postgres").arg("--version").read()?;
        eprintln!("Started a throwaway cluster of {version} in {}", self.directory.display());
        Ok(())
    }

    fn new(programs: PathBuf, parent: &Path) -> Result<Self> {
        let owner = ServerUser::choose()?;
        let port = find_free_port()?;
        let password = generate_random_hex()?;
        let directory =
            std::path::absolute(parent)?.join(format!("hooks-postgres-{}", generate_random_hex()?));
        DirBuilder::new()
            .mode(0o700)
            .create(&directory)
            .with_context(|| format!("could not create {}; set TMPDIR", directory.display()))?;
        owner.take_ownership(&directory)?;
        let cleanup_process = owner
            .command(Path::new("sh"))
            .args(["-c", CLEANUP_SCRIPT, "cleanup"])
            .args([&programs.join("pg_ctl"), &directory])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { port, password, programs, directory, owner, cleanup_process })
    }

    /// Creates the data directory, and starts the server.
    fn initialize(&self, settings: &[&str]) -> Result<()> {
        self.write("password", &build_scram_verifier(&self.password)?)?;
        self.command("initdb")
            .args(["--pgdata=data", "--username=postgres", "--pwfile=password"])
            .args(["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"])
            .read()?;
        self.issue_certificates()?;
        let settings = format!("{SETTINGS}port = {}\n{}\n", self.port, settings.join("\n"));
        self.write("data/postgresql.conf", &settings)?;
        self.start()
    }

    fn issue_certificates(&self) -> Result<()> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "hooks throwaway CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let server = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
        self.write("ca.pem", &ca.pem())?;
        self.write("server.pem", &server.signed_by(&key, &ca)?.pem())?;
        self.write("server.key", &key.serialize_pem())
    }

    fn command(&self, program: &str) -> Command {
        self.as_owner(&self.programs.join(program))
    }

    /// Appends `text` to the file `name` in the cluster's directory, readable only by the server's
    /// user.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.directory.join(name);
        let mut file = OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
        file.write_all(text.as_bytes())?;
        self.owner.take_ownership(&path)
    }
}

/// Leaves out the password.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("dir", &self.directory).finish_non_exhaustive()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` closes the cleanup process's input first.
        if !self.cleanup_process.wait().is_ok_and(|status| status.success()) {
            eprintln!("warning: could not remove the cluster in {}", self.directory.display());
        }
    }
}

/// The user that runs the server. PostgreSQL does not run as root.
#[derive(Clone, Copy)]
enum ServerUser {
    Caller,
    Nobody { uid: u32, gid: u32 },
}

impl ServerUser {
    fn choose() -> Result<Self> {
        if !is_root()? {
            return Ok(Self::Caller);
        }
        Ok(Self::Nobody { uid: read_id(&["-u", "nobody"])?, gid: read_id(&["-g", "nobody"])? })
    }

    fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if let Self::Nobody { uid, gid } = self {
            command.uid(uid).gid(gid).current_dir("/");
        }
        command
    }

    fn take_ownership(self, path: &Path) -> Result<()> {
        if let Self::Nobody { uid, gid } = self {
            chown(path, Some(uid), Some(gid))?;
        }
        Ok(())
    }
}

/// Builds the SCRAM-SHA-256 verifier (RFC 5803) of `password` with one PBKDF2 iteration. With the
/// default of 4,096, a debug build spends most of a short test on authenticating its connections.
fn build_scram_verifier(password: &str) -> Result<String> {
    let compute_hmac = |key: &[u8], message: &[u8]| {
        anyhow::Ok(
            Hmac::<Sha256>::new_from_slice(key)?.chain_update(message).finalize().into_bytes(),
        )
    };
    let salt = generate_random_hex()?;
    let first_block = [salt.as_bytes(), &1_u32.to_be_bytes()].concat();
    let salted_password = compute_hmac(password.as_bytes(), &first_block)?;
    let stored_key = Sha256::digest(compute_hmac(&salted_password, b"Client Key")?);
    let server_key = compute_hmac(&salted_password, b"Server Key")?;
    Ok(format!(
        "SCRAM-SHA-256$1:{}${}:{}",
        BASE64_STANDARD.encode(salt),
        BASE64_STANDARD.encode(stored_key),
        BASE64_STANDARD.encode(server_key),
    ))
}

/// Removes the caller's `PG*` variables, which would redirect `command` from the throwaway cluster
/// or change its settings.
pub fn remove_libpq_variables(command: &mut Command) {
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
}

/// Returns a loopback port that was free at the time of the call.
pub fn find_free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Returns 64 random bits in hexadecimal.
pub fn generate_random_hex() -> Result<String> {
    let mut bytes = [0; 8];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("failed to read random bytes: {error}"))?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}
