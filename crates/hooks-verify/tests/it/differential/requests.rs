//! Variants of the secret, the body, the timestamp and the headers, for every provider.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hooks_verify::recipe::{KeyFormat, Timestamp};
use hooks_verify::{Scheme, Signer, Verifier};
use proptest::collection::vec;
use proptest::prelude::any;
use serde_json::{Value, json};

use super::generator::Generator;
use super::library::Library;
use crate::support::{NOW, SECRET, TestRequest, build_verifier};

const ROUND_COUNT: usize = 8;
const HOUR_SECS: i64 = 3600;
const MAX_FUTURE_SECS: i64 = 300;

/// One generated event, and the keys to sign and verify it with.
struct Round {
    signing_key: String,
    verifying_key: String,
    text: String,
}

impl Round {
    fn generate(scheme: &Scheme, generator: &mut Generator) -> Self {
        let signing_key = match scheme.recipe().unwrap().key_format {
            KeyFormat::Text => generator.generate("(whsec_|pdl_ntfset_)?[a-zA-Z0-9+/_é!$%-]{8,90}"),
            KeyFormat::Standard => {
                let bytes = generator.generate(vec(any::<u8>(), 24..=64));
                format!("{}{}", generator.choose(&["whsec_", ""]), STANDARD.encode(bytes))
            }
            _ => scheme.new_secret(&generator.generate(any::<[u8; 32]>())),
        };
        let signer = Signer::new(scheme.clone(), [&signing_key]).unwrap();
        let verifying_key = signer.public_keys().next().unwrap_or_else(|| signing_key.clone());
        let text = generator.generate("[ -~\t\r\n\u{1}é\u{2028}\u{feff}🪝]{0,200}");
        Self { signing_key, verifying_key, text }
    }

    /// Builds a body that every library can parse. Twilio's reads it as a form of one field.
    fn build_request(&self, time: i64) -> TestRequest {
        let body = json!({"event": self.text, "events": [], "webhookTimestamp": time * 1000});
        TestRequest::new(body.to_string().replace('%', "%25").replace('&', "%26"))
    }

    fn sign(&self, library: &mut Library, time: i64) -> TestRequest {
        let request = library.sign_locally(self.build_request(time), &self.signing_key, time);
        library.sign(request, &self.signing_key, time)
    }
}

/// A genuine request in another spelling.
struct Variant {
    request: TestRequest,
    /// Text in the explanation, if the variant is beyond a documented limit.
    limit: Option<&'static str>,
}

fn list_variants(library: &Library, signed: &TestRequest) -> Vec<Variant> {
    let recipe = library.scheme.recipe().unwrap();
    let header = library.get_signature_header();
    let signature = signed.header(header);
    let mut variants = Vec::new();
    let mut add = |request, limit| variants.push(Variant { request, limit });

    add(rename_headers(signed, str::to_uppercase), None);
    let with_signature = |value: &str| signed.clone().replace_header(header, value);
    for value in [
        signature.to_uppercase(),
        signature.trim_end_matches('=').to_owned(),
        format!(" {signature}\t"),
    ] {
        add(with_signature(&value), None);
    }

    if let Some(separator) = recipe.separator.map(char::from) {
        let valid = signature.rsplit(separator).next().unwrap();
        let (prefix, encoded) = valid.split_at(recipe.versions[0].prefix.len());
        let decoy = format!("{prefix}{}", encoded.replace(char::is_alphabetic, "0"));
        let unknown = valid.replacen('1', "0", 1);
        let join = |items: &[&str]| items.join(&separator.to_string());
        for items in [
            join(&[&decoy, signature]),
            join(&[signature, &decoy]),
            join(&[&unknown, signature, "secret=whsec_****abcd", "destination=we_1"]),
            join(&[signature, ""]),
            join(&[prefix, signature]),
            join(&signature.rsplit(separator).collect::<Vec<_>>()),
            join(&[&join(&[decoy.as_str(); 15]), signature]),
        ] {
            add(with_signature(&items), None);
        }
        let too_many = join(&[&join(&[decoy.as_str(); 16]), signature]);
        add(with_signature(&too_many), Some("more than 16 signatures"));
        if let Some((Timestamp::Item(prefix), _)) = recipe.timestamp {
            let other = format!("{prefix}1");
            add(with_signature(&join(&[signature, &other])), Some("one timestamp"));
            add(with_signature(&join(&[&other, signature])), Some("one timestamp"));
        }
    }

    for spelling in [format!("0{NOW}"), format!("+{NOW}"), format!("{NOW}.0")] {
        let mut request = signed.clone();
        for (_, value) in &mut request.headers {
            *value = value.replace(&NOW.to_string(), &spelling);
        }
        if request.headers != signed.headers {
            add(request, Some("no sign, fraction or leading zero"));
        }
    }

    let indented = format!("{:#}", serde_json::from_slice::<Value>(&signed.body).unwrap());
    add(signed.clone().with_body(indented), Some("indented"));

    match recipe.name {
        "shopify" => {
            let renamed = rename_headers(signed, |name| name.replace("x-shopify", "Shopify"));
            add(renamed.clone().with_header(header, signature), None);
            add(renamed.clone().with_header(header, "AAAA"), None);
            add(renamed, None);
        }
        "svix" => {
            // Every combination of the two names of the three headers.
            for mask in 1..8 {
                let mut request = signed.clone();
                for (index, (name, _)) in request.headers.iter_mut().enumerate() {
                    if mask & (1 << index) != 0 {
                        *name = name.replace("svix", "webhook");
                    }
                }
                add(request, None);
            }
        }
        _ => {}
    }
    variants
}

fn rename_headers(request: &TestRequest, rename: impl Fn(&str) -> String) -> TestRequest {
    let headers = request.headers.iter().map(|(name, value)| (rename(name), value.clone()));
    TestRequest { headers: headers.collect(), ..request.clone() }
}

#[track_caller]
fn assert_limit(request: &TestRequest, verifier: &Verifier, expected: &str) {
    let explanation = request.explain(verifier).to_string();
    assert!(explanation.contains(expected), "{explanation}: {request:?}");
}

/// `max_age_secs` is the documented tolerance, or `None` if the scheme signs no time.
fn compare_with_library(name: &str, max_age_secs: Option<i64>) {
    let mut library = Library::start(name);
    let mut generator = Generator::new();
    let mut accepted_variant_count = 0;
    for round_index in 0..ROUND_COUNT {
        let round = Round::generate(&library.scheme, &mut generator);
        let key = &round.verifying_key;
        let verifier = build_verifier(library.scheme.clone(), key);

        let ours = library.sign_locally(round.build_request(NOW), &round.signing_key, NOW);
        assert!(library.accepts(&ours, key), "{ours:?}");
        let signed = round.sign(&mut library, NOW);
        assert_eq!(signed.verify(&verifier), Ok(()), "{signed:?}");

        let other = Round::generate(&library.scheme, &mut generator);
        let with_other_key = Round { text: round.text.clone(), ..other }.sign(&mut library, NOW);
        let with_other_body = signed.clone().with_body(round.build_request(NOW + 1).body);
        for forged in [with_other_key, with_other_body] {
            assert!(!library.accepts(&forged, key), "{forged:?}");
            assert!(forged.verify(&verifier).is_err(), "{forged:?}");
        }

        for Variant { request, limit } in list_variants(&library, &signed) {
            if !library.accepts(&request, key) {
                continue;
            }
            accepted_variant_count += 1;
            match limit {
                None => assert_eq!(request.verify(&verifier), Ok(()), "{request:?}"),
                Some(expected) => assert_limit(&request, &verifier, expected),
            }
        }

        let limit_secs = max_age_secs.unwrap_or(1000 * HOUR_SECS);
        let mut ages = vec![generator.generate(0..limit_secs), generator.generate(-600..1200_i64)];
        if round_index == 0 {
            ages.extend([limit_secs, limit_secs + 1, -MAX_FUTURE_SECS, -MAX_FUTURE_SECS - 1]);
        }
        for age_secs in ages {
            let request = round.sign(&mut library, NOW - age_secs);
            if max_age_secs.is_none() || (-MAX_FUTURE_SECS..=limit_secs).contains(&age_secs) {
                assert_eq!(request.verify(&verifier), Ok(()), "age {age_secs} s");
                continue;
            }
            assert_limit(&request, &verifier, "raise the tolerance");
            // A library that accepts an older request must be one that checks no time at all.
            if age_secs > 0 && library.accepts(&request, key) {
                let ancient = round.sign(&mut library, 1_000_000_000);
                assert!(library.accepts(&ancient, key), "the library allows {age_secs} s");
            }
        }
    }
    assert!(accepted_variant_count >= ROUND_COUNT);
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn a_secret_that_is_not_canonical_base64_verifies_and_does_not_sign() {
    let mut library = Library::start("standard");
    for secret in ["whsec_testsecret", "whsec_example", "whsec_testsecret=="] {
        let request = library.sign_locally(TestRequest::new("{}"), SECRET, NOW);
        let request = library.sign(request, secret, NOW);
        assert_eq!(request.verify(&build_verifier(Scheme::standard(), secret)), Ok(()));
        assert!(Signer::new(Scheme::standard(), [secret]).is_err());
    }
}

macro_rules! compare_providers {
    ($($name:ident: $max_age_secs:expr,)*) => {
        $(
            #[test]
            #[ignore = "needs Python and Node.js: run cargo xtask test"]
            fn $name() {
                compare_with_library(stringify!($name), $max_age_secs);
            }
        )*

        #[test]
        fn every_provider_is_compared() {
            // The other two have tests of their own, and no provider.
            let compared = [$(stringify!($name),)* "native", "rfc9421"];
            assert!(Scheme::all().all(|scheme| compared.contains(&scheme.name())));
        }
    };
}

compare_providers! {
    discord: Some(900),
    github: None,
    gocardless: None,
    hubspot: Some(300),
    linear: Some(8 * HOUR_SECS),
    paddle: Some(300),
    sendgrid: Some(25 * HOUR_SECS),
    shopify: None,
    slack: Some(300),
    square: None,
    standard: Some(300),
    stripe: Some(300),
    svix: Some(300),
    twilio: None,
    twitch: Some(600),
    zoom: Some(2 * HOUR_SECS),
}
