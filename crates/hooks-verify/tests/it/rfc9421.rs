//! HTTP Message Signatures.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use hooks_verify::rfc9421::{Rfc9421, digest};
use hooks_verify::{Error, Field, Message, Scheme, SignError, Signer, Verifier};

use crate::support::{
    BODY, NOW, PRIVATE_KEY, PUBLIC_KEY, SECRET, TestRequest, URL, build_verifier,
};

const DIGEST: &str = "sha-256=:i8us5Khb/WVSZNUGY9EAAJKCTZQh1Ba2hUAqihjqMtM=:";
const SHA_512: &str = "sha-512=:O6pPImfceyMOZI65lUnvmSgGnHcl9CcZJhPD3fgQIy1iooqm46TlkcChrYtAz9b1IL1OqrmikZMSQk3UNuqS0w==:";
const CREATED: &str = ";created=1700000000";

fn build_json_request() -> TestRequest {
    TestRequest::new(BODY).with_header("content-type", "application/json")
}

fn build_scheme_with_ids(ids: &[&str]) -> Scheme {
    Rfc9421::default().key_ids(ids).unwrap().into()
}

fn verify_request(request: &TestRequest) -> Result<(), Error> {
    request.verify(&build_verifier(Scheme::rfc9421(), SECRET))
}

/// Signs a signature base that is built from `lines`, independently of the code under test.
fn sign_manually(request: TestRequest, lines: &[(&str, &str)], parameters: &str) -> TestRequest {
    let names: Vec<_> = lines.iter().map(|(name, _)| *name).collect();
    let input = format!("({}){parameters}", names.join(" "));
    let base: String = lines.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let key = Hmac::<sha2::Sha256>::new_from_slice(&Vec::from_iter(0..32)).unwrap();
    let mac = key.chain_update(format!("{base}\"@signature-params\": {input}")).finalize();
    request
        .with_header("signature-input", &format!("theirs={input}"))
        .with_header("signature", &format!("theirs=:{}:", BASE64_STANDARD.encode(mac.into_bytes())))
}

fn sign_with_parameters(parameters: &str) -> TestRequest {
    sign_manually(
        build_json_request().with_header("content-digest", DIGEST),
        &[("\"content-digest\"", DIGEST)],
        parameters,
    )
}

#[test]
fn the_default_covers_method_url_type_digest_and_id() {
    let ed25519 =
        "jrZGStowr9VESBYAeIi8/FH0LncDDd+gTGeofFq9ijkGC5qIcVSfR1pOImU1ivee9o8he2QgWHFCoRwPq/91BQ==";
    let hmac = "d6aFbhX5PhPphtXweZpq5TBM30lZ0+xwnaUu7WYJ7LI=";
    for (private, public, algorithm, signature) in
        [(SECRET, SECRET, "hmac-sha256", hmac), (PRIVATE_KEY, PUBLIC_KEY, "ed25519", ed25519)]
    {
        let request = build_json_request().signed(build_scheme_with_ids(&["k1"]), &[private]);
        let covered = r#"("@method" "@target-uri" "content-type" "content-digest" "webhook-id")"#;
        let input = format!(r#"sig={covered}{CREATED};keyid="k1";alg="{algorithm}";tag="webhook""#);
        assert_eq!(request.header("signature-input"), input);
        assert_eq!(request.header("signature"), format!("sig=:{signature}:"));
        assert_eq!(request.header("content-digest"), DIGEST);
        assert_eq!(request.verify(&build_verifier(Scheme::rfc9421(), public)), Ok(()));
    }
}

#[test]
fn any_change_to_what_is_covered_is_rejected() {
    let request = || {
        build_json_request()
            .with_url("https://example.com/a%2Fb?x=1")
            .signed(Scheme::rfc9421(), &[SECRET])
    };
    assert_eq!(verify_request(&request()), Ok(()));
    assert_eq!(verify_request(&request().with_body("{}")), Err(Error::DigestMismatch));
    for changed in [
        request().with_body("{}").replace_header("content-digest", &digest::header(b"{}")),
        request().with_url("https://example.com/a/b?x=1"),
        request().replace_header("webhook-id", "dlv_2"),
        request().with_header("content-type", "text/plain"),
    ] {
        assert_eq!(verify_request(&changed), Err(Error::Mismatch), "{changed:?}");
    }
    assert_eq!(
        verify_request(&request().without_header("content-type")),
        Err(Error::Missing(Field::Component))
    );
}

#[test]
fn the_digest_must_be_covered_unless_that_is_dangerously_waived() {
    let request =
        || build_json_request().with_header("content-digest", &format!("md5=:AAAA:, {DIGEST}"));
    let lenient = build_verifier(Scheme::rfc9421(), SECRET).dangerous_allow_unsigned_body();
    for line in [("\"@method\"", "POST"), ("\"content-digest\";key=\"md5\"", ":AAAA:")] {
        let request = sign_manually(request(), &[line], CREATED);
        assert_eq!(verify_request(&request), Err(Error::UnsignedBody));
        assert_eq!(verify_request(&request.clone().with_body("")), Err(Error::UnsignedBody));
        assert_eq!(request.verify(&lenient), Ok(()));
    }
    assert_eq!(
        sign_with_parameters(CREATED).with_body("{}").verify(&lenient),
        Err(Error::DigestMismatch)
    );
}

#[test]
fn only_a_signed_member_of_the_digest_counts() {
    let line = ("\"content-digest\";key=\"sha-512\"", &SHA_512["sha-512=".len()..]);
    let request = sign_manually(
        build_json_request().with_header("content-digest", SHA_512),
        &[line],
        CREATED,
    );
    assert_eq!(verify_request(&request), Ok(()));
    let forged = request.with_body("{}").with_header("content-digest", &digest::header(b"{}"));
    assert_eq!(verify_request(&forged), Err(Error::DigestMismatch));

    let weak = build_json_request().with_header("content-digest", "md5=:AAAA:");
    let weak = sign_manually(weak, &[("\"content-digest\"", "md5=:AAAA:")], CREATED);
    assert_eq!(verify_request(&weak), Err(Error::Malformed(Field::ContentDigest)));
}

#[test]
fn parameters_come_in_any_order_and_are_all_checked() {
    for (parameters, expected) in [
        (r#";tag="x";alg="hmac-sha256";nonce="n";created=1700000000;keyid="k";new"#, Ok(())),
        (";expires=1700000000;created=1699999700", Ok(())),
        (";created=1699999699", Err(Error::Stale { age_secs: 301 })),
        (";created=1700000301", Err(Error::Stale { age_secs: -301 })),
        (";created=1699999990;expires=1699999999", Err(Error::Expired)),
        (";expires=1700000009", Err(Error::Missing(Field::Timestamp))),
        (r#";created="1700000000""#, Err(Error::Malformed(Field::SignatureInput))),
        (r#";created=1700000000;alg="ed25519""#, Err(Error::Mismatch)),
    ] {
        assert_eq!(verify_request(&sign_with_parameters(parameters)), expected, "{parameters}");
    }
}

#[test]
fn every_kind_of_component_has_its_specified_value() {
    let request = build_json_request()
        .with_url("HTTPS://Example.com:443/a%2Fb?x=1&a+b=c%0Ad+%7E")
        .with_header("content-digest", DIGEST)
        .with_header("dict", " a=1,   b=(x   y);z ")
        .with_header("dict", "c")
        .with_header("empty", "");
    let lines = [
        ("\"@authority\"", "example.com"),
        ("\"@scheme\"", "https"),
        ("\"@path\"", "/a%2Fb"),
        ("\"@query\"", "?x=1&a+b=c%0Ad+%7E"),
        ("\"@request-target\"", "/a%2Fb?x=1&a+b=c%0Ad+%7E"),
        ("\"@query-param\";name=\"a%20b\"", "c%0Ad%20%7E"),
        ("\"dict\"", "a=1,   b=(x   y);z, c"),
        ("\"dict\";sf", "a=1, b=(x y);z, c"),
        ("\"dict\";key=\"b\"", "(x y);z"),
        ("\"dict\";key=\"c\"", "?1"),
        ("\"dict\";bs", ":YT0xLCAgIGI9KHggICB5KTt6:, :Yw==:"),
        ("\"empty\"", ""),
        ("\"content-digest\"", DIGEST),
    ];
    assert_eq!(verify_request(&sign_manually(request, &lines, CREATED)), Ok(()));

    let request = build_json_request()
        .with_url("http://example.com:443")
        .with_header("content-digest", DIGEST);
    let lines = [
        ("\"@authority\"", "example.com:443"),
        ("\"@path\"", "/"),
        ("\"@query\"", "?"),
        ("\"content-digest\"", DIGEST),
    ];
    assert_eq!(verify_request(&sign_manually(request, &lines, CREATED)), Ok(()));
}

#[test]
fn components_that_a_request_cannot_have_are_rejected() {
    let digest = "\"content-digest\"";
    for name in [digest, "\"@status\"", "\"@signature-params\"", "\"Host\"", "\"host\";tr", "host"]
    {
        let request =
            build_json_request().with_header("content-digest", DIGEST).with_header("host", "x");
        let request = sign_manually(request, &[(digest, DIGEST), (name, "x")], CREATED);
        assert_eq!(
            verify_request(&request),
            Err(Error::Malformed(Field::SignatureInput)),
            "{name}"
        );
    }
    for value in ["a\nb", &"a".repeat(17_000)] {
        let request =
            build_json_request().with_header("content-digest", DIGEST).with_header("x", value);
        let request = sign_manually(request, &[(digest, DIGEST), ("\"x\"", value)], CREATED);
        assert_eq!(verify_request(&request), Err(Error::Malformed(Field::Component)));
    }
}

#[test]
fn a_rotation_has_a_labelled_signature_for_each_key() {
    let scheme = Rfc9421::default().label("acme").unwrap().key_ids(["new", "old"]).unwrap();
    let request = build_json_request().signed(scheme.into(), &[PRIVATE_KEY, SECRET]);
    assert!(request.header("signature").starts_with("acme=:"));
    assert!(request.header("signature").contains(", acme-2=:"));
    assert_eq!(
        request.verify(&build_verifier(build_scheme_with_ids(&["new"]), PUBLIC_KEY)),
        Ok(())
    );
    assert_eq!(request.verify(&build_verifier(build_scheme_with_ids(&["old"]), SECRET)), Ok(()));
    assert_eq!(
        request.verify(&build_verifier(build_scheme_with_ids(&["new"]), SECRET)),
        Err(Error::Mismatch)
    );
}

#[test]
fn a_default_key_id_depends_only_on_its_key() {
    let both = Signer::new(Scheme::rfc9421(), [PRIVATE_KEY, SECRET]).unwrap();
    let alone = Signer::new(Scheme::rfc9421(), [SECRET]).unwrap();
    assert_eq!(both.key_ids()[1..], alone.key_ids());
    assert_ne!(both.key_ids()[0], both.key_ids()[1]);
}

#[test]
fn a_signature_by_another_party_is_ignored() {
    let proxied = build_json_request()
        .with_header("signature-input", "proxy=(\"@status\")")
        .with_header("signature", "proxy=::");
    let request = sign_manually(
        proxied.with_header("content-digest", DIGEST),
        &[("\"content-digest\"", DIGEST)],
        CREATED,
    );
    assert_eq!(verify_request(&request), Ok(()));
    assert_eq!(
        request.verify(&build_verifier(Scheme::rfc9421(), PUBLIC_KEY)),
        Err(Error::Mismatch)
    );
    let over_limit =
        request.with_header("signature-input", "a, b, c, d, e, f, g, h, i, j, k, l, m, n, o");
    assert_eq!(verify_request(&over_limit), Err(Error::TooManySignatures));
}

#[test]
fn chosen_components_are_covered_by_a_signer_and_required_by_a_verifier() {
    let settings = Rfc9421::default().components(["@path", "Content-Digest", "acme-id"]).unwrap();
    let scheme = Scheme::from(settings).id_header("Acme-Id").unwrap();
    let request = build_json_request().signed(scheme.clone(), &[SECRET]);
    assert!(
        request
            .header("signature-input")
            .starts_with(r#"sig=("@path" "content-digest" "acme-id")"#)
    );
    let strict = build_verifier(scheme, SECRET);
    assert!(strict.verify(request.as_request(), BODY, NOW).unwrap().covers_id());
    assert_eq!(sign_with_parameters(CREATED).verify(&strict), Err(Error::Uncovered));
}

#[test]
fn a_chosen_tag_is_written_and_required() {
    let tagged = || Scheme::from(Rfc9421::default().tag("acme").unwrap());
    let strict = build_verifier(tagged(), SECRET);
    assert_eq!(build_json_request().signed(tagged(), &[SECRET]).verify(&strict), Ok(()));
    assert_eq!(
        build_json_request().signed(Scheme::rfc9421(), &[SECRET]).verify(&strict),
        Err(Error::Uncovered)
    );

    let untagged = build_json_request().signed(Rfc9421::default().untagged().into(), &[SECRET]);
    assert!(!untagged.header("signature-input").contains("tag="));
}

#[test]
fn invalid_settings_are_rejected() {
    let settings = Rfc9421::default;
    assert!(settings().label("Upper").is_err());
    assert!(settings().key_ids(["a\nb"]).is_err());
    assert!(Verifier::new(build_scheme_with_ids(&["one", "two"]), [SECRET]).is_err());
    for components in [&["@method"][..], &["content-digest"; 2], &["content-digest", "@nope"], &[]]
    {
        assert!(settings().components(components).is_err(), "{components:?}");
    }
    let headers = |count| (1..count).map(|n| format!("x-{n}")).chain(["content-digest".into()]);
    assert!(settings().components(headers(32)).is_ok());
    assert!(settings().components(headers(33)).is_err());

    let scheme = settings().components(["content-digest", "@path", "date"]).unwrap();
    let signer = Signer::new(scheme.into(), [SECRET]).unwrap();
    let sign = |url| signer.sign(&Message::new("dlv_1", NOW, BODY).url(url), &mut Vec::new());
    assert_eq!(sign(""), Err(SignError::Url));
    assert_eq!(sign(URL), Err(SignError::Component("date".into())));
}
