//! Which certificates are accepted. curl must have the same result in every case.

use hooks_test_support::openssl::{CertificateSpec, TestCertificate};

use crate::support::{
    CA_EXTENSIONS, HOST, LEAF_EXTENSIONS, OpensslServer, describe_leaf, generate_root,
};

const WRONG_NAME: Option<&str> = Some("not valid for the host name");
const UNTRUSTED: Option<&str> = Some("not issued by a trusted root");
const WRONG_PURPOSE: Option<&str> = Some("not for a TLS server");
const NOT_A_CA: Option<&str> = Some("is not a CA");
const EXPIRED: Option<&str> = Some("expired at 2002-01-01T00:00:00Z");
const NOT_YET_VALID: Option<&str> = Some("not valid until 2101-01-01T00:00:00Z");
const UNKNOWN_EXTENSION: Option<&str> = Some("unknown critical extension");

#[test]
#[ignore = "needs curl and openssl"]
fn the_certificate_of_a_plain_openssl_req_works_once_trusted() {
    let args = format!("-newkey rsa:2048 -subj /CN={HOST}");
    let certificate = TestCertificate::generate_with_req(&args);
    let regenerated = TestCertificate::generate_with_req(&args);
    for version in ["-tls1_2", "-tls1_3"] {
        let server = OpensslServer::start(&[&certificate], version);
        server.assert_both(version, &[&certificate], HOST, None);
        server.assert_both(version, &[&regenerated, &certificate], HOST, None);
        server.assert_both(version, &[&certificate], "other.shop.test", WRONG_NAME);
        server.assert_both(version, &[&certificate], "127.0.0.1", Some("names \"api.shop.test\""));
        server.assert_both(version, &[&generate_root()], HOST, UNTRUSTED);
        server.assert_both(version, &[&regenerated], HOST, UNTRUSTED);
    }
}

/// Debian's `ssl-cert` package adds a root for the machine's own name, often `CN=localhost`.
#[test]
#[ignore = "needs curl and openssl"]
fn an_unrelated_root_with_the_subject_of_the_issuer_is_not_reported_as_the_issuer() {
    let spec = CertificateSpec::new("/CN=api.shop.test", CA_EXTENSIONS);
    let keys = ["rsa:2048", spec.key, "ed25519"];
    let generate = |key| CertificateSpec { key, digest: "default", ..spec }.generate(None);
    let roots = keys.map(generate);
    for key in keys {
        let issuer = generate(key);
        let self_signed_server = OpensslServer::start(&[&issuer], "");
        let leaf = CertificateSpec { digest: "default", ..describe_leaf() }.generate(Some(&issuer));
        let issued_server = OpensslServer::start(&[&leaf], "");
        for (root_key, root) in keys.into_iter().zip(&roots) {
            let case = format!("{key} with a root of {root_key}");
            self_signed_server.assert_both(&case, &[root], HOST, UNTRUSTED);
            let expected = if key == root_key { Some("CA was regenerated") } else { UNTRUSTED };
            issued_server.assert_both(&case, &[root], HOST, expected);
        }
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_root_with_an_unsupported_key_is_reported_as_unsupported() {
    let key = "ec -pkeyopt ec_paramgen_curve:secp256k1";
    let spec = CertificateSpec { key, ..CertificateSpec::new("/CN=root", CA_EXTENSIONS) };
    let root = spec.generate(None);
    let server = OpensslServer::start(&[&describe_leaf().generate(Some(&root))], "");

    let (result, _) = server.request_with_both(&[&root], HOST);

    assert!(result.unwrap_err().contains("unsupported signature or key"));
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_self_signed_certificate_is_not_trusted_through_another_with_its_key() {
    let trusted = CertificateSpec::new("/CN=api.shop.test", CA_EXTENSIONS).generate(None);
    let extensions = format!("{CA_EXTENSIONS} subjectAltName=DNS:other.test");
    let reissued = CertificateSpec::new("/CN=api.shop.test", &extensions).reissue(&trusted);

    let server = OpensslServer::start(&[&reissued], "");

    server.assert_both("reissued", &[&trusted], "other.test", UNTRUSTED);
}

#[test]
#[ignore = "needs curl and openssl"]
fn names_match_as_in_curl() {
    let root = generate_root();
    let hosts = [HOST, "shop.test", "a.api.shop.test", "127.0.0.1", "::1"];
    for (subject, extensions, valid_hosts) in [
        ("/CN=api.shop.test", "", &[HOST][..]),
        ("/CN=API.Shop.Test/O=Shop", "basicConstraints=CA:FALSE", &[HOST]),
        ("/CN=*.shop.test", "", &[HOST]),
        ("/CN=*.test", "", &[]),
        ("/CN=127.0.0.1", "", &["127.0.0.1"]),
        ("/CN=*.0.0.1", "", &[]),
        ("/CN=::1", "", &["::1"]),
        ("/CN=shop.test/CN=api.shop.test", "", &[HOST]),
        ("/O=api.shop.test", "", &[]),
        ("/CN=api.shop.test", "subjectAltName=email:a@shop.test", &[HOST]),
        ("/CN=api.shop.test", "subjectAltName=DNS:shop.test", &["shop.test"]),
        ("/CN=api.shop.test", "subjectAltName=IP:127.0.0.1,IP:::1", &["127.0.0.1", "::1"]),
        ("/CN=127.0.0.1", "subjectAltName=DNS:*.shop.test", &[HOST]),
        ("/CN=leaf", "subjectAltName=DNS:127.0.0.1", &[]),
    ] {
        let leaf = CertificateSpec::new(subject, extensions).generate(Some(&root));
        let server = OpensslServer::start(&[&leaf], "");
        for host in hosts {
            let expected = if valid_hosts.contains(&host) { None } else { WRONG_NAME };
            server.assert_both(&format!("{subject} {extensions} {host}"), &[&root], host, expected);
        }
    }
}

/// Each certificate is tested self-signed, under a root, under an intermediate, and trusted itself
/// without its issuer.
#[test]
#[ignore = "needs curl and openssl"]
fn the_extensions_and_dates_of_a_server_certificate_are_checked_however_it_is_trusted() {
    let root = generate_root();
    let intermediate = CertificateSpec::new("/CN=middle", CA_EXTENSIONS).generate(Some(&root));
    let with_extensions = |extensions| CertificateSpec::new("/CN=api.shop.test", extensions);
    let with_validity =
        |extensions, validity| CertificateSpec { validity, ..with_extensions(extensions) };
    for (spec, expected) in [
        (with_extensions(""), None),
        (with_extensions(CA_EXTENSIONS), None),
        (with_extensions(LEAF_EXTENSIONS), None),
        (with_extensions("keyUsage=critical,digitalSignature,keyCertSign"), None),
        (with_extensions("extendedKeyUsage=clientAuth,serverAuth"), None),
        (with_extensions("nsCertType=critical,server"), None),
        (with_extensions("2.25.329800735698586629295641978511506172918=ASN1:NULL"), None),
        (with_extensions("basicConstraints=CA:TRUE keyUsage=keyCertSign,cRLSign"), WRONG_PURPOSE),
        (with_extensions("basicConstraints=CA:TRUE extendedKeyUsage=clientAuth"), WRONG_PURPOSE),
        (with_extensions("extendedKeyUsage=anyExtendedKeyUsage"), WRONG_PURPOSE),
        (with_extensions("nsCertType=client"), WRONG_PURPOSE),
        (with_extensions("1.2.3.4=critical,ASN1:NULL"), UNKNOWN_EXTENSION),
        (with_validity("", CertificateSpec::EXPIRED), EXPIRED),
        (with_validity(CA_EXTENSIONS, CertificateSpec::EXPIRED), EXPIRED),
        (with_validity(CA_EXTENSIONS, CertificateSpec::NOT_YET_VALID), NOT_YET_VALID),
    ] {
        let case = format!("{spec:?}");
        let self_signed = spec.generate(None);
        let server = OpensslServer::start(&[&self_signed], "");
        server.assert_both(&case, &[&self_signed], HOST, expected);

        let leaf = spec.generate(Some(&intermediate));
        let server = OpensslServer::start(&[&leaf, &intermediate], "");
        for trusted in [&root, &intermediate, &leaf] {
            server.assert_both(&case, &[trusted], HOST, expected);
        }
    }
}

/// Each issuer is tested as the root and as an intermediate, over a version 1 certificate.
#[test]
#[ignore = "needs curl and openssl"]
fn only_a_valid_ca_may_issue() {
    let outer_root = generate_root();
    let with_extensions = |extensions| CertificateSpec::new("/CN=issuer", extensions);
    let with_validity = |validity| CertificateSpec { validity, ..with_extensions(CA_EXTENSIONS) };
    let forbidden_name = Some("nameConstraints forbid");
    for (spec, as_root, as_intermediate) in [
        (with_extensions(CA_EXTENSIONS), None, None),
        (with_extensions("keyUsage=keyCertSign"), None, NOT_A_CA),
        (with_extensions("basicConstraints=CA:FALSE"), NOT_A_CA, NOT_A_CA),
        (with_extensions("subjectAltName=DNS:issuer.test"), NOT_A_CA, NOT_A_CA),
        (with_extensions("basicConstraints=CA:TRUE keyUsage=digitalSignature"), NOT_A_CA, NOT_A_CA),
        (
            with_extensions("basicConstraints=CA:TRUE extendedKeyUsage=clientAuth"),
            WRONG_PURPOSE,
            WRONG_PURPOSE,
        ),
        (
            with_extensions("basicConstraints=CA:TRUE nameConstraints=permitted;DNS:shop.test"),
            None,
            None,
        ),
        (
            with_extensions("basicConstraints=CA:TRUE nameConstraints=permitted;DNS:other.test"),
            forbidden_name,
            forbidden_name,
        ),
        (
            with_extensions("basicConstraints=CA:TRUE nameConstraints=excluded;DNS:shop.test"),
            forbidden_name,
            forbidden_name,
        ),
        (
            with_extensions("basicConstraints=CA:TRUE 1.2.3.4=critical,ASN1:NULL"),
            UNKNOWN_EXTENSION,
            UNKNOWN_EXTENSION,
        ),
        (with_validity(CertificateSpec::EXPIRED), EXPIRED, EXPIRED),
        (with_validity(CertificateSpec::NOT_YET_VALID), NOT_YET_VALID, NOT_YET_VALID),
    ] {
        let case = format!("{spec:?}");
        let leaf_spec = CertificateSpec::new("/CN=api.shop.test", "");
        let root = spec.generate(None);
        let server = OpensslServer::start(&[&leaf_spec.generate(Some(&root))], "");
        server.assert_both(&case, &[&root], HOST, as_root);

        let issuer = spec.generate(Some(&outer_root));
        let server = OpensslServer::start(&[&leaf_spec.generate(Some(&issuer)), &issuer], "");
        server.assert_both(&case, &[&outer_root], HOST, as_intermediate);
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_certificate_without_extensions_is_no_intermediate() {
    let root = generate_root();
    let issuer = CertificateSpec::new("/CN=other.test", "").generate(Some(&root));
    let server = OpensslServer::start(&[&describe_leaf().generate(Some(&issuer)), &issuer], "");

    server.assert_both("under the root", &[&root], HOST, NOT_A_CA);
    server.assert_both("trusted itself", &[&issuer], HOST, NOT_A_CA);
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_chain_must_be_complete_and_within_the_path_length_of_its_root() {
    let too_long = Some("pathlen");
    for (extensions, expected) in [
        ("basicConstraints=CA:TRUE,pathlen:1", None),
        ("basicConstraints=CA:TRUE,pathlen:0", too_long),
    ] {
        let root = CertificateSpec::new("/CN=root", extensions).generate(None);
        let middle = CertificateSpec::new("/CN=middle", CA_EXTENSIONS).generate(Some(&root));
        let leaf = describe_leaf().generate(Some(&middle));
        for chain in [&[&leaf, &middle][..], &[&leaf, &root, &middle]] {
            OpensslServer::start(chain, "").assert_both(extensions, &[&root], HOST, expected);
        }
        OpensslServer::start(&[&leaf], "").assert_both(extensions, &[&root], HOST, UNTRUSTED);
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_renewed_root_works_beside_the_expired_one() {
    let spec = CertificateSpec::new("/CN=root", CA_EXTENSIONS);
    let expired = CertificateSpec { validity: CertificateSpec::EXPIRED, ..spec }.generate(None);
    let renewed = spec.reissue(&expired);
    let server = OpensslServer::start(&[&describe_leaf().generate(Some(&expired))], "");

    server.assert_both("expired first", &[&expired, &renewed], HOST, None);
    server.assert_both("renewed first", &[&renewed, &expired], HOST, None);
}
