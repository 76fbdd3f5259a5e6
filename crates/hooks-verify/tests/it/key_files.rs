//! Keys as OpenSSL and other tools write them.

use hooks_verify::{Scheme, SecretProblem, SetupError, Signer, Verifier};

use crate::support::{BODY, NOW, PUBLIC_KEY, TestRequest, build_verifier};

/// The Ed25519 key pair of the other tests, converted by `openssl pkey`.
const PRIVATE_DER: &str = "MC4CAQAwBQYDK2VwBCIEIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";
const PUBLIC_DER: &str = "MCowBQYDK2VwAyEAA6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=";
/// The same private key in PKCS #8 version 2, which includes the public key.
const PRIVATE_V2_DER: &str = "MFECAQEwBQYDK2VwBCIEIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4fgSEAA6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=";

fn build_pem(label: &str, content: &str) -> String {
    let lines = content.as_bytes().chunks(64).map(|line| str::from_utf8(line).unwrap());
    let lines = lines.collect::<Vec<_>>().join("\n");
    format!("-----BEGIN {label}-----\n{lines}\n-----END {label}-----\n")
}

/// Returns `pem` as editors, shells and configuration files keep it.
fn list_spellings(pem: &str) -> [String; 6] {
    [
        pem.into(),
        format!("\u{feff}\r\n{}", pem.replace('\n', "\r\n")),
        pem.replace('\n', " "),
        pem.replace('\n', "\\n"),
        pem.replace('\n', "\n    "),
        format!("Key Attributes: <No Attributes>\n{pem}ED25519 Public-Key:\npub:\n    03:a1\n"),
    ]
}

#[test]
fn every_ed25519_scheme_takes_pem_keys() {
    for scheme in [Scheme::standard(), Scheme::svix(), Scheme::rfc9421(), Scheme::discord()] {
        let private_keys = [PRIVATE_DER, PRIVATE_V2_DER].map(|der| build_pem("PRIVATE KEY", der));
        let private_keys = private_keys.iter().flat_map(|pem| list_spellings(pem));
        let public_keys = list_spellings(&build_pem("PUBLIC KEY", PUBLIC_DER));
        for (private_key, public_key) in private_keys.zip(public_keys.iter().cycle()) {
            let request = TestRequest::new(BODY).signed(scheme.clone(), &[&private_key]);
            assert_eq!(request.verify(&build_verifier(scheme.clone(), public_key)), Ok(()));
        }
    }
    let signer = Signer::new(Scheme::standard(), [build_pem("PRIVATE KEY", PRIVATE_DER)]).unwrap();
    assert!(signer.public_keys().eq([PUBLIC_KEY]));
    let request = TestRequest::new(BODY).signed_with("dlv_1", NOW, &signer);
    for key in [PUBLIC_DER, &format!("whpk_{PUBLIC_DER}"), &build_pem("PRIVATE KEY", PRIVATE_DER)] {
        assert_eq!(request.verify(&build_verifier(Scheme::standard(), key)), Ok(()));
    }
}

#[test]
fn an_unusable_key_is_an_error_that_names_the_cause() {
    use SecretProblem::{Encrypted, InvalidKey, NotShared, PemLabel, SeveralKeys};
    let public_pem = build_pem("PUBLIC KEY", PUBLIC_DER);
    let x25519_pem = public_pem.replace("K2Vw", "K2Vu");
    for (scheme, key, problem) in [
        (Scheme::standard(), build_pem("ENCRYPTED PRIVATE KEY", "AAAA"), Encrypted),
        (Scheme::sendgrid(), build_pem("EC PRIVATE KEY", "Proc-Type: 4,ENCRYPTED"), Encrypted),
        (Scheme::standard(), build_pem("OPENSSH PRIVATE KEY", "AAAA"), PemLabel),
        (Scheme::standard(), build_pem("CERTIFICATE", "AAAA"), PemLabel),
        (Scheme::standard(), public_pem.repeat(2), SeveralKeys),
        (Scheme::standard(), public_pem[..60].into(), InvalidKey),
        (Scheme::standard(), build_pem("PRIVATE KEY", &PRIVATE_DER[..60]), InvalidKey),
        (Scheme::standard(), x25519_pem, InvalidKey),
        (Scheme::sendgrid(), public_pem.clone(), InvalidKey),
        (Scheme::native(), public_pem, NotShared),
        (Scheme::github(), PUBLIC_KEY.into(), NotShared),
    ] {
        let error = Verifier::new(scheme, [&key]).unwrap_err();
        assert_eq!(error, SetupError::Secret { index: 0, problem }, "{key}");
    }
}
