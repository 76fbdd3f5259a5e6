//! A server that lacks the key of its certificate, or whose certificate was altered.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use hooks_test_support::openssl::{CertificateSpec, TestCertificate};
use hooks_tls::{NameCheck, ServerVerifier, create_config_builder};
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_supported_type};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::{CA_EXTENSIONS, HOST, generate_root, load_roots, send_request};

fn read_der(certificate: &TestCertificate) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(certificate.path()).unwrap()
}

/// Serves one connection with `certificate` and the key of `key_owner`, and returns the port.
fn start_server(certificate: &TestCertificate, key_owner: &TestCertificate) -> u16 {
    let key = PrivateKeyDer::from_pem_file(key_owner.key_path()).unwrap();
    let identity =
        CertifiedKey::new(vec![read_der(certificate)], any_supported_type(&key).unwrap());
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let connection = ServerConnection::new(Arc::new(config)).unwrap();
        let mut stream = StreamOwned::new(connection, listener.accept()?.0);
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
        stream.read_to_end(&mut Vec::new())
    });
    port
}

#[test]
#[ignore = "needs openssl"]
fn the_server_must_have_the_key_of_its_certificate() {
    for extensions in ["", CA_EXTENSIONS] {
        let spec = CertificateSpec::new("/CN=api.shop.test", extensions);
        let certificate = spec.generate(None);
        let other = spec.generate(None);
        for &version in rustls::ALL_VERSIONS {
            for (key_owner, is_accepted) in [(&certificate, true), (&other, false)] {
                for verifier in [
                    ServerVerifier::new(load_roots(&[&certificate]), NameCheck::Https),
                    ServerVerifier::dangerous_accept_any_certificate(),
                ] {
                    let config = create_config_builder(&[version], verifier).with_no_client_auth();
                    let result = send_request(config, HOST, start_server(&certificate, key_owner));
                    assert_eq!(result.is_ok(), is_accepted, "{extensions} {version:?}: {result:?}");
                }
            }
        }
    }
}

/// The verifier encodes the certificate again, and that must not make any change invisible.
#[test]
#[ignore = "needs openssl"]
fn changing_any_bit_of_a_certificate_invalidates_it() {
    let root = generate_root();
    for (extensions, issuer) in [
        ("", Some(&root)),
        ("basicConstraints=CA:TRUE nsCertType=server subjectAltName=email:a@b.test", Some(&root)),
        (CA_EXTENSIONS, None),
    ] {
        let leaf = CertificateSpec::new("/CN=api.shop.test", extensions).generate(issuer);
        let verifier =
            ServerVerifier::new(load_roots(&[issuer.unwrap_or(&leaf)]), NameCheck::Https);
        let is_accepted = |bytes: &[u8]| {
            let host = HOST.try_into().unwrap();
            verifier.verify_server_cert(&bytes.into(), &[], &host, &[], UnixTime::now()).is_ok()
        };
        let original = read_der(&leaf).to_vec();
        assert!(is_accepted(&original));
        assert!(!is_accepted(&[&original[..], &[0]].concat()));
        for index in 0..original.len() {
            assert!(!is_accepted(&original[..index]));
            for bit in 0..8 {
                let mut changed = original.clone();
                changed[index] ^= 1 << bit;
                assert!(!is_accepted(&changed), "{extensions}: bit {bit} of byte {index}");
            }
        }
    }
}
