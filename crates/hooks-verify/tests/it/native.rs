//! The wire contract.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hooks_verify::{Error, Field, Message, Scheme, SignError, Signer, Verifier};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{BODY, NOW, SECRET, TestRequest, build_verifier};

const HEADER: &str = "webhook-signature";
const NEW_SIGNATURE: &str = "c2c31ec564cd927e69056059cc8a2d35719a14ee032e3de560c509c32f776c07";
const OLD_SIGNATURE: &str = "5e8667c7a6e0d273e4fe91eea00d735efdb6da66ce0704c42939354e62b9b821";

fn verify_lines(lines: &[&str]) -> Result<(), Error> {
    let request = lines
        .iter()
        .fold(TestRequest::new(BODY), |request, line| request.with_header(HEADER, line));
    request.verify(&build_verifier(Scheme::native(), "whsec_new"))
}

fn verify_header(header: String) -> Result<(), Error> {
    verify_lines(&[&header])
}

#[test]
fn a_rotation_signs_with_both_secrets_newest_first() {
    let request = TestRequest::new(BODY).signed(Scheme::native(), &["whsec_new", "whsec_old"]);
    assert_eq!(request.header(HEADER), format!("t={NOW},v1={NEW_SIGNATURE},v1={OLD_SIGNATURE}"));
    assert_eq!(request.header("webhook-delivery"), "dlv_1");

    let verify_with =
        |secrets: &[&str]| request.verify(&Verifier::new(Scheme::native(), secrets).unwrap());
    assert_eq!(verify_with(&["whsec_new"]), Ok(()));
    assert_eq!(verify_with(&["whsec_other", "whsec_old"]), Ok(()));
    assert_eq!(verify_with(&["whsec_other"]), Err(Error::Mismatch));
}

#[test]
fn only_the_whole_signature_passes() {
    assert_eq!(verify_header(format!("t={NOW},v1={NEW_SIGNATURE}")), Ok(()));
    assert_eq!(verify_header(format!("t={NOW},v1=")), Err(Error::Malformed(Field::Signature)));
    let longer = ["0", "00", NEW_SIGNATURE, &NEW_SIGNATURE.repeat(9)]
        .map(|extra| format!("{NEW_SIGNATURE}{extra}"));
    for signature in (1..NEW_SIGNATURE.len())
        .map(|end| &NEW_SIGNATURE[..end])
        .chain(longer.iter().map(|text| &**text))
    {
        assert_eq!(
            verify_header(format!("t={NOW},v1={signature}")),
            Err(Error::Mismatch),
            "{signature}"
        );
    }
}

#[test]
fn each_missing_part_is_named() {
    assert_eq!(verify_lines(&[]), Err(Error::Missing(Field::Signature)));
    assert_eq!(verify_header(format!("v1={NEW_SIGNATURE}")), Err(Error::Missing(Field::Timestamp)));
    assert_eq!(
        verify_header(format!("t={NOW},v0={NEW_SIGNATURE}")),
        Err(Error::Malformed(Field::Signature))
    );
}

#[test]
fn malformed_timestamps_are_rejected() {
    let min = i64::MIN.to_string();
    let max = i64::MAX.to_string();
    let long = "9".repeat(400);
    let invalid = [&*min, &max, &long, "123junk", "", "+1700000000", "01700000000", "1700000000.0"];
    for time in invalid.into_iter().chain(["1700000000,t=1700000001", "1,t=1700000000"]) {
        let result = verify_header(format!("t={time},v1={NEW_SIGNATURE}"));
        assert_eq!(result, Err(Error::Malformed(Field::Timestamp)), "{time}");
    }
    assert!(matches!(
        verify_header(format!("t={NOW}000,v1={NEW_SIGNATURE}")),
        Err(Error::Stale { .. })
    ));
    assert_eq!(verify_header(format!("t={},v1={NEW_SIGNATURE}", NOW + 1)), Err(Error::Mismatch));
}

#[test]
fn the_tolerance_is_five_minutes_either_way() {
    let request = TestRequest::new(BODY).signed(Scheme::native(), &[SECRET]);
    let verifier = build_verifier(Scheme::native(), SECRET);
    for sign in [1, -1] {
        assert_eq!(request.verify_at(&verifier, NOW + sign * 300), Ok(()));
        let age_secs = sign * 301;
        assert_eq!(request.verify_at(&verifier, NOW + age_secs), Err(Error::Stale { age_secs }));
    }
    for now in [i64::MIN, i64::MAX] {
        assert!(matches!(request.verify_at(&verifier, now), Err(Error::Stale { .. })));
    }
    let strict = verifier.tolerance(Duration::from_secs(5));
    assert_eq!(request.verify_at(&strict, NOW + 6), Err(Error::Stale { age_secs: 6 }));
}

#[test]
fn the_valid_signature_is_found_however_the_header_is_laid_out() {
    for header in [
        format!("v1={NEW_SIGNATURE},v0=00,v1={OLD_SIGNATURE},t={NOW}"),
        format!("t={NOW},v1=zz,v1={NEW_SIGNATURE},future=a=b,v1={OLD_SIGNATURE}"),
        format!("t={NOW},v1={OLD_SIGNATURE},,junk,v1={NEW_SIGNATURE}"),
        format!(" t={NOW}, v1={NEW_SIGNATURE} "),
        format!("t={NOW},v1={}", NEW_SIGNATURE.to_uppercase()),
    ] {
        assert_eq!(verify_lines(&[&header]), Ok(()), "{header}");
    }
    assert_eq!(verify_lines(&[&format!("t={NOW}"), &format!("v1={NEW_SIGNATURE}")]), Ok(()));
    assert_eq!(
        verify_lines(&[
            &format!("t={NOW},v1={OLD_SIGNATURE}"),
            &format!("t={NOW},v1={NEW_SIGNATURE}")
        ]),
        Ok(())
    );
}

#[test]
fn the_number_of_signatures_is_bounded() {
    let header = |others| {
        format!("t={NOW},{}v1={NEW_SIGNATURE}", format!("v1={OLD_SIGNATURE},").repeat(others))
    };
    assert_eq!(verify_header(header(Verifier::MAX_SIGNATURES - 1)), Ok(()));
    assert_eq!(verify_header(header(Verifier::MAX_SIGNATURES)), Err(Error::TooManySignatures));
}

#[test]
fn empty_binary_and_emoji_bodies_verify() {
    let verifier = build_verifier(Scheme::native(), SECRET);
    for body in [&b""[..], b"\xff\xfe\x00", "🪝\r\n".as_bytes()] {
        let request = TestRequest::new(body).signed(Scheme::native(), &[SECRET]);
        let verified = verifier.verify(&request.headers, body, NOW).unwrap();
        assert_eq!((*verified, verified.timestamp()), (body, Some(NOW)));
    }
}

#[test]
fn header_names_can_be_chosen() {
    let scheme =
        Scheme::native().signature_header("Acme-Sig").unwrap().id_header("Acme-Id").unwrap();
    let mut headers = http::HeaderMap::new();
    let signer = Signer::new(scheme.clone(), ["whsec_new"]).unwrap();
    // The second attempt replaces the first.
    for time in [NOW - 9, NOW] {
        signer.sign(&Message::new("dlv_1", time, BODY), &mut headers).unwrap();
    }
    assert_eq!(headers.len(), 2);
    assert_eq!(headers["acme-sig"], format!("t={NOW},v1={NEW_SIGNATURE}"));

    let verifier = build_verifier(scheme, "whsec_new");
    assert!(verifier.verify(&headers, BODY, NOW).is_ok());
    assert_eq!(verifier.id(&headers), Some("dlv_1"));
    for name in ["", "a b", "a:", "a\r\nb", "é"] {
        assert!(Scheme::native().signature_header(name).is_err(), "{name:?}");
    }
}

#[test]
fn a_header_name_is_a_token_of_up_to_256_bytes() {
    assert!(Scheme::native().id_header(&"a".repeat(256)).is_ok());
    for name in ["", "a b", "a:", "é", &"a".repeat(257)] {
        assert!(Scheme::native().id_header(name).is_err(), "{name}");
    }
}

#[test]
fn the_error_names_what_is_wrong() {
    let format_error = |header| verify_header(header).unwrap_err().to_string();
    assert_eq!(format_error(format!("v1={NEW_SIGNATURE}")), "the timestamp is missing");
    assert_eq!(
        format_error(format!("t={},v1={NEW_SIGNATURE}", NOW - 400)),
        "the timestamp is 400 s in the past"
    );
    assert_eq!(
        format_error(format!("t={},v1={NEW_SIGNATURE}", NOW + 400)),
        "the timestamp is 400 s in the future"
    );
    assert_eq!(format_error(format!("t={NOW},v1={OLD_SIGNATURE}")), "no signature matches");
}

#[test]
fn now_is_the_system_time_in_seconds() {
    let read_system_clock =
        || i64::try_from(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()).unwrap();
    let before = read_system_clock();
    let now = hooks_verify::now();
    assert!((before..=read_system_clock()).contains(&now), "{now}");
}

#[test]
fn one_header_cannot_have_two_uses() {
    assert!(Scheme::native().id_header("Webhook-Signature").is_err());
    assert!(Scheme::standard().signature_header("Webhook-Timestamp").is_err());
    assert!(Scheme::rfc9421().id_header("Content-Digest").is_err());
}

#[test]
fn headers_come_in_any_collection_and_any_case() {
    let pair = ("WEBHOOK-Signature", format!("t={NOW},v1={NEW_SIGNATURE}"));
    let verifier = build_verifier(Scheme::native(), "whsec_new");
    assert!(verifier.verify(&HashMap::from([pair.clone()]), BODY, NOW).is_ok());
    assert!(verifier.verify(&BTreeMap::from([pair.clone()]), BODY, NOW).is_ok());
    assert!(verifier.verify(&[(pair.0.as_bytes(), pair.1.as_bytes())][..], BODY, NOW).is_ok());
}

#[test]
fn an_invalid_id_or_timestamp_is_not_signed() {
    let signer = Signer::new(Scheme::native(), [SECRET]).unwrap();
    let sign = |id, time| signer.sign(&Message::new(id, time, BODY), &mut Vec::new());
    for id in ["", "a b", "a\r\nb: c"] {
        assert_eq!(sign(id, NOW), Err(SignError::Id));
    }
    for time in [-1, NOW * 1000, i64::MAX] {
        assert_eq!(sign("dlv_1", time), Err(SignError::Timestamp));
    }
}

#[test]
fn signing_a_header_map_allocates_three_times() {
    let signer = Signer::new(Scheme::native(), ["whsec_new", "whsec_old"]).unwrap();
    let mut headers = http::HeaderMap::with_capacity(8);
    let mut sign = || signer.sign(&Message::new("dlv_1", NOW, BODY), &mut headers).unwrap();
    // The first use of a name makes it shareable, which allocates once.
    sign();
    assert_eq!(allocation_counter::measure(sign).count_total, 3);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_body_passes_until_a_bit_changes(
        body in prop::collection::vec(any::<u8>(), 1..300),
        bit: prop::sample::Index,
    ) {
        let verifier = build_verifier(Scheme::native(), SECRET);
        let mut request = TestRequest::new(body).signed(Scheme::native(), &[SECRET]);
        prop_assert_eq!(request.verify(&verifier), Ok(()));
        let bit = bit.index(request.body.len() * 8);
        request.body[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(request.verify(&verifier), Err(Error::Mismatch));
    }
}
