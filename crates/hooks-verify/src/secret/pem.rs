//! Reads the key in a PEM document (RFC 7468).

use super::{KeyMaterial, KeyRole, decode_base64, join_lines};
use crate::SecretProblem;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";

pub(super) fn is_pem(text: &str) -> bool {
    text.contains(BEGIN)
}

/// Returns the DER of the only key in `text`. Ignores the text around it, which `openssl -text`
/// adds, and the parameters that `openssl ecparam` writes before a key.
pub(super) fn decode_key(text: &str) -> Result<KeyMaterial, SecretProblem> {
    let mut key = None;
    for block in text.split(BEGIN).skip(1) {
        let (label, rest) = block.split_once("-----").ok_or(SecretProblem::InvalidKey)?;
        let (content, _) = rest.split_once(END).ok_or(SecretProblem::InvalidKey)?;
        let role = match label {
            "EC PARAMETERS" => continue,
            _ if label.starts_with("ENCRYPTED") || content.contains("Proc-Type:") => {
                return Err(SecretProblem::Encrypted);
            }
            "PRIVATE KEY" | "EC PRIVATE KEY" => KeyRole::Private,
            "PUBLIC KEY" => KeyRole::Public,
            _ => return Err(SecretProblem::PemLabel),
        };
        let material = KeyMaterial::new(decode_base64(&join_lines(content))?, Some(role))?;
        if key.replace(material).is_some() {
            return Err(SecretProblem::SeveralKeys);
        }
    }
    key.ok_or(SecretProblem::PemLabel)
}
