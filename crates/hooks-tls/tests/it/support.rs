//! An `openssl s_server` process, and the two clients that are compared.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use hooks_test_support::openssl::{CertificateSpec, TestCertificate};
use hooks_tls::{OnInvalidRoot, TrustedRoots, add_pem_roots, describe_error, find_tls_error};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

pub(crate) const HOST: &str = "api.shop.test";
pub(crate) const CA_EXTENSIONS: &str = "basicConstraints=critical,CA:TRUE";
pub(crate) const LEAF_EXTENSIONS: &str = "subjectAltName=DNS:api.shop.test";
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn generate_root() -> TestCertificate {
    CertificateSpec::new("/CN=root", CA_EXTENSIONS).generate(None)
}

pub(crate) fn describe_leaf() -> CertificateSpec<'static> {
    CertificateSpec::new("/CN=leaf", LEAF_EXTENSIONS)
}

pub(crate) fn load_roots(certificates: &[&TestCertificate]) -> TrustedRoots {
    let mut roots = TrustedRoots::default();
    add_pem_roots(&mut roots, concatenate(certificates).as_bytes(), OnInvalidRoot::Fail).unwrap();
    roots
}

fn concatenate(certificates: &[&TestCertificate]) -> String {
    certificates.iter().map(|certificate| certificate.read_pem()).collect()
}

/// Sends a request to `port` on loopback. The error is the description for a user.
pub(crate) fn send_request(config: ClientConfig, host: &str, port: u16) -> Result<(), String> {
    let name = host.to_owned().try_into().unwrap();
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.set_nodelay(true).unwrap();
    let connection = ClientConnection::new(Arc::new(config), name).unwrap();
    let mut stream = BufReader::new(StreamOwned::new(connection, socket));
    let mut status_line = String::new();
    let result = stream.get_mut().write_all(b"GET / HTTP/1.0\r\n\r\n");
    if let Err(error) = result.and_then(|()| stream.read_line(&mut status_line)) {
        let description = describe_error(find_tls_error(&error).expect("the error is from TLS"));
        assert_is_readable(&description);
        return Err(description);
    }
    assert!(status_line.starts_with("HTTP/1.0 200"), "{status_line}");
    Ok(())
}

/// Asserts that `description` has a cause and a remedy, and no `Debug` output.
pub(crate) fn assert_is_readable(description: &str) {
    assert!(description.contains("; "), "no remedy: {description}");
    assert!(!description.contains(['{', '[', '\n']), "{description}");
    assert!(!description.contains("Name(") && !description.contains("0x"), "{description}");
}

pub(crate) struct OpensslServer {
    pub(crate) port: u16,
    process: Child,
    /// Kept open, because the server would end with `SIGPIPE`.
    _output: BufReader<ChildStdout>,
    leaf: TestCertificate,
}

impl OpensslServer {
    /// Serves `chain`, the server's own certificate first, with `args` for `s_server`.
    pub(crate) fn start(chain: &[&TestCertificate], args: &str) -> Self {
        let leaf = chain[0].clone();
        let mut command = Command::new("openssl");
        // Level 0 lets the server load a weak certificate, so that the client decides.
        command.args(["s_server", "-www", "-accept", "127.0.0.1:0", "-no_dhe"]);
        command.args(["-cipher", "DEFAULT@SECLEVEL=0"]).args(args.split_whitespace());
        command.arg("-cert").arg(leaf.path()).arg("-key").arg(leaf.key_path());
        if chain.len() > 1 {
            command.arg("-cert_chain").arg(leaf.write_file("chain", &concatenate(&chain[1..])));
        }
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let port = (&mut output)
            .lines()
            .find_map(|line| line.unwrap().strip_prefix("ACCEPT 127.0.0.1:")?.parse().ok())
            .expect("`openssl s_server` prints its port");
        Self { port, process, _output: output, leaf }
    }

    /// Returns this crate's result, and whether curl succeeds.
    pub(crate) fn request_with_both(
        &self,
        roots: &[&TestCertificate],
        host: &str,
    ) -> (Result<(), String>, bool) {
        let config = hooks_tls::build_client_config(load_roots(roots));
        let root_file = self.leaf.write_file("roots", &concatenate(roots));
        (send_request(config, host, self.port), self.run_curl(root_file, host))
    }

    /// Asserts that curl accepts the server if and only if `expected_error` is `None`, and that this
    /// crate has the same result.
    #[track_caller]
    pub(crate) fn assert_both(
        &self,
        case: &str,
        roots: &[&TestCertificate],
        host: &str,
        expected_error: Option<&str>,
    ) {
        let (result, curl_succeeds) = self.request_with_both(roots, host);
        assert_eq!(curl_succeeds, expected_error.is_none(), "curl: {case}");
        match (result, expected_error) {
            (Ok(()), None) => {}
            (Err(actual), Some(expected)) if actual.contains(expected) => {}
            (actual, _) => panic!("{case}: expected {expected_error:?}, got {actual:?}"),
        }
    }

    fn run_curl(&self, root_file: PathBuf, host: &str) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--fail", "--noproxy", "*", "--max-time", "30"]);
        // `--connect-to` sends every host to the test's own server.
        curl.arg("--connect-to").arg(format!("::127.0.0.1:{}", self.port));
        curl.arg("--cacert").arg(root_file).arg("--capath").arg(self.leaf.directory());
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        curl.arg(format!("https://{host}:{}/", self.port));
        curl.stdout(Stdio::null()).status().unwrap().success()
    }
}

impl Drop for OpensslServer {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
