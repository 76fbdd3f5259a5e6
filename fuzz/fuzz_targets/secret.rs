//! Secrets and keys in every format. The input is a scheme's name, a space, and the secret.

#![no_main]

use std::sync::LazyLock;

use hooks_fuzz::{FuzzInput, NOW};
use hooks_verify::{Scheme, Signer, Verifier};

static SCHEMES: LazyLock<Vec<Scheme>> = LazyLock::new(|| Scheme::all().collect());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((name, secret)) = str::from_utf8(data).ok().and_then(|text| text.split_once(' '))
    else {
        return;
    };
    let scheme = SCHEMES.iter().find(|scheme| scheme.name() == name).unwrap_or(&SCHEMES[0]);
    let as_saved = format!("\u{feff} {secret}\r\n");
    let problem = |secret| Verifier::new(scheme.clone(), [secret]).err();
    assert_eq!(problem(secret), problem(&as_saved));

    let Ok(signer) = Signer::new(scheme.clone(), [secret]) else { return };
    let body = br#"{"webhookTimestamp":1700000000000}"#;
    let input =
        FuzzInput { selector: name, url: "https://example.com/", headers: Vec::new(), body };
    let headers = input.sign_headers(&signer).expect("a key that was accepted signs");
    let verifier = hooks_fuzz::create_verifier(&signer, &as_saved);
    assert!(verifier.verify(input.to_request(&headers), body, NOW).is_ok());
});
