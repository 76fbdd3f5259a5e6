//! Every scheme that is a recipe: its signature header, timestamp, URL and form or JSON body.
//! The input's first word names the scheme.

#![no_main]

use std::sync::LazyLock;

use hooks_fuzz::{FuzzInput, NOW};
use hooks_verify::recipe::{Recipe, SignatureHeader};
use hooks_verify::{Error, Field, Headers, Scheme, Signer, Verifier};

static PAIRS: LazyLock<Vec<(Signer, Verifier)>> =
    LazyLock::new(|| Scheme::all().map(hooks_fuzz::create_key_pair).collect());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(input) = FuzzInput::parse(data) else { return };
    let named = PAIRS.iter().find(|(signer, _)| signer.scheme().name() == input.selector);
    let (signer, verifier) = named.unwrap_or(&PAIRS[0]);
    let Some(recipe) = signer.scheme().recipe() else { return };

    assert_header_round_trips(recipe, &input);
    input.assert_rejected(verifier);
    // Curve arithmetic would take nearly all the time, and the parsers are the same without it.
    if !["discord", "sendgrid"].contains(&recipe.name) {
        assert!(verifier.explain(input.to_request(&input.headers), input.body, NOW).is_some());
        assert_only_signed_body_verifies(signer, verifier, &input);
    }
});

fn assert_header_round_trips(recipe: &Recipe, input: &FuzzInput<'_>) {
    let is_signature = |name: &[u8]| name.eq_ignore_ascii_case(recipe.signature_header.as_bytes());
    let lines =
        input.headers.lines().filter(|(name, _)| is_signature(name)).map(|(_, value)| value);
    let Ok(header) = SignatureHeader::parse(recipe, lines) else { return };
    let printed = header.to_string();
    let reparsed = SignatureHeader::parse(recipe, printed.lines().map(str::as_bytes));
    let reparsed = reparsed.expect("what was printed parses");
    // Printing escapes what a terminal could act on, and parsing does not undo that.
    if !printed.contains('\\') {
        assert_eq!(reparsed, header);
    }
}

fn assert_only_signed_body_verifies(signer: &Signer, verifier: &Verifier, input: &FuzzInput<'_>) {
    let Ok(headers) = input.sign_headers(signer) else { return };
    let verify = |body| verifier.verify(input.to_request(&headers), body, NOW).map(drop);
    match verify(input.body) {
        // Linear's time is in the body, which is the fuzzer's.
        Err(
            Error::Stale { .. }
            | Error::Missing(Field::Timestamp)
            | Error::Malformed(Field::Timestamp),
        ) if input.selector == "linear" => {}
        result => assert_eq!(result, Ok(())),
    }
    // Event ids are read only from verified bodies.
    if let Ok(verified) = verifier.verify(input.to_request(&headers), input.body, NOW) {
        std::hint::black_box(verifier.delivery_key(&headers, &verified));
    }
    // Longer than the body, so that it cannot repeat a form field, which Twilio would not sign.
    let changed = [input.body, b"&x", &b"x".repeat(input.body.len())].concat();
    assert!(matches!(verify(&changed), Err(Error::Mismatch | Error::DigestMismatch)));
}
