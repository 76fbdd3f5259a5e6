//! Each provider's own format, and what all schemes have in common.

use hooks_verify::recipe::Algorithm;
use hooks_verify::{Error, Field, Message, Scheme, SignError, Signer, Verifier};

use crate::support::{BODY, NOW, TestRequest, URL, build_verifier};

const KEY: &str = "the secret";
const BODY_HEX: &str = "030ecc005ddeba129fe8a9d19c799204bc753b2fb832bdcd83d5cab82aeefca7";
const V0: &str = "v0=8f2e910f1dfb732caa0de1df114c35f9fcc22db62e0505aef0f6a31c1c8d6090";
const TIME: &str = "1700000000";

/// The signer writes exactly these headers, and the verifier accepts them.
#[track_caller]
fn assert_format(scheme: Scheme, expected: &[(&str, &str)]) {
    let request = TestRequest::new(BODY).signed(scheme.clone(), &[KEY]);
    let headers: Vec<_> = request.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
    assert_eq!(headers, expected);
    assert_eq!(request.verify(&build_verifier(scheme, KEY)), Ok(()));
}

#[test]
fn hmac_providers_write_their_own_formats() {
    assert_format(
        Scheme::stripe(),
        &[(
            "stripe-signature",
            "t=1700000000,v1=1584f5f367fe552d7b0e265d6e77029c4a4a0f1ea8da22505e0a24bd83c65866",
        )],
    );
    assert_format(
        Scheme::github(),
        &[("x-github-delivery", "dlv_1"), ("x-hub-signature-256", &format!("sha256={BODY_HEX}"))],
    );
    assert_format(
        Scheme::slack(),
        &[("x-slack-request-timestamp", TIME), ("x-slack-signature", V0)],
    );
    assert_format(Scheme::zoom(), &[("x-zm-request-timestamp", TIME), ("x-zm-signature", V0)]);
    assert_format(
        Scheme::shopify(),
        &[
            ("x-shopify-webhook-id", "dlv_1"),
            ("x-shopify-hmac-sha256", "Aw7MAF3euhKf6KnRnHmSBLx1Oy+4Mr3Ng9XKuCru/Kc="),
        ],
    );
    assert_format(
        Scheme::paddle(),
        &[(
            "paddle-signature",
            "ts=1700000000;h1=af7ed55c0a0997d4babcab3b99d9e3f10af21020a89a203814d1e52aab023c7a",
        )],
    );
    assert_format(
        Scheme::square(),
        &[("x-square-hmacsha256-signature", "hN39iEsp15GLEHgwXHvdFI1JmNn6L9jJ0ixDRbUXDUA=")],
    );
    assert_format(Scheme::gocardless(), &[("webhook-signature", BODY_HEX)]);
    assert_format(
        Scheme::hubspot(),
        &[
            ("x-hubspot-request-timestamp", "1700000000000"),
            ("x-hubspot-signature-v3", "+5PBn0qB+ivmz6JZa/oXTl3qfZNu7Wnxkav1IJ2Lvi8="),
        ],
    );
    assert_format(
        Scheme::twitch(),
        &[
            ("twitch-eventsub-message-id", "dlv_1"),
            ("twitch-eventsub-message-timestamp", "2023-11-14T22:13:20Z"),
            (
                "twitch-eventsub-message-signature",
                "sha256=5bdbbb2d5a7e9e89300372759c14a33a063696266e7bb82c3df19517b9e62d3e",
            ),
        ],
    );
}

#[test]
fn discord_is_ed25519_in_hex() {
    let seed = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";
    let public_key = "03a107bff3ce10be1d70dd18e74bc09967e4d6309ba50d5f1ddc8664125531b8";
    let request = TestRequest::new(BODY).signed(Scheme::discord(), &[seed]);
    let signature = "1c0241cdccf368bcd23f4ec338392c1ded2e878d5b1370a4ea686588df32c38dd4fe2a1ce360c33c1c22a09f0fbc7a4b9ba70eeb75f2ad5da6993c972ad7e902";
    assert_eq!(request.header("x-signature-ed25519"), signature);
    assert_eq!(request.header("x-signature-timestamp"), TIME);
    assert_eq!(request.verify(&build_verifier(Scheme::discord(), public_key)), Ok(()));
}

#[test]
fn sendgrid_takes_its_key_bare_or_as_pem() {
    let key = "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEJu/OvQ7p40pmkYfhizqRIrL3M5RbZJzJ+fkh6fna2BKQI4venMe7Mw0VDGdwTdJa5wVSBXRLbzG/QHB0WHLQ5g==";
    let signature = "MEUCICcBaeQIHVZodLmikqEs6hnVOZLff2gSXtLAvNWBqq99AiEA2IOD8FcXjzt9Bl3Lj1wkxQYM7JBFlH/TFVw5riKqxqA=";
    let request = TestRequest::new(BODY)
        .with_header("X-Twilio-Email-Event-Webhook-Timestamp", TIME)
        .with_header("X-Twilio-Email-Event-Webhook-Signature", signature);
    let (first, second) = key.split_at(64);
    let pem =
        format!("-----BEGIN PUBLIC KEY-----\r\n{first}\r\n{second}\r\n-----END PUBLIC KEY-----");
    for key in [key, &pem] {
        assert_eq!(request.verify(&build_verifier(Scheme::sendgrid(), key)), Ok(()));
    }
}

#[test]
fn a_sendgrid_public_key_verifies_and_cannot_sign() {
    let signer =
        Signer::new(Scheme::sendgrid(), [Scheme::sendgrid().new_secret(&[7; 32])]).unwrap();
    let key = signer.public_keys().next().unwrap();
    let request = TestRequest::new(BODY).signed_with("dlv_1", NOW, &signer);
    assert_eq!(request.verify(&build_verifier(Scheme::sendgrid(), &key)), Ok(()));
    assert!(Signer::new(Scheme::sendgrid(), [key]).is_err());
}

#[test]
fn linear_checks_the_timestamp_in_its_body() {
    let verifier = build_verifier(Scheme::linear(), KEY);
    let sign = |body: &[u8]| TestRequest::new(body).signed(Scheme::linear(), &[KEY]);
    let request = sign(br#"{"data":{"webhookTimestamp":1}, "webhookTimestamp": 1700000000999}"#);
    assert_eq!(request.verify(&verifier), Ok(()));
    // The last retry comes 1 minute, 1 hour and 6 hours after the first attempt.
    assert_eq!(request.verify_at(&verifier, NOW + 25_260), Ok(()));
    assert_eq!(request.verify_at(&verifier, NOW + 28_801), Err(Error::Stale { age_secs: 28_801 }));
    assert_eq!(request.verify_at(&verifier, NOW - 301), Err(Error::Stale { age_secs: -301 }));
    let strict = verifier.clone().tolerance(std::time::Duration::from_mins(1));
    assert_eq!(request.verify_at(&strict, NOW + 61), Err(Error::Stale { age_secs: 61 }));
    assert_eq!(sign(BODY).header("linear-signature"), BODY_HEX);
    assert_eq!(sign(BODY).verify(&verifier), Err(Error::Missing(Field::Timestamp)));
}

#[test]
fn hubspot_decodes_only_some_escapes_in_the_url() {
    let request = TestRequest::new(BODY).with_url(&format!("{URL}?to=a%40b%3Ac%2Fd%20e%26%2"));
    let request = request.signed(Scheme::hubspot(), &[KEY]);
    assert_eq!(
        request.header("x-hubspot-signature-v3"),
        "/ueNggFUVZoKTNfOA6beNChvvXzPtUGaHCW2/m/CoJ8="
    );
}

#[test]
fn twilio_signs_the_sorted_form_with_or_without_the_port() {
    let verifier = build_verifier(Scheme::twilio(), KEY);
    let request =
        TestRequest::new("To=%2B2&Body=hi+there&To=%2B1&To=%2B1").signed(Scheme::twilio(), &[KEY]);
    assert_eq!(request.header("x-twilio-signature"), "0koJ1lkuN2qtC6EjCYNk35BwusQ=");
    assert_eq!(
        request.clone().with_url("https://example.com:8443/hooks").verify(&verifier),
        Ok(())
    );
    assert_eq!(
        request.with_url("https://example.org/hooks").verify(&verifier),
        Err(Error::Mismatch)
    );

    let request =
        TestRequest::new("").with_url("https://[::1]:443/").signed(Scheme::twilio(), &[KEY]);
    assert_eq!(request.with_url("https://[::1]/").verify(&verifier), Ok(()));
}

#[test]
fn twilio_binds_json_by_a_hash_in_the_url() {
    let url = format!(
        "{URL}?bodySHA256=8bcbace4a85bfd655264d50663d1000092824d9421d416b685402a8a18ea32d3"
    );
    let request = TestRequest::new(BODY).with_url(&url).signed(Scheme::twilio(), &[KEY]);
    assert_eq!(request.header("x-twilio-signature"), "Cwyp7vylYJrsC8ufQDyf5EuoQN4=");
    let verifier = build_verifier(Scheme::twilio(), KEY);
    assert_eq!(request.verify(&verifier), Ok(()));
    for body in ["", "{}"] {
        assert_eq!(request.clone().with_body(body).verify(&verifier), Err(Error::DigestMismatch));
    }
    let signer = Signer::new(Scheme::twilio(), [KEY]).unwrap();
    let wrong = Message::new("dlv_1", NOW, b"{}").url(&url);
    assert_eq!(signer.sign(&wrong, &mut Vec::new()), Err(SignError::BodyHash));
}

#[test]
fn the_public_url_replaces_what_a_proxy_changed() {
    let request = TestRequest::new(BODY)
        .with_url("https://example.com/a%2Fb?x=1")
        .signed(Scheme::square(), &[KEY]);
    let verifier = build_verifier(Scheme::square(), KEY);
    let check = |public, received| {
        request.clone().with_url(received).verify(&verifier.clone().public_url(public).unwrap())
    };
    assert_eq!(check("https://example.com", "http://10.0.0.1:80/a%2Fb?x=1"), Ok(()));
    assert_eq!(check("https://example.com", "/a%2Fb?x=1"), Ok(()));
    assert_eq!(check("https://example.com/a%2Fb", "/internal?x=1"), Ok(()));
    assert_eq!(check("https://user:pw@example.com/a%2Fb?x=1#top", ""), Ok(()));
    assert_eq!(check("https://example.com/a%2Fb?x=1", "/?x=2"), Err(Error::Mismatch));
    assert_eq!(
        request.clone().with_url("/a%2Fb?x=1").verify(&verifier),
        Err(Error::Missing(Field::Url))
    );
    let with_credentials = verifier.clone().public_url("https://user:password@example.com?token=1");
    let debug_output = format!("{with_credentials:?}");
    assert!(!debug_output.contains("password") && !debug_output.contains("token="));
    let error = verifier.public_url("user:password@example.com/hooks").unwrap_err();
    assert!(!format!("{error} {error:?}").contains("password"));
}

fn create_key_pair(scheme: &Scheme, seed: u8) -> (Signer, Verifier) {
    let secret = scheme.new_secret(&[seed; 32]);
    let signer = Signer::new(scheme.clone(), [&secret]).unwrap();
    let key = signer.public_keys().next().unwrap_or(secret);
    (signer, build_verifier(scheme.clone(), &key))
}

const TIMED_BODY: &str = r#"{"webhookTimestamp":1700000000000}"#;

#[test]
fn every_scheme_rejects_another_key_another_body_and_no_headers() {
    assert_eq!(Scheme::all().count(), 18);
    for scheme in Scheme::all() {
        let (signer, verifier) = create_key_pair(&scheme, 1);
        let name = scheme.name();
        assert_eq!(name.to_uppercase().parse().as_ref(), Ok(&scheme));
        let request = TestRequest::new(TIMED_BODY).signed_with("dlv_1", NOW, &signer);
        assert_eq!(request.verify(&verifier), Ok(()), "{name}");
        assert_eq!(request.verify(&create_key_pair(&scheme, 2).1), Err(Error::Mismatch), "{name}");
        assert!(
            request.clone().with_body(format!("{TIMED_BODY} ")).verify(&verifier).is_err(),
            "{name}"
        );
        assert_eq!(
            TestRequest::new("").verify(&verifier),
            Err(Error::Missing(Field::Signature)),
            "{name}"
        );

        let signs_no_time = ["github", "gocardless", "shopify", "square", "twilio"].contains(&name);
        let last_valid_time = NOW + scheme.max_age().as_secs() as i64;
        assert_eq!(request.verify_at(&verifier, last_valid_time), Ok(()), "{name}");
        for now in [last_valid_time + 1, NOW - 301] {
            assert_eq!(request.verify_at(&verifier, now).is_ok(), signs_no_time, "{name}");
        }
        assert_eq!(scheme.header_names().count(), request.headers.len(), "{name}");
    }
}

#[test]
fn hmac_sha256_recipes_accept_and_reject_without_allocating() {
    let is_plain = |scheme: &Scheme| {
        let algorithm = scheme.recipe().map(|recipe| recipe.versions[0].algorithm);
        algorithm == Some(Algorithm::HmacSha256) && scheme.name() != "linear"
    };
    assert_eq!(Scheme::all().filter(is_plain).count(), 13);
    for scheme in Scheme::all().filter(is_plain) {
        let (signer, verifier) = create_key_pair(&scheme, 1);
        let (_, other) = create_key_pair(&scheme, 2);
        let request = TestRequest::new(BODY).signed_with("dlv_1", NOW, &signer);
        let check =
            || assert!(request.verify(&verifier).is_ok() && request.verify(&other).is_err());
        assert_eq!(allocation_counter::measure(check).count_total, 0, "{}", scheme.name());
    }
}

#[test]
fn a_single_signature_header_uses_the_newest_key() {
    let request = TestRequest::new(BODY).signed(Scheme::gocardless(), &[KEY, "older"]);
    assert_eq!(request.header("webhook-signature"), BODY_HEX);
}

#[test]
fn shopify_events_have_their_own_header_names() {
    let verifier = build_verifier(Scheme::shopify(), KEY);
    let request = TestRequest::new(BODY)
        .with_header("Shopify-Hmac-Sha256", "Aw7MAF3euhKf6KnRnHmSBLx1Oy+4Mr3Ng9XKuCru/Kc=")
        .with_header("Shopify-Webhook-Id", "w1");
    assert_eq!(request.verify(&verifier), Ok(()));
    assert_eq!(verifier.id(&request.headers), Some("w1"));
}

#[test]
fn a_large_body_limits_the_spellings_of_the_url_that_are_tried() {
    let verifier = build_verifier(Scheme::square(), KEY);
    let verify = |body_bytes, signed_url| {
        let request = TestRequest::new(vec![0; body_bytes]).with_url(signed_url);
        let request = request.signed(Scheme::square(), &[KEY]);
        request.with_url("https://example.com/?a=%27").verify(&verifier)
    };
    // The second spelling, and the fifth.
    assert_eq!(verify(4 << 20, "https://example.com:443/?a=%27"), Ok(()));
    assert_eq!(verify(1 << 10, "https://example.com/?a='"), Ok(()));
    assert_eq!(verify(4 << 20, "https://example.com/?a='"), Err(Error::Mismatch));
}
