//! Custom recipes.

use hooks_verify::Scheme;
use hooks_verify::recipe::Part::{self, Body, Id, Text};
use hooks_verify::recipe::{
    Algorithm, Encoding, KeyFormat, Recipe, TimeFormat, Timestamp, Version,
};

use crate::support::{BODY, TestRequest, build_verifier};

const ACME: Recipe = Recipe {
    separator: Some(b'&'),
    versions: &[Version {
        prefix: "mac:",
        algorithm: Algorithm::HmacSha512,
        signed: &[Part::Timestamp, Text("|"), Id, Text("|"), Body],
    }],
    encoding: Encoding::Base64,
    key_format: KeyFormat::Hex,
    timestamp: Some((Timestamp::Item("at:"), TimeFormat::Seconds)),
    id_header: Some("Acme-Id"),
    ..Recipe::new("acme", "Acme-Signature")
};

#[test]
fn a_custom_recipe_signs_and_verifies() {
    let scheme = Scheme::custom(ACME).unwrap();
    let request = TestRequest::new(BODY).signed(scheme.clone(), &["00ff"]);
    let mac =
        "r43cjkrKkUdjPwTXEwE/7CzglFQoVftxqPoDDHQwDDyRBWqoyDThZxPgXcRhfBTZ+s63HwmNxvL165K1wd1tOg==";
    assert_eq!(request.header("acme-signature"), format!("at:1700000000&mac:{mac}"));
    assert_eq!(request.verify(&build_verifier(scheme, "00FF")), Ok(()));
}

#[test]
fn a_recipe_with_an_unsigned_or_invalid_field_is_rejected() {
    for recipe in [
        Recipe { versions: &[], ..ACME },
        Recipe { versions: const { &[Version::hmac("", &[Part::Timestamp, Id])] }, ..ACME },
        Recipe { versions: const { &[Version::hmac("", &[Id, Body])] }, ..ACME },
        Recipe { timestamp: None, ..ACME },
        Recipe { id_header: None, ..ACME },
        Recipe { id_header: Some("acme-signature"), ..ACME },
        Recipe { separator: None, ..ACME },
        Recipe { separator: Some(b'\n'), ..ACME },
        Recipe { signature_header: "no good", ..ACME },
    ] {
        assert!(Scheme::custom(recipe).is_err(), "{recipe:?}");
    }
}
