//! Certificates from the `openssl` command, TLS settings and HTTP/2, served by Node.js.

use std::fs;
use std::process::Stdio;

use futures_util::future::join_all;
use hooks_core::{FailureKind, Outcome};
use hooks_transport::{HttpTransport, Request, Transport};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{assert_no_differences, run_curl};
use crate::support::{build_post, create_builder, expect_response};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const KEY_TYPES: [&str; 5] = [
    P256,
    "ec -pkeyopt ec_paramgen_curve:P-384",
    "ec -pkeyopt ec_paramgen_curve:P-521",
    "ed25519",
    "rsa:2048",
];
const LEAF: &str = "-addext basicConstraints=CA:FALSE";
const NAMES: &str = "-addext subjectAltName=DNS:localhost,DNS:*.shop.localhost,IP:127.0.0.1";

/// Keys, certificates and a bundle of the trusted ones, in a temporary directory.
struct CertificateDirectory {
    directory: TempDir,
    bundle: String,
}

impl CertificateDirectory {
    fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), bundle: String::new() }
    }

    fn run_openssl(&self, arguments: &str) {
        let mut command = std::process::Command::new("openssl");
        let output =
            command.args(arguments.split_whitespace()).current_dir(&self.directory).output();
        let output = output.expect("openssl is installed");
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    /// Creates `{name}.key` and `{name}.pem`. Without `arguments`, it is a self-signed CA.
    fn create_certificate(&self, name: &str, key_type: &str, arguments: &str) {
        self.run_openssl(&format!(
            "req -x509 -nodes -newkey {key_type} -keyout {name}.key -out {name}.pem \
             -subj /O={name}/CN=localhost {arguments}"
        ));
    }

    /// The file also holds the issuer's chain, as a server sends it.
    fn issue_certificate(&self, name: &str, key_type: &str, issuer: &str, arguments: &str) {
        self.create_certificate(
            name,
            key_type,
            &format!("-CA {issuer}.pem -CAkey {issuer}.key {arguments}"),
        );
        let chain = self.read_pem(name) + &self.read_pem(issuer);
        fs::write(self.directory.path().join(format!("{name}.pem")), chain).unwrap();
    }

    fn read_pem(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(format!("{name}.pem"))).unwrap()
    }

    fn trust_certificate(&mut self, name: &str) {
        self.bundle += &self.read_pem(name);
    }
}

/// A receiver, and the host name to reach it by.
struct Variant {
    certificate: String,
    /// The options of Node's `createSecureServer`, and `http2`.
    options: Value,
    host: &'static str,
    /// For a stated limit, where curl may succeed: the remedy that the failure must name.
    expected_remedy: Option<&'static str>,
}

impl Variant {
    fn new(certificate: &str, options: Value) -> Self {
        Self {
            certificate: certificate.to_owned(),
            options,
            host: "localhost",
            expected_remedy: None,
        }
    }
}

struct NodeReceivers {
    ports: Vec<u16>,
    transport: HttpTransport,
    bundle_path: String,
    _process: Child,
}

impl NodeReceivers {
    async fn start(certificates: &CertificateDirectory, variants: &[Variant]) -> Self {
        let directory = certificates.directory.path();
        fs::write(directory.join("receivers.mjs"), include_str!("receivers.mjs")).unwrap();
        fs::write(directory.join("bundle.pem"), &certificates.bundle).unwrap();
        let to_json =
            |variant: &Variant| json!({ "name": variant.certificate, "options": variant.options });
        let mut process = Command::new("node")
            .args(["receivers.mjs", &variants.iter().map(to_json).collect::<Value>().to_string()])
            .current_dir(directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("Node.js is installed");
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await;
        let line = line.unwrap().expect("the receivers started");
        Self {
            ports: line.split(' ').map(|port| port.parse().unwrap()).collect(),
            transport: create_builder().add_root_pem(&certificates.bundle).build().unwrap(),
            bundle_path: directory.join("bundle.pem").display().to_string(),
            _process: process,
        }
    }

    /// Asserts that both clients reach the same variants, over the same version of HTTP. Returns
    /// how many that is.
    async fn compare_clients(&self, variants: &[Variant]) -> usize {
        let mut differences = Vec::new();
        let mut success_count = 0;
        for (Variant { certificate, options, host, expected_remedy }, port) in
            variants.iter().zip(&self.ports)
        {
            let url = format!("https://{host}:{port}/");
            let address = format!("{host}:{port}:127.0.0.1");
            let curl =
                run_curl(&url, &["--cacert", &self.bundle_path, "--resolve", &address]).await;
            let outcome = self.transport.send(build_post(&url)).await;
            let is_expected = match (&outcome, expected_remedy) {
                (Outcome::Answered(response), None) => {
                    success_count += 1;
                    (curl.status, response.status.as_u16()) == (Some(200), 200)
                        && response.body == curl.body
                }
                (Outcome::Answered(_), Some(_)) => false,
                (Outcome::Failed(failure), _) => {
                    failure.kind == FailureKind::Tls
                        && is_readable(&failure.detail)
                        && expected_remedy
                            .map_or(curl.status.is_none(), |remedy| failure.detail.contains(remedy))
                }
            };
            if !is_expected {
                differences
                    .push(format!("{certificate} at {host} with {options}: {curl:?}, {outcome:?}"));
            }
        }
        assert_no_differences(&differences);
        success_count
    }
}

/// Whether `detail` has a remedy, and no identifier in camel case.
fn is_readable(detail: &str) -> bool {
    let is_identifier = |word: &str| {
        word.starts_with(char::is_uppercase)
            && word != "ChaCha20"
            && word.contains(char::is_lowercase)
            && word[1..].contains(char::is_uppercase)
    };
    detail.contains("; ") && !detail.split(|c: char| !c.is_ascii_alphanumeric()).any(is_identifier)
}

#[tokio::test]
#[ignore = "needs curl, openssl and Node.js: run cargo xtask test"]
async fn a_certificate_is_accepted_exactly_if_curl_accepts_it() {
    let mut certificates = CertificateDirectory::new();
    let mut names = Vec::new();
    let mut add_name = |name: String| {
        names.push(name.clone());
        name
    };
    for (index, key_type) in KEY_TYPES.iter().enumerate() {
        let root = add_name(format!("root-{index}"));
        certificates.create_certificate(&root, key_type, "");
        certificates.trust_certificate(&root);
        let digest = ["-sha256", "-sha512", "-sha384", "", "-sha512"][index];
        let leaf_arguments = format!("{LEAF} {NAMES} {digest}");
        certificates.issue_certificate(
            &add_name(format!("leaf-{index}")),
            key_type,
            &root,
            &leaf_arguments,
        );
        let intermediate = format!("intermediate-{index}");
        certificates.issue_certificate(&intermediate, key_type, "root-0", "");
        certificates.issue_certificate(
            &add_name(format!("chained-{index}")),
            P256,
            &intermediate,
            &leaf_arguments,
        );
    }
    certificates.create_certificate(&add_name("untrusted".into()), P256, NAMES);
    for (name, issuer, arguments) in [
        ("common-name-only", "root-0", LEAF),
        ("ca-as-leaf", "root-0", NAMES),
        ("other-name", "root-0", "-addext subjectAltName=DNS:other.test"),
        ("client-only", "root-0", "-addext extendedKeyUsage=clientAuth"),
        ("issued-by-leaf", "leaf-0", NAMES),
        ("issued-by-untrusted", "untrusted", NAMES),
    ] {
        certificates.issue_certificate(&add_name(name.into()), P256, issuer, arguments);
    }
    let name = add_name("from-request".into());
    certificates.run_openssl(&format!(
        "req -new -nodes -newkey {P256} -keyout {name}.key -out request.pem -subj /CN=localhost"
    ));
    certificates.run_openssl(&format!(
        "x509 -req -in request.pem -CA root-0.pem -CAkey root-0.key -out {name}.pem"
    ));
    let mut variants = Vec::new();
    for name in &names {
        variants.push(Variant::new(name, json!({ "maxVersion": "TLSv1.2" })));
        variants.push(Variant::new(name, json!({ "http2": true })));
    }
    for name in ["root-0", "leaf-0"] {
        for host in
            ["127.0.0.1", "LOCALHOST", "localhost.", "api_1.shop.localhost", "a.b.shop.localhost"]
        {
            variants.push(Variant { host, ..Variant::new(name, json!({ "http2": true })) });
        }
    }
    let expected_remedy = Some("do not start or end with `-`");
    variants.push(Variant {
        host: "api-.shop.localhost",
        expected_remedy,
        ..Variant::new("leaf-0", json!({}))
    });

    let receivers = NodeReceivers::start(&certificates, &variants).await;

    assert!(receivers.compare_clients(&variants).await >= 40);
}

#[tokio::test]
#[ignore = "needs curl, openssl and Node.js: run cargo xtask test"]
async fn tls_settings_that_curl_supports_work_or_name_their_remedy() {
    let mut certificates = CertificateDirectory::new();
    for (name, key_type) in [("ec", P256), ("rsa", "rsa:2048")] {
        certificates.create_certificate(name, key_type, NAMES);
        certificates.trust_certificate(name);
    }
    let with_tls12 =
        |ciphers| json!({ "maxVersion": "TLSv1.2", "ciphers": ciphers, "dhparam": "auto" });
    let with_curve = |version, curve| json!({ "maxVersion": version, "ecdhCurve": curve });
    let unsupported_algorithm = Some("enable TLS 1.3 on the server");
    let mut settings = vec![
        ("ec", with_tls12("ECDHE-ECDSA-AES128-GCM-SHA256"), None),
        ("ec", with_tls12("ECDHE-ECDSA-CHACHA20-POLY1305"), None),
        ("rsa", with_tls12("ECDHE-RSA-AES256-GCM-SHA384"), None),
        ("rsa", with_tls12("ECDHE-RSA-AES128-SHA256:ECDHE-RSA-AES256-SHA"), unsupported_algorithm),
        ("rsa", with_tls12("AES128-GCM-SHA256"), unsupported_algorithm),
        ("rsa", with_tls12("DHE-RSA-AES128-GCM-SHA256"), unsupported_algorithm),
        ("rsa", json!({ "maxVersion": "TLSv1.2", "sigalgs": "RSA+SHA256" }), None),
        ("ec", json!({ "ciphers": "TLS_CHACHA20_POLY1305_SHA256" }), None),
        ("ec", json!({ "ciphers": "TLS_AES_128_GCM_SHA256" }), None),
        ("ec", json!({ "requestCert": true, "rejectUnauthorized": false }), None),
        ("ec", json!({ "requestCert": true }), Some("requires a client certificate")),
        (
            "ec",
            json!({ "requestCert": true, "maxVersion": "TLSv1.2" }),
            Some("requires a client certificate"),
        ),
        (
            "ec",
            json!({ "minVersion": "TLSv1", "maxVersion": "TLSv1.1", "ciphers": "DEFAULT@SECLEVEL=0" }),
            Some("enable TLS 1.2 or 1.3"),
        ),
    ];
    for version in ["TLSv1.2", "TLSv1.3"] {
        for curve in ["X25519", "P-256", "P-384", "P-521"] {
            settings.push(("rsa", with_curve(version, curve), None));
        }
        settings.push(("rsa", with_curve(version, "X448"), unsupported_algorithm));
    }
    let mut variants = Vec::new();
    for (name, options, expected_remedy) in settings {
        for is_http2 in [false, true] {
            let mut variant = Variant { expected_remedy, ..Variant::new(name, options.clone()) };
            variant.options["http2"] = is_http2.into();
            variant.options["allowHTTP1"] = true.into();
            variants.push(variant);
        }
    }
    variants.push(Variant::new("ec", json!({ "ALPNProtocols": [] })));

    let receivers = NodeReceivers::start(&certificates, &variants).await;

    assert!(receivers.compare_clients(&variants).await >= 30);
}

#[tokio::test]
#[ignore = "needs curl, openssl and Node.js: run cargo xtask test"]
async fn http2_settings_that_curl_supports_work_under_concurrency() {
    let mut certificates = CertificateDirectory::new();
    certificates.create_certificate("ec", P256, NAMES);
    certificates.trust_certificate("ec");
    let variants = [
        json!({}),
        json!({ "maxConcurrentStreams": 1 }),
        json!({ "maxConcurrentStreams": 7, "initialWindowSize": 1000 }),
        json!({ "headerTableSize": 0, "maxFrameSize": 1 << 20, "initialWindowSize": 1 << 24 }),
    ]
    .map(|settings| Variant::new("ec", json!({ "http2": true, "settings": settings })));
    let receivers = NodeReceivers::start(&certificates, &variants).await;
    assert_eq!(receivers.compare_clients(&variants).await, variants.len());

    for port in &receivers.ports {
        let sizes = [0, 1, 1000, 16_384, 65_535, 65_536, 200_000].repeat(4);
        let send_payload = |&size: &usize| {
            let request = Request {
                body: vec![7; size].into(),
                may_resend: false,
                ..build_post(&format!("https://localhost:{port}/"))
            };
            receivers.transport.send(request)
        };
        for (outcome, size) in
            join_all(sizes.iter().map(send_payload)).await.into_iter().zip(&sizes)
        {
            assert_eq!(expect_response(outcome).body, format!("2.0 {size}"));
        }
    }
}
