//! The parsing and validation of secrets.

use hooks_verify::{Error, Scheme, SecretProblem, SetupError, Signer, Verifier};

use crate::support::{BODY, NOW, PRIVATE_KEY, PUBLIC_KEY, SECRET, TestRequest, build_verifier};

fn get_secret_problem(scheme: Scheme, secret: &str) -> SecretProblem {
    match Verifier::new(scheme, [secret]).unwrap_err() {
        SetupError::Secret { index: 0, problem } => problem,
        other => panic!("{other}"),
    }
}

#[test]
fn no_scheme_accepts_an_empty_secret() {
    for scheme in Scheme::all() {
        for secret in ["", "\n", " \r\n", "\u{feff}", "whsec_", "whsec_\n"] {
            assert_eq!(get_secret_problem(scheme.clone(), secret), SecretProblem::Empty);
            assert!(Signer::new(scheme.clone(), [secret]).is_err());
        }
        assert!(Verifier::from_raw_keys(scheme.clone(), [b""]).is_err());
        assert_eq!(Verifier::new(scheme, [""; 0]).unwrap_err(), SetupError::NoSecrets);
    }
}

#[test]
fn the_error_says_which_secret_is_wrong_and_how() {
    let error = Verifier::new(Scheme::standard(), [SECRET, "whsec_not base64"]).unwrap_err();
    assert_eq!(error.to_string(), "secret 2 is not base64, as this scheme's secrets are");
    assert_eq!(get_secret_problem(Scheme::discord(), "xyz"), SecretProblem::NotHex);
    assert_eq!(get_secret_problem(Scheme::sendgrid(), "AAAA"), SecretProblem::InvalidKey);
    // Too short; a pair whose halves disagree; a point of small order, which anyone can sign for.
    let weak = format!("whpk_AQ{}", "A".repeat(41));
    for key in [
        "whpk_AAAA",
        "whsk_AAAA",
        "whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8AAQIDBAUGBwgJCgsMDQ4PEBESExQVFhcYGRobHB0eHw==",
        &weak,
    ] {
        assert_eq!(get_secret_problem(Scheme::standard(), key), SecretProblem::InvalidKey, "{key}");
    }
    let public = SetupError::Secret { index: 0, problem: SecretProblem::PublicKey };
    assert_eq!(Signer::new(Scheme::standard(), [PUBLIC_KEY]).unwrap_err(), public);
    assert_eq!(
        Signer::new(Scheme::native(), [SECRET; 17]).unwrap_err(),
        SetupError::TooManySecrets
    );
}

#[test]
fn the_scheme_decides_the_key_and_the_prefix_does_not() {
    let as_text =
        format!("t={NOW},v1=ea64aa75112b5692641b8368bab3ddb9e1aed3bd45f5651d18d8a0ee9e83855a");
    let sign = |scheme| TestRequest::new(BODY).signed(scheme, &[SECRET]);
    assert_eq!(sign(Scheme::native()).header("webhook-signature"), as_text);
    assert_eq!(sign(Scheme::stripe()).header("stripe-signature"), as_text);
    assert_eq!(
        sign(Scheme::standard()).header("webhook-signature"),
        "v1,id1xhKHqLfIH6DwOZ4iTQu8jg9CA86bO2yzsA3+MOts="
    );
}

#[test]
fn white_space_and_a_byte_order_mark_around_a_secret_are_ignored() {
    for scheme in [Scheme::native(), Scheme::standard()] {
        let request = TestRequest::new(BODY).signed(scheme.clone(), &[SECRET]);
        for secret in [format!("{SECRET}\n"), format!("\u{feff}{SECRET}\r\n"), format!(" {SECRET}")]
        {
            assert_eq!(
                request.verify(&build_verifier(scheme.clone(), &secret)),
                Ok(()),
                "{secret:?}"
            );
        }
    }
}

#[test]
fn base64_needs_neither_padding_nor_prefix() {
    let request = TestRequest::new(BODY).signed(Scheme::standard(), &[SECRET]);
    for secret in [SECRET.trim_end_matches('='), SECRET.trim_start_matches("whsec_")] {
        assert_eq!(request.verify(&build_verifier(Scheme::standard(), secret)), Ok(()));
    }
}

#[test]
fn raw_keys_are_never_trimmed() {
    let signer = Signer::from_raw_keys(Scheme::native(), [b" \xffkey\n"]).unwrap();
    let request = TestRequest::new(BODY).signed_with("dlv_1", NOW, &signer);
    assert_eq!(
        request.header("webhook-signature"),
        format!("t={NOW},v1=732efe551a96dbd489a06ea922c888674756251ce74cf31cd64c2950ac934e32")
    );
    let check =
        |key: &[u8]| request.verify(&Verifier::from_raw_keys(Scheme::native(), [key]).unwrap());
    assert_eq!(check(b" \xffkey\n"), Ok(()));
    assert_eq!(check(b"\xffkey"), Err(Error::Mismatch));
}

#[test]
fn new_keys_hold_the_random_bytes() {
    let random = std::array::from_fn(|index| index as u8);
    assert_eq!(Scheme::standard().new_secret(&random), SECRET);
    assert_eq!(Scheme::standard().new_private_key(&random).unwrap(), PRIVATE_KEY);
    assert_eq!(Scheme::native().new_private_key(&random), None);
    for extreme in [[0; 32], [0xff; 32]] {
        assert!(Signer::new(Scheme::sendgrid(), [Scheme::sendgrid().new_secret(&extreme)]).is_ok());
    }
}

#[test]
fn debug_output_is_the_same_whatever_the_secret() {
    let debug = |secret: &str| {
        let signer = Signer::new(Scheme::standard(), [secret]).unwrap();
        format!("{signer:?} {:?}", build_verifier(Scheme::standard(), secret))
    };
    assert_eq!(debug(SECRET), debug(&Scheme::standard().new_secret(&[9; 32])));
    assert_eq!(debug(PRIVATE_KEY), debug(&Scheme::standard().new_private_key(&[9; 32]).unwrap()));
}

#[test]
fn each_of_sixteen_secrets_signs_and_verifies() {
    for scheme in [Scheme::native(), Scheme::standard(), Scheme::paddle(), Scheme::rfc9421()] {
        let secrets = Vec::from_iter((0..16).map(|byte| scheme.new_secret(&[byte; 32])));
        let signer = Signer::new(scheme.clone(), &secrets).unwrap();
        let request = TestRequest::new(BODY).signed_with("dlv_1", NOW, &signer);
        for secret in &secrets {
            assert_eq!(
                request.verify(&build_verifier(scheme.clone(), secret)),
                Ok(()),
                "{}",
                scheme.name()
            );
        }
    }
}

#[test]
fn configuration_syntax_around_a_secret_is_an_error() {
    use SecretProblem::{Assignment, Json, Quoted, SurroundingText};
    for (template, expected) in [
        ("\"@\"", Quoted),
        ("'@'\n", Quoted),
        ("“@”", Quoted),
        ("\"@\",", Quoted),
        ("NAME=@", Assignment),
        ("name = @", Assignment),
        ("export name='@'", Assignment),
        ("$env:NAME = \"@\"", Assignment),
        ("secret: @", Assignment),
        ("GITHUB_WEBHOOK=0123abcd", Assignment),
        ("webhookSecret=0123abcd", Assignment),
        ("HOOKS_SECRET=", Assignment),
        ("{\"key\": \"@\"}", Json),
        ("[\"@\"]", Json),
        ("@ # production", SurroundingText),
        ("@;", SurroundingText),
        ("Signing secret @", SurroundingText),
    ] {
        let text = template.replace('@', SECRET);
        for scheme in Scheme::all() {
            assert_eq!(get_secret_problem(scheme.clone(), &text), expected, "{template}");
            let error = Signer::new(scheme, [&text]).unwrap_err();
            assert_eq!(error, SetupError::Secret { index: 0, problem: expected }, "{template}");
        }
    }
}

#[test]
fn padding_and_punctuation_are_part_of_a_secret() {
    for secret in [
        SECRET,
        "c2VjcmV0IQ==",
        "JBSWY3DPEE======",
        "QUJDREVGR0g=",
        "whsec_ABC_KEY=",
        "x7Kq=p!{9\"a",
        "It's a Secret to Everybody",
    ] {
        let signer = Signer::from_raw_keys(Scheme::github(), [secret]).unwrap();
        let request = TestRequest::new(BODY).signed_with("dlv_1", NOW, &signer);
        assert_eq!(request.verify(&build_verifier(Scheme::github(), secret)), Ok(()), "{secret}");
    }
}

#[test]
fn a_stored_secret_signs_with_its_whole_text() {
    for secret in [format!("\"{SECRET}\""), format!("NAME={SECRET}")] {
        let signer = Signer::from_stored_secrets(Scheme::native(), [&secret]).unwrap();
        let request = TestRequest::new(BODY).signed_with("dlv_1", NOW, &signer);
        let verifier = Verifier::from_raw_keys(Scheme::native(), [&secret]).unwrap();
        assert_eq!(request.verify(&verifier), Ok(()));
    }
}

proptest::proptest! {
    #[test]
    fn generated_secrets_pass_the_syntax_check(random: [u8; 32]) {
        for scheme in [Scheme::standard(), Scheme::discord(), Scheme::sendgrid()] {
            let secret = scheme.new_secret(&random);
            assert_eq!(hooks_verify::check_secret_syntax(&secret), Ok(()));
            assert_eq!(hooks_verify::check_secret_syntax(secret.trim_start_matches("whsec_")), Ok(()));
        }
    }
}
