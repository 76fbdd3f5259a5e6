//! Certificates that the `openssl` command generates, as operators make them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

/// The configuration of `openssl ca`, the only command of OpenSSL 3.0 that sets both dates.
const CA_CONFIG: &str = "
[ca]
default_ca = test
[test]
database = index
new_certs_dir = .
rand_serial = yes
policy = any
[any]
commonName = optional
";

/// The contents of a certificate.
#[derive(Clone, Copy, Debug)]
pub struct CertificateSpec<'a> {
    /// The subject, such as `/CN=localhost`.
    pub subject: &'a str,
    /// The argument of `-newkey`, and any further arguments for the key.
    pub key: &'a str,
    /// The digest of the signature, such as `sha256`.
    pub digest: &'a str,
    /// Extensions such as `subjectAltName=DNS:localhost`, separated by spaces. Without any,
    /// OpenSSL 3.0 generates a version 1 certificate.
    pub extensions: &'a str,
    /// `notBefore` and `notAfter`.
    pub validity: [&'a str; 2],
}

/// A certificate and its key, in a temporary directory.
#[derive(Clone, Debug)]
pub struct TestCertificate(Arc<TempDir>);

impl<'a> CertificateSpec<'a> {
    /// A validity period in the past.
    pub const EXPIRED: [&'static str; 2] = ["20010101000000Z", "20020101000000Z"];
    /// A validity period in the future.
    pub const NOT_YET_VALID: [&'static str; 2] = ["21010101000000Z", "21020101000000Z"];

    /// Describes a currently valid P-256 certificate.
    pub fn new(subject: &'a str, extensions: &'a str) -> Self {
        Self {
            subject,
            key: "ec -pkeyopt ec_paramgen_curve:P-256",
            digest: "sha256",
            extensions,
            validity: ["20200101000000Z", "21000101000000Z"],
        }
    }

    /// Generates a key, and a certificate that `issuer` signs, or else that key itself.
    pub fn generate(&self, issuer: Option<&TestCertificate>) -> TestCertificate {
        let certificate = TestCertificate::create_directory();
        let request = format!("req -new -nodes -keyout key.pem -out request -newkey {}", self.key);
        certificate.run_openssl(&request, &["-subj", self.subject]);
        self.sign_request(&certificate, issuer);
        certificate
    }

    /// Generates a self-signed certificate for the key of `previous`.
    pub fn reissue(&self, previous: &TestCertificate) -> TestCertificate {
        let certificate = TestCertificate::create_directory();
        fs::copy(previous.key_path(), certificate.key_path()).expect("the key is readable");
        certificate.run_openssl("req -new -key key.pem -out request", &["-subj", self.subject]);
        self.sign_request(&certificate, None);
        certificate
    }

    fn sign_request(&self, certificate: &TestCertificate, issuer: Option<&TestCertificate>) {
        certificate.write_file("config", CA_CONFIG);
        certificate.write_file("index", "");
        let [start, end] = self.validity;
        let mut command = format!(
            "ca -batch -notext -preserveDN -config config -in request -out certificate.pem \
             -md {} -startdate {start} -enddate {end}",
            self.digest
        );
        if !self.extensions.is_empty() {
            let lines: Vec<_> = self.extensions.split_whitespace().collect();
            certificate.write_file("extensions", &lines.join("\n"));
            command.push_str(" -extfile extensions");
        }
        match issuer {
            Some(issuer) => {
                let paths = [issuer.path(), issuer.key_path()].map(|it| it.display().to_string());
                certificate.run_openssl(&command, &["-cert", &paths[0], "-keyfile", &paths[1]]);
            }
            None => certificate.run_openssl(&command, &["-selfsign", "-keyfile", "key.pem"]),
        }
    }
}

impl TestCertificate {
    /// Generates a self-signed certificate with `openssl req -x509` and `args`, which include
    /// `-subj`. It has the system's default extensions, and so `CA:TRUE`.
    pub fn generate_with_req(args: &str) -> Self {
        let certificate = Self::create_directory();
        let command = format!("req -x509 -nodes -keyout key.pem -out certificate.pem {args}");
        certificate.run_openssl(&command, &[]);
        certificate
    }

    /// The certificate's PEM file.
    pub fn path(&self) -> PathBuf {
        self.directory().join("certificate.pem")
    }

    /// The private key's PEM file, which only its owner can read.
    pub fn key_path(&self) -> PathBuf {
        self.directory().join("key.pem")
    }

    /// Reads the certificate's PEM file.
    pub fn read_pem(&self) -> String {
        fs::read_to_string(self.path()).expect("the certificate is readable")
    }

    /// Writes a file beside the certificate, and returns its path.
    pub fn write_file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.directory().join(name);
        fs::write(&path, text).expect("the temporary directory is writable");
        path
    }

    /// Runs `openssl` in the certificate's directory, with the words of `command` and then `args`.
    pub fn run_openssl(&self, command: &str, args: &[&str]) {
        let mut openssl = Command::new("openssl");
        openssl.current_dir(self.directory()).args(command.split_whitespace()).args(args);
        let output = openssl.output().expect("`openssl` is installed");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "`openssl {command}` failed: {errors}");
    }

    /// The directory that contains the files.
    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    fn create_directory() -> Self {
        Self(Arc::new(TempDir::new().expect("a temporary directory can be created")))
    }
}
