//! Client certificates and their keys.

use std::fs;
use std::sync::Arc;

use hooks_test_support::openssl::CertificateSpec;
use hooks_tls::{
    IdentityError, NameCheck, ServerVerifier, create_config_builder, parse_client_identity,
};
use rustls::sign::SingleCertAndKey;

use crate::support::{HOST, OpensslServer, describe_leaf, generate_root, load_roots, send_request};

#[test]
#[ignore = "needs openssl"]
fn a_client_certificate_without_extensions_authenticates_with_each_key_format() {
    let root = generate_root();
    let args = format!("-Verify 1 -verify_return_error -CAfile {}", root.path().display());
    let server = OpensslServer::start(&[&describe_leaf().generate(Some(&root))], &args);
    for key in ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-521"] {
        let client = CertificateSpec { key, ..CertificateSpec::new("/CN=client", "") };
        let client = client.generate(Some(&root));
        client.run_openssl("pkey -in key.pem -traditional -out traditional", &[]);
        client.run_openssl("pkcs8 -in key.pem -topk8 -nocrypt -outform DER -out der", &[]);
        let read_file = |name| fs::read(client.directory().join(name)).unwrap();
        let combined = client.read_pem() + &fs::read_to_string(client.key_path()).unwrap();
        let combined = format!("\u{feff}{}", combined.replace('\n', "\r\n")).into_bytes();

        for key_file in [read_file("traditional"), read_file("der"), combined.clone()] {
            let identity = parse_client_identity(&combined, &key_file).unwrap();
            let verifier = ServerVerifier::new(load_roots(&[&root]), NameCheck::Https);
            let config = create_config_builder(rustls::DEFAULT_VERSIONS, verifier)
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
            assert_eq!(send_request(config, HOST, server.port), Ok(()), "{key}");
        }
    }
}

#[test]
#[ignore = "needs openssl"]
fn an_unusable_identity_has_a_specific_error() {
    let client = generate_root();
    client.run_openssl("pkey -in key.pem -aes128 -passout pass:secret -out pkcs8", &[]);
    client.run_openssl("pkey -in key.pem -aes128 -passout pass:secret -traditional -out old", &[]);
    let read_file = |name| fs::read(client.directory().join(name)).unwrap();
    let certificate = read_file("certificate.pem");

    for (chain, key, expected) in [
        (&read_file("key.pem"), read_file("key.pem"), IdentityError::InvalidCertificate),
        (&certificate, read_file("pkcs8"), IdentityError::EncryptedKey),
        (&certificate, read_file("old"), IdentityError::EncryptedKey),
        (&certificate, certificate.clone(), IdentityError::InvalidKey),
        (&certificate, Vec::new(), IdentityError::InvalidKey),
        (&certificate, fs::read(generate_root().key_path()).unwrap(), IdentityError::KeyMismatch),
    ] {
        assert_eq!(parse_client_identity(chain, &key).unwrap_err(), expected);
    }
}
