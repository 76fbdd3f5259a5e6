//! Key types, protocol versions and cipher suites, and the description of each failure.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use hooks_test_support::openssl::{CertificateSpec, TestCertificate};
use hooks_tls::{TrustedRoots, build_client_config, describe_error};
use rustls::{AlertDescription, CertificateError};

use crate::support::{
    CA_EXTENSIONS, HOST, OpensslServer, assert_is_readable, describe_leaf, generate_root,
    load_roots, send_request,
};

#[test]
#[ignore = "needs curl and openssl"]
fn every_supported_key_type_works_in_the_root_and_in_the_server() {
    for (key, digest) in [
        ("rsa:2048", "sha512"),
        ("ec -pkeyopt ec_paramgen_curve:P-256", "sha512"),
        ("ec -pkeyopt ec_paramgen_curve:P-384", "sha256"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "sha256"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "sha512"),
        ("ed25519", "default"),
    ] {
        let root_spec = CertificateSpec::new("/CN=root", CA_EXTENSIONS);
        let root = CertificateSpec { key, digest, ..root_spec }.generate(None);
        let leaf_spec = CertificateSpec::new("/CN=api.shop.test", "");
        let leaf = CertificateSpec { key, digest, ..leaf_spec }.generate(Some(&root));
        for args in ["-tls1_2", "-tls1_3"] {
            let server = OpensslServer::start(&[&leaf], args);
            server.assert_both(&format!("{key} {digest} {args}"), &[&root], HOST, None);
        }
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_server_may_permit_only_p521_for_the_key_exchange() {
    let root = generate_root();
    let key = "ec -pkeyopt ec_paramgen_curve:P-521";
    let leaf = CertificateSpec { key, ..describe_leaf() }.generate(Some(&root));
    for args in ["-tls1_2 -groups P-521", "-tls1_3 -groups P-521"] {
        OpensslServer::start(&[&leaf], args).assert_both(args, &[&root], HOST, None);
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn the_signature_of_a_trusted_certificate_itself_is_not_checked() {
    let certificate = CertificateSpec { digest: "sha1", ..describe_leaf() }.generate(None);

    OpensslServer::start(&[&certificate], "").assert_both("SHA-1", &[&certificate], HOST, None);
}

/// curl's result for these depends on the security level of the system's OpenSSL.
#[test]
#[ignore = "needs curl and openssl"]
fn each_limit_is_described_with_its_remedy() {
    let root = generate_root();
    let leaf = describe_leaf();
    let with_key = |key| CertificateSpec { key, ..leaf };
    for (spec, args, expected) in [
        (leaf, "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA256", "CBC suites"),
        (with_key("rsa:2048"), "-tls1_2 -cipher AES128-GCM-SHA256", "RSA key exchange"),
        (leaf, "-tls1_1", "enable TLS 1.2 or 1.3"),
        (with_key("ed448"), "", "use an RSA, ECDSA or Ed25519 certificate"),
        (with_key("rsa:1024"), "", "2048 to 8192 bits"),
        (CertificateSpec { digest: "sha1", ..leaf }, "", "reissue it with SHA-256"),
        (leaf, "-tls1_3 -Verify 1", "requires a client certificate"),
        (leaf, "-tls1_2 -Verify 1", "requires a client certificate"),
    ] {
        let server = OpensslServer::start(&[&spec.generate(Some(&root))], args);
        let config = build_client_config(load_roots(&[&root]));
        let description = send_request(config, HOST, server.port).unwrap_err();
        assert!(description.contains(expected), "{spec:?} {args}: {description}");
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_name_mismatch_lists_the_first_names_of_the_certificate() {
    let certificate = TestCertificate::generate_with_req(
        "-newkey ed25519 -subj /CN=a -addext \
         subjectAltName=DNS:a.test,IP:192.0.2.1,DNS:c.test,DNS:d.test,DNS:e.test,DNS:f.test",
    );
    let server = OpensslServer::start(&[&certificate], "");

    let config = build_client_config(load_roots(&[&certificate]));
    let description = send_request(config, HOST, server.port).unwrap_err();

    let expected = r#""api.shop.test" (it names "a.test", "192.0.2.1", "c.test", "d.test", "e.test" and 1 more)"#;
    assert!(description.contains(expected), "{description}");
}

#[test]
fn a_plain_http_server_is_described_as_not_tls() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        socket.read_to_end(&mut Vec::new()).ok();
    });

    let result = send_request(build_client_config(TrustedRoots::default()), HOST, port);

    assert!(result.unwrap_err().contains("response is not TLS"));
    server.join().unwrap();
}

#[test]
fn every_alert_and_an_unexpected_certificate_error_are_readable() {
    for code in 0..=u8::MAX {
        let error = rustls::Error::AlertReceived(AlertDescription::from(code));
        assert_is_readable(&describe_error(&error));
    }
    assert_is_readable(&describe_error(&CertificateError::InvalidOcspResponse.into()));
}
