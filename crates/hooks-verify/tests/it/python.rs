//! Both directions against PyPI's `standardwebhooks` and `http-message-signatures`.
//! Those read the system clock, so these tests do too.

use std::env;
use std::process::{Command, Stdio};

use hooks_verify::rfc9421::Rfc9421;
use hooks_verify::{Scheme, Signer, now};
use serde::de::DeserializeOwned;

use crate::support::{PRIVATE_KEY, PUBLIC_KEY, SECRET, TestRequest, build_verifier};

fn run_python<T: DeserializeOwned>(arguments: [&str; 4], request: &TestRequest) -> T {
    let python = env::var_os("HOOKS_TEST_PYTHON").expect("HOOKS_TEST_PYTHON names an interpreter");
    let mut child = Command::new(python)
        .args(["-c", include_str!("peer.py")])
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    serde_json::to_writer(child.stdin.take().unwrap(), request).unwrap();
    let output = child.wait_with_output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

/// `id` is the endpoint id or the key id. Rust signs with `private` as the older key of a rotation.
fn assert_interoperable(kind: &str, scheme: Scheme, (private, public): (&str, &str), id: &str) {
    let unsigned = TestRequest::new(b"{\"hook\":\"\xf0\x9f\xaa\x9d\"}\xff\r\n")
        .with_url("https://example.com:8443/a%2Fb?x=1")
        .with_header("content-type", "application/json");

    let signed_by_python: TestRequest = run_python(["sign", kind, private, id], &unsigned);
    let verifier_scheme =
        if scheme.recipe().is_some() { scheme.clone() } else { Scheme::rfc9421() };
    let verifier = build_verifier(verifier_scheme, public);
    assert_eq!(signed_by_python.verify_at(&verifier, now()), Ok(()));
    assert!(signed_by_python.with_body("{}").verify_at(&verifier, now()).is_err());

    let newer = private.replace("AAEC", "BBEC");
    let signed_by_rust =
        unsigned.signed_with("msg_1", now(), &Signer::new(scheme, [&newer, private]).unwrap());
    assert!(run_python::<bool>(["verify", kind, public, id], &signed_by_rust));
    assert!(!run_python::<bool>(["verify", kind, public, id], &signed_by_rust.with_body("{}")));
}

fn rfc9421() -> Scheme {
    Rfc9421::default().key_ids(["newer", "older"]).unwrap().into()
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn standard_v1() {
    assert_interoperable("v1", Scheme::standard(), (SECRET, SECRET), "");
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn standard_v2a() {
    let scheme = Scheme::standard().endpoint_id("ep_1").unwrap();
    assert_interoperable("v2a", scheme, (PRIVATE_KEY, PUBLIC_KEY), "ep_1");
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn rfc9421_hmac_sha256() {
    assert_interoperable("hmac-sha256", rfc9421(), (SECRET, SECRET), "older");
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn rfc9421_ed25519() {
    assert_interoperable("ed25519", rfc9421(), (PRIVATE_KEY, PUBLIC_KEY), "older");
}
