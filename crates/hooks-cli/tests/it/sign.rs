//! `hooks keygen` and `hooks sign`.

use hooks_verify::Scheme;

use crate::support::{build_hooks_command, create_temp_file, run_command};

const BODY: &str = r#"{"webhookTimestamp":1700000000000}"#;

/// Generates keys, signs with the first, verifies with the last, and returns the headers.
fn assert_round_trip(scheme: &str, keygen: &str, options: &str) -> String {
    let (_, keys) =
        run_command(&mut build_hooks_command(&format!("keygen --scheme {scheme} {keygen}")), "");
    let private = keys.lines().next().unwrap();
    let public = keys.lines().last().unwrap();
    let options =
        format!("--scheme {scheme} --url https://example.com/ --now 1700000000 {options}");
    let (status, headers) =
        run_command(&mut build_hooks_command(&format!("sign {options} --secret {private}")), BODY);
    assert_eq!(status, 0, "{headers}");

    let saved = create_temp_file(&headers);
    let mut verify = build_hooks_command(&format!("verify {options} --secret {public} --header"));
    verify.arg(format!("@{}", saved.path().display()));
    assert_eq!(run_command(&mut verify, BODY), (0, "valid\n".into()), "{scheme}");
    assert_eq!(run_command(&mut verify, "{}").0, 1, "{scheme}");
    headers
}

#[test]
fn every_scheme_goes_from_keygen_through_sign_to_verify() {
    for scheme in Scheme::all() {
        assert_round_trip(scheme.name(), "", "");
    }
}

#[test]
fn options_reach_the_signature() {
    let signed = assert_round_trip;
    assert!(signed("standard", "--asymmetric", "").contains("webhook-signature: v1a,"));
    assert!(signed("svix", "--asymmetric", "--endpoint-id ep").contains("svix-signature: v2a,"));
    assert!(signed("native", "", "--signature-header Acme-Sig").contains("acme-sig: t="));
    let headers = signed("rfc9421", "--asymmetric", "--key-id k --component content-digest");
    assert!(headers.contains(r#"("content-digest");created=1700000000;keyid="k";alg="ed25519""#));
}

#[test]
fn keygen_is_random_and_rejects_unsupported_key_types() {
    assert_ne!(
        run_command(&mut build_hooks_command("keygen"), ""),
        run_command(&mut build_hooks_command("keygen"), "")
    );
    assert_eq!(
        run_command(&mut build_hooks_command("keygen --scheme github --asymmetric"), "").0,
        2
    );
}

#[test]
fn keygen_master_prints_a_new_key_and_nothing_else() {
    let (status, output) = run_command(&mut build_hooks_command("keygen master"), "");
    let key: hooks_dispatch::MasterKey = output.parse().unwrap();
    assert_eq!((status, &output), (0, &format!("{}\n", key.expose())));
    assert_ne!(run_command(&mut build_hooks_command("keygen master"), "").1, output);
    assert_eq!(run_command(&mut build_hooks_command("keygen master --asymmetric"), "").0, 2);
}
