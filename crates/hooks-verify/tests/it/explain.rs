//! The diagnosis of a failed verification.

use hooks_verify::{BodyChange, Cause, Error, Scheme, SecretReading, Signer};

use crate::support::{BODY, NOW, PRIVATE_KEY, PUBLIC_KEY, SECRET, TestRequest, build_verifier};

fn list_causes(request: &TestRequest, scheme: Scheme) -> Vec<Cause> {
    request.explain(&build_verifier(scheme, SECRET)).causes
}

fn sign_native(body: impl AsRef<[u8]>) -> TestRequest {
    TestRequest::new(body).signed(Scheme::native(), &[SECRET])
}

#[test]
fn a_valid_request_needs_no_explanation() {
    assert_eq!(
        build_verifier(Scheme::native(), SECRET).explain(&sign_native(BODY).headers, BODY, NOW),
        None
    );
}

#[test]
fn clock_skew_is_measured_and_does_not_hide_another_cause() {
    let signer = Signer::new(Scheme::native(), [SECRET]).unwrap();
    let request = TestRequest::new(BODY).signed_with("dlv_1", NOW + 400, &signer);
    let skew = Cause::ClockSkew { age_secs: -400, tolerance_secs: 300 };
    assert!(skew.to_string().contains("400 s ahead of this one"));
    assert_eq!(list_causes(&request, Scheme::native()), [skew.clone(), Cause::OtherwiseValid]);
    assert_eq!(list_causes(&request.with_body("{}"), Scheme::native()), [skew, Cause::Unknown]);

    let request =
        TestRequest::new(BODY).with_header("webhook-signature", &format!("t={NOW}123,v1=00"));
    assert_eq!(list_causes(&request, Scheme::native())[0], Cause::Milliseconds);
}

#[test]
fn every_scheme_is_recognised_by_a_verifier_of_another() {
    for sender_scheme in Scheme::all() {
        let request = TestRequest::new(BODY)
            .signed(sender_scheme.clone(), &[&sender_scheme.new_secret(&[1; 32])]);
        // These two share their header's name with others.
        let verifier_scheme =
            if sender_scheme.name() == "native" { Scheme::gocardless() } else { Scheme::native() };
        let expected = sender_scheme.name().replace("svix", "standard");
        let [Cause::OtherScheme(name)] = list_causes(&request, verifier_scheme)[..] else {
            panic!("{expected}")
        };
        assert_eq!(name, expected);
    }
}

#[test]
fn a_wrongly_decoded_secret_is_recognised() {
    let decoded = Vec::from_iter(0..32);
    let with_newline = format!("{SECRET}\n");
    for (scheme, secret, key, reading) in [
        (Scheme::standard(), SECRET, SECRET.as_bytes(), SecretReading::Text),
        (Scheme::native(), SECRET, &decoded, SecretReading::Base64),
        (Scheme::native(), "whsec_abc", b"abc", SecretReading::TextWithoutPrefix),
        (Scheme::github(), SECRET, with_newline.as_bytes(), SecretReading::TextWithNewline),
        (Scheme::stripe(), "abc\"", b"abc", SecretReading::TextWithoutQuotes),
        (Scheme::shopify(), "00ff", b"\x00\xff", SecretReading::Hex),
    ] {
        let signer = Signer::from_raw_keys(scheme.clone(), [key]).unwrap();
        let explanation = TestRequest::new(BODY)
            .signed_with("dlv_1", NOW, &signer)
            .explain(&build_verifier(scheme, secret));
        assert_eq!(
            (explanation.error, &*explanation.causes),
            (Error::Mismatch, &[Cause::Secret(reading)][..])
        );
        assert!(!explanation.to_string().contains(secret));
    }
}

#[test]
fn a_changed_line_ending_is_recognised() {
    for (signed, received, change) in [
        ("a", "a\n", BodyChange::NewlineAdded),
        ("a", "a\r\n", BodyChange::NewlineAdded),
        ("a\r\n", "a", BodyChange::NewlineRemoved),
        ("a\nb\nc", "a\r\nb\r\nc", BodyChange::LfToCrlf),
        ("a\r\nb\r\n", "a\nb\n", BodyChange::CrlfToLf),
        ("a", "\u{feff}a", BodyChange::BomAdded),
    ] {
        for scheme in [Scheme::native(), Scheme::rfc9421()] {
            let request =
                TestRequest::new(signed).signed(scheme.clone(), &[SECRET]).with_body(received);
            assert_eq!(list_causes(&request, scheme), [Cause::Body(change)]);
        }
    }
}

#[test]
fn a_url_changed_by_a_proxy_is_recognised() {
    let request = TestRequest::new(BODY)
        .with_url("https://example.com/h?token=1")
        .signed(Scheme::square(), &[SECRET]);
    for received in [
        "http://example.com/h",
        "https://example.com:8080/h",
        "http://example.com:8080/h",
        "https://example.com/h/",
    ] {
        let causes = list_causes(
            &request.clone().with_url(&format!("{received}?token=1")),
            Scheme::square(),
        );
        assert_eq!(causes, [Cause::Url("https://example.com/h".into())]);
    }
    assert_eq!(list_causes(&request.with_url("/h"), Scheme::square()), [Cause::NoUrl]);
}

#[test]
fn a_missing_header_and_a_missing_endpoint_id_are_named() {
    let request =
        TestRequest::new(BODY).signed(Scheme::svix(), &[SECRET]).without_header("svix-id");
    assert_eq!(list_causes(&request, Scheme::standard()), [Cause::MissingHeader("svix-id".into())]);

    let request = TestRequest::new(BODY)
        .signed(Scheme::standard().endpoint_id("ep").unwrap(), &[PRIVATE_KEY]);
    let explanation = request.explain(&build_verifier(Scheme::standard(), PUBLIC_KEY));
    assert_eq!(explanation.causes, [Cause::OtherVersion { sent: "v2a,", checked: "v1a," }]);
}

#[test]
fn an_older_kind_of_signature_is_named() {
    for (scheme, sent) in [
        (Scheme::github(), "x-hub-signature"),
        (Scheme::hubspot(), "x-hubspot-signature"),
        (Scheme::square(), "x-square-signature"),
    ] {
        let checked = scheme.recipe().unwrap().signature_header;
        let causes = list_causes(&TestRequest::new(BODY).with_header(sent, "00"), scheme);
        assert_eq!(causes, [Cause::LegacySignature { sent, checked }]);
    }
}

#[test]
fn the_url_is_found_from_forwarding_headers_and_from_a_wrong_public_url() {
    let sign = |url| TestRequest::new(BODY).with_url(url).signed(Scheme::square(), &[SECRET]);
    let forwarded = sign("https://example.com:8443/api/h")
        .with_url("http://app/h")
        .with_header("x-forwarded-host", "example.com")
        .with_header("x-forwarded-port", "8443")
        .with_header("x-forwarded-prefix", "/api/");
    let expected = Cause::Url("https://example.com:8443/api/h".into());
    assert_eq!(list_causes(&forwarded, Scheme::square()), [expected]);

    for (public_url, signed_url) in [
        ("https://example.com/", "https://example.com/h"),
        ("https://example.com", "https://example.com/"),
        ("https://bücher.example", "https://xn--bcher-kva.example/h"),
    ] {
        let verifier = build_verifier(Scheme::square(), SECRET).public_url(public_url).unwrap();
        let request = sign(signed_url).with_url("http://xn--bcher-kva.example/h");
        assert_eq!(request.explain(&verifier).causes, [Cause::Url(signed_url.into())]);
    }
}

proptest::proptest! {
    #[test]
    fn no_url_or_forwarding_header_makes_a_forged_request_valid(
        url in r"https?://[a-c:@\[\]/.?#&=%27+'é ]{0,24}",
        forwarded in r#"(host=)?[a-c:@/.?#,;"é ]{0,12}"#,
    ) {
        for scheme in [Scheme::square(), Scheme::hubspot(), Scheme::twilio()] {
            let request = TestRequest::new(BODY)
                .signed(scheme.clone(), &["another secret"])
                .with_url(&url)
                .with_header("forwarded", &forwarded)
                .with_header("x-forwarded-prefix", &forwarded);
            let causes = list_causes(&request, scheme);
            assert!(causes == [Cause::Unknown] || causes == [Cause::NoUrl], "{causes:?}");
        }
    }
}
