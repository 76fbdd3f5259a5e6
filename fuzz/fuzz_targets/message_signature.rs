//! RFC 9421 and RFC 9530: `Signature-Input`, `Signature`, `Content-Digest` and every kind of
//! component. The input's first word lists, between commas, components for a signer to cover.

#![no_main]

use std::sync::LazyLock;

use hooks_fuzz::{FuzzInput, NOW};
use hooks_verify::rfc9421::{Rfc9421, digest};
use hooks_verify::{Error, Scheme, Verifier};

static VERIFIER: LazyLock<Verifier> =
    LazyLock::new(|| hooks_fuzz::create_key_pair(Scheme::rfc9421()).1);
static LENIENT: LazyLock<Verifier> =
    LazyLock::new(|| VERIFIER.clone().dangerous_allow_unsigned_body());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(input) = FuzzInput::parse(data) else { return };
    input.assert_rejected(&VERIFIER);
    input.assert_rejected(&LENIENT);

    let changed = [input.body, b"x"].concat();
    assert!(
        [input.body, &changed].iter().any(|body| digest::verify(&input.headers, body).is_err())
    );

    let components = input.selector.split(',').chain(["content-digest"]);
    let Ok(settings) = Rfc9421::default().components(components) else { return };
    let (signer, verifier) = hooks_fuzz::create_key_pair(settings.into());
    let Ok(headers) = input.sign_headers(&signer) else { return };
    let verify = |body| verifier.verify(input.to_request(&headers), body, NOW).map(drop);
    assert_eq!(verify(input.body), Ok(()));
    assert_eq!(verify(&changed), Err(Error::DigestMismatch));
});
