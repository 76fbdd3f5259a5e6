//! Key files, as `hooks keygen` and OpenSSL write them.

use std::path::Path;
use std::process::Command;

use hooks_test_support::receiver::Receiver;
use hooks_verify::Scheme;

use crate::support::{assert_output, build_hooks_command, create_temp_file, run_command};

fn run_with_key_file(arguments: &str, key_path: &Path) -> (i32, String) {
    run_command(build_hooks_command(arguments).arg("--secret-file").arg(key_path), "{}")
}

/// Signs with the file `private_key`, and verifies with the file `public_key`.
#[track_caller]
fn assert_keys_match(scheme: &str, private_key: &str, public_key: &str) {
    let options = format!("--scheme {scheme} --url https://example.com/");
    let (status, headers) =
        run_with_key_file(&format!("sign {options}"), create_temp_file(private_key).path());
    assert_eq!(status, 0, "{scheme}: {headers}");
    let headers = create_temp_file(headers);
    let verify = format!("verify {options} -H @{}", headers.path().display());
    assert_output(run_with_key_file(&verify, create_temp_file(public_key).path()), 0, "valid");
}

fn generate_key_pair(scheme: &str) -> String {
    run_command(&mut build_hooks_command(&format!("keygen --scheme {scheme} --asymmetric")), "").1
}

fn run_openssl(arguments: &str, input: &str) -> String {
    let (status, output) = run_command(Command::new("openssl").args(arguments.split(' ')), input);
    assert_eq!(status, 0, "{output}");
    output
}

#[test]
fn the_saved_output_of_keygen_signs_and_verifies() {
    for scheme in Scheme::all().filter(|scheme| scheme.new_private_key(&[1; 32]).is_some()) {
        let pair = generate_key_pair(scheme.name());
        let saved_on_windows = format!("\u{feff}{}", pair.replace('\n', "\r\n\r\n"));
        assert_keys_match(scheme.name(), &pair, &saved_on_windows);
        assert_keys_match(scheme.name(), &saved_on_windows, pair.lines().last().unwrap());
    }
    let pair = generate_key_pair("standard");
    let mut sign = build_hooks_command("sign --scheme standard");
    assert_output(run_command(sign.env("HOOKS_SECRET", &pair), "{}"), 0, "v1a,");

    let receiver = Receiver::start();
    let send = format!("send {} --scheme standard --asymmetric", receiver.url("/in"));
    assert_output(run_with_key_file(&send, create_temp_file(&pair).path()), 0, "delivered 1");
}

#[test]
fn keys_of_two_pairs_or_of_another_scheme_are_an_error() {
    let [first, second] = ["standard"; 2].map(generate_key_pair);
    let mixed = [first.lines().next().unwrap(), second.lines().last().unwrap()].join("\n");
    let result = run_with_key_file("sign --scheme standard", create_temp_file(mixed).path());
    assert_output(result, 2, "2 lines");
    assert_output(
        run_with_key_file("verify", create_temp_file(first).path()),
        2,
        "select the scheme",
    );
}

#[test]
#[ignore = "needs OpenSSL: run cargo xtask test"]
fn keys_from_openssl_sign_and_verify() {
    for (scheme, arguments) in [
        ("standard", "genpkey -algorithm ed25519"),
        ("rfc9421", "genpkey -algorithm ed25519 -text"),
        ("discord", "genpkey -algorithm ed25519"),
        ("sendgrid", "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256"),
        ("sendgrid", "ecparam -name prime256v1 -genkey"),
    ] {
        let private_key = run_openssl(arguments, "");
        assert_keys_match(scheme, &private_key, &run_openssl("pkey -pubout", &private_key));
    }
    for (arguments, advice) in [
        ("genpkey -algorithm ed25519 -aes256 -pass pass:example", "decrypt it"),
        ("genpkey -algorithm ed448", "check its type"),
    ] {
        let key_file = create_temp_file(run_openssl(arguments, ""));
        assert_output(run_with_key_file("sign --scheme standard", key_file.path()), 2, advice);
    }
}
