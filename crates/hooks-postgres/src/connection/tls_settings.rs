//! libpq's TLS parameters, and the client configuration that they describe.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hooks_tls::{NameCheck, OnInvalidRoot, ServerVerifier, TrustedRoots, add_pem_roots};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};

use super::files::{get_default_path, read_file, read_private_file};
use super::parameters::Parameters;

pub(super) const ALPN_PROTOCOL: &[u8] = b"postgresql";

/// The values of `sslmode`, weakest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The values of `sslcertmode`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CertificateMode {
    Disable,
    Allow,
    Require,
}

pub(super) struct TlsSettings {
    pub(super) mode: SslMode,
    /// Whether the handshake starts without an `SSLRequest`.
    pub(super) is_direct: bool,
    pub(super) certificate_mode: CertificateMode,
    roots: RootSource,
    /// The PEM files from `Builder::root_certificate`.
    extra_roots: Vec<Vec<u8>>,
    certificate: Option<SettingsFile>,
    key: Option<SettingsFile>,
    versions: Vec<&'static SupportedProtocolVersion>,
    enable_sni: bool,
}

enum RootSource {
    None,
    /// Loaded at first use, and then kept: it is hundreds of files.
    System(OnceLock<TrustedRoots>),
    File(SettingsFile),
}

/// A file that a parameter names, or that is at the parameter's default path.
struct SettingsFile {
    path: PathBuf,
    is_default: bool,
    /// The parameter and the path, for error messages.
    description: String,
}

impl TlsSettings {
    /// Returns `None` if TLS is disabled. libpq also ignores `sslmode` on a Unix socket.
    pub(super) fn parse(
        parameters: &Parameters,
        extra_roots: &[Vec<u8>],
        has_tcp_host: bool,
    ) -> Result<Option<Self>, String> {
        let mode = parse_mode(parameters)?;
        let is_direct = parameters
            .parse_choice("sslnegotiation", &[("postgres", false), ("direct", true)])?
            .unwrap_or(false);
        if is_direct && mode < SslMode::Require {
            let parameter = parameters.describe("sslnegotiation");
            return Err(format!("{parameter}=direct needs sslmode=require or stronger"));
        }
        let certificate_modes = [
            ("", CertificateMode::Allow),
            ("disable", CertificateMode::Disable),
            ("allow", CertificateMode::Allow),
            ("require", CertificateMode::Require),
        ];
        let certificate_mode = parameters.parse_choice("sslcertmode", &certificate_modes)?;
        let certificate_mode = certificate_mode.unwrap_or(CertificateMode::Allow);
        let versions = parse_versions(parameters)?;
        if certificate_mode == CertificateMode::Require
            && (mode == SslMode::Disable || !has_tcp_host)
        {
            let parameter = parameters.describe("sslcertmode");
            return Err(format!(
                "{parameter}=require needs TLS: name a TCP host, and enable sslmode"
            ));
        }
        if mode == SslMode::Disable || !has_tcp_host {
            return Ok(None);
        }
        let settings = Self {
            mode,
            is_direct,
            certificate_mode,
            roots: select_roots(parameters, mode, !extra_roots.is_empty())?,
            extra_roots: extra_roots.to_vec(),
            certificate: SettingsFile::find(parameters, "sslcert", "postgresql.crt"),
            key: SettingsFile::find(parameters, "sslkey", "postgresql.key"),
            versions,
            enable_sni: parameters
                .parse_choice("sslsni", &[("0", false), ("1", true)])?
                .unwrap_or(true),
        };
        if settings.verifies_server() {
            reject_revocation_lists(parameters)?;
        }
        Ok(Some(settings))
    }

    /// Whether the server's certificate must chain to a root.
    pub(super) fn verifies_server(&self) -> bool {
        !matches!(self.roots, RootSource::None) || !self.extra_roots.is_empty()
    }

    /// Reads the certificate files. A file that is ignored adds an explanation to `notes`.
    pub(super) fn load_config(&self, notes: &mut Vec<String>) -> Result<ClientConfig, String> {
        let verifier = match self.mode {
            _ if !self.verifies_server() => ServerVerifier::dangerous_accept_any_certificate(),
            SslMode::VerifyFull => ServerVerifier::new(self.load_roots()?, NameCheck::Postgres),
            _ => ServerVerifier::new(self.load_roots()?, NameCheck::DangerousSkip),
        };
        let builder = hooks_tls::create_config_builder(&self.versions, verifier);
        let mut config = match self.load_identity(notes)? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![ALPN_PROTOCOL.to_vec()];
        config.enable_sni = self.enable_sni;
        Ok(config)
    }

    fn load_roots(&self) -> Result<TrustedRoots, String> {
        let mut roots = TrustedRoots::default();
        match &self.roots {
            RootSource::None => {}
            RootSource::System(cache) => {
                roots = cache.get_or_init(hooks_tls::load_system_roots).clone();
            }
            RootSource::File(file) => read_file(&file.path)
                .map_err(Into::into)
                .and_then(|pem| add_pem_roots(&mut roots, &pem, OnInvalidRoot::Skip))
                .map_err(|error| format!("{}: {error}", file.description))?,
        }
        for pem in &self.extra_roots {
            add_pem_roots(&mut roots, pem, OnInvalidRoot::Skip)
                .map_err(|error| format!("`root_certificate` is invalid: {error}"))?;
        }
        if roots.is_empty() {
            return Err("the system has no root certificates: name a file in sslrootcert".into());
        }
        Ok(roots)
    }

    /// A missing certificate is no error, as in libpq. Nor is an unusable one at the default path,
    /// which may be meant for another server.
    fn load_identity(&self, notes: &mut Vec<String>) -> Result<Option<CertifiedKey>, String> {
        let Some(certificate) = &self.certificate else { return Ok(None) };
        if self.certificate_mode == CertificateMode::Disable {
            return Ok(None);
        }
        let (error, is_ignored) = match read_file(&certificate.path) {
            Ok(chain) => match self.load_key(&chain) {
                Ok(identity) => return Ok(Some(identity)),
                Err(error) => (error, certificate.is_default),
            },
            Err(error) => {
                let is_missing =
                    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
                (error.to_string(), is_missing || certificate.is_default)
            }
        };
        if !is_ignored {
            return Err(format!("{}: {error}", certificate.description));
        }
        notes.push(format!("{} was ignored: {error}", certificate.description));
        Ok(None)
    }

    fn load_key(&self, chain: &[u8]) -> Result<CertifiedKey, String> {
        let file = self.key.as_ref().ok_or("it has no private key; name that file in sslkey")?;
        let key = read_private_file(&file.path)
            .map_err(|error| format!("{}: {error}", file.description))?;
        hooks_tls::parse_client_identity(chain, &key).map_err(|error| error.to_string())
    }
}

impl SettingsFile {
    /// Returns the file that `key` names, or else `default_name` in `~/.postgresql` if it exists.
    fn find(parameters: &Parameters, key: &str, default_name: &str) -> Option<Self> {
        let named_path = parameters.get_text(key).map(PathBuf::from);
        let is_default = named_path.is_none();
        let path = named_path.or_else(|| {
            let path = get_default_path(&format!(".postgresql/{default_name}"), default_name)?;
            path.exists().then_some(path)
        })?;
        // The value may be the contents of a key, pasted by mistake.
        let is_pem = path.to_string_lossy().contains("-----BEGIN");
        let shown_path = if is_pem { Path::new("(PEM text instead of a path)") } else { &path };
        let description = format!("the {} file {}", parameters.describe(key), shown_path.display());
        Some(Self { path, is_default, description })
    }
}

fn parse_mode(parameters: &Parameters) -> Result<SslMode, String> {
    let modes = [
        ("disable", SslMode::Disable),
        // libpq tries plaintext first. Either order reaches the same servers.
        ("allow", SslMode::Prefer),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    let mode = parameters.parse_choice("sslmode", &modes)?;
    if parameters.get_text("sslrootcert") != Some("system") {
        return Ok(mode.unwrap_or(SslMode::Prefer));
    }
    // Anyone can get a certificate from a public authority, so system roots need the name check.
    if mode.is_some_and(|mode| mode != SslMode::VerifyFull) {
        return Err(format!(
            "{}=system needs {}=verify-full",
            parameters.describe("sslrootcert"),
            parameters.describe("sslmode")
        ));
    }
    Ok(SslMode::VerifyFull)
}

fn select_roots(
    parameters: &Parameters,
    mode: SslMode,
    has_extra_roots: bool,
) -> Result<RootSource, String> {
    if parameters.get_text("sslrootcert") == Some("system") {
        return Ok(RootSource::System(OnceLock::new()));
    }
    match (SettingsFile::find(parameters, "sslrootcert", "root.crt"), mode) {
        // With the default file, libpq would continue in plaintext if the verification failed.
        (Some(file), SslMode::Prefer) if file.is_default => Ok(RootSource::None),
        (Some(file), _) => Ok(RootSource::File(file)),
        (None, SslMode::VerifyFull) => Ok(RootSource::System(OnceLock::new())),
        (None, SslMode::VerifyCa) if !has_extra_roots => {
            Err(format!("{}=verify-ca needs sslrootcert", parameters.describe("sslmode")))
        }
        (None, _) => Ok(RootSource::None),
    }
}

/// Ignoring a revocation list would accept a certificate that `psql` rejects.
fn reject_revocation_lists(parameters: &Parameters) -> Result<(), String> {
    const REASON: &str = "revocation is not checked";
    if parameters.get_text("sslcrldir").is_some() {
        return Err(parameters.describe_unsupported("sslcrldir", REASON));
    }
    match SettingsFile::find(parameters, "sslcrl", "root.crl") {
        Some(file) if file.is_default => Err(format!(
            "{} is not supported, since {REASON}: remove it, or set `sslcrl` to a path that does \
             not exist",
            file.description
        )),
        Some(file) if file.path.exists() => Err(parameters.describe_unsupported("sslcrl", REASON)),
        _ => Ok(()),
    }
}

fn parse_versions(
    parameters: &Parameters,
) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    const MIN_KEY: &str = "ssl_min_protocol_version";
    const MAX_KEY: &str = "ssl_max_protocol_version";
    const MINOR_VERSIONS: [(&str, Option<u8>); 5] = [
        ("", None),
        ("TLSv1", Some(0)),
        ("TLSv1.1", Some(1)),
        ("TLSv1.2", Some(2)),
        ("TLSv1.3", Some(3)),
    ];

    let min = parameters.parse_choice(MIN_KEY, &MINOR_VERSIONS)?.flatten().unwrap_or(2);
    let max = parameters.parse_choice(MAX_KEY, &MINOR_VERSIONS)?.flatten().unwrap_or(3);
    let versions: Vec<_> = [(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter(|(minor, _)| (min..=max).contains(minor))
        .map(|(_, version)| version)
        .collect();
    if versions.is_empty() {
        return Err(format!(
            "{} and {} must permit TLSv1.2 or TLSv1.3",
            parameters.describe(MIN_KEY),
            parameters.describe(MAX_KEY)
        ));
    }
    Ok(versions)
}
