//! The minimum length of a signing secret that a caller supplies.

use data_encoding::BASE64_NOPAD;
use hooks_dispatch::{InvalidInput, Secret, Signing};

/// The minimum in the Standard Webhooks specification.
const MIN_SECRET_BYTES: usize = 24;

pub(super) fn check_secret_length(secret: &Secret, signing: &Signing) -> Result<(), InvalidInput> {
    let byte_count = count_key_bytes(secret, signing);
    if byte_count < MIN_SECRET_BYTES {
        return Err(InvalidInput::Secret(format!(
            "its decoded length is {byte_count} and the minimum is {MIN_SECRET_BYTES} bytes: \
             supply a longer one, or omit it to have one generated"
        )));
    }
    Ok(())
}

/// Counts the bytes of key material, without surrounding whitespace, a prefix or base64 overhead.
///
/// The native scheme signs with the text itself, but a `whsec_` secret is no harder to guess for
/// that, so it is measured decoded under every scheme.
fn count_key_bytes(secret: &Secret, signing: &Signing) -> usize {
    let text = secret.expose().trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let encoded = match text.strip_prefix("whsec_").or_else(|| text.strip_prefix("whsk_")) {
        Some(encoded) => encoded,
        None if *signing == Signing::Native => return text.len(),
        None => text,
    };
    match BASE64_NOPAD.decode(encoded.trim_end_matches('=').as_bytes()) {
        Ok(key) => key.len(),
        // The dispatcher rejects this if the scheme requires base64.
        Err(_) => encoded.len(),
    }
}
