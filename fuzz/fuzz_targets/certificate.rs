//! The fields of a server's certificate, and their conversion to version 3.
//!
//! The reader's file is included, because all of `hooks-tls` would need a build of aws-lc.

#![no_main]
#![expect(dead_code, reason = "the verifier uses more items than this target")]

#[path = "../../crates/hooks-tls/src/certificate.rs"]
mod certificate;

use self::certificate::{AltName, Certificate, KEY_USAGE};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(original) = Certificate::parse(data) else { return };
    original.read_basic_constraints().ok();
    original.read_alt_names().ok();
    original.read_signature_hash_id().ok();
    original.permits_any(KEY_USAGE, &[0, 5]).ok();
    original.permits_server_auth().ok();
    original.encode_alt_names_with(AltName::Dns(b"a.test")).ok();

    let signed_part = original.encode_signed_part().expect("the fields were decoded");
    let encoded = original.encode_with(&signed_part).expect("the fields were decoded");
    let converted = Certificate::parse(&encoded).expect("the encoding is a certificate");
    assert_eq!(converted.public_key_info, original.public_key_info);
    assert_eq!(converted.read_validity().ok(), original.read_validity().ok());
    assert_eq!(converted.read_common_names().ok(), original.read_common_names().ok());
    assert_eq!(converted.encode_signed_part().ok(), Some(signed_part));
});
