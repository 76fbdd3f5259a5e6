//! Standard Webhooks' endpoint challenge, by which a sender checks that an endpoint has its key.
//!
//! The sender puts 32 random bytes, in base64, in [`REQUEST_HEADER`]. The receiver ignores the body
//! and responds 2xx with [`RESPONSE_HEADER`]. The tower layer does this automatically.
//!
//! ```
//! use hooks_verify::{Scheme, Signer, Verifier, challenge};
//!
//! let secret = Scheme::standard().new_secret(&[1; 32]);
//! let challenge = challenge::new(&[2; 32]);
//! let verifier = Verifier::new(Scheme::standard(), [&secret])?;
//! let response = verifier.answer_challenge(challenge.as_bytes()).unwrap();
//!
//! let signer = Signer::new(Scheme::standard(), [&secret])?;
//! assert!(signer.accepts_challenge_answer(challenge.as_bytes(), response.as_bytes()));
//! # Ok::<(), hooks_verify::SetupError>(())
//! ```

use alloc::format;
use alloc::string::String;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ctutils::CtEq;

use crate::key::{Algorithm, KeyPurpose, PreparedKey, Signature};
use crate::recipe::{Part, open};
use crate::secret::KeyMaterial;
use crate::{Scheme, Signer, Verifier};

/// The request header that holds a challenge.
pub const REQUEST_HEADER: &str = "webhook-challenge";
/// The response header that holds the challenge response.
pub const RESPONSE_HEADER: &str = "webhook-challenge-response";

/// Derives a separate key for challenges, so that a response can never be a valid webhook
/// signature.
const KEY_DERIVATION_LABEL: &[u8] = b"wev-v1";

/// Encodes `random`, 32 bytes from a secure random source, as a challenge. Use each only once.
pub fn new(random: &[u8; 32]) -> String {
    STANDARD.encode(random)
}

impl Verifier {
    /// Computes the response to a [challenge](crate::challenge) with the newest key. Returns `None`
    /// unless the key signs Standard Webhooks `v1` or `v2a`.
    pub fn answer_challenge(&self, challenge: &[u8]) -> Option<String> {
        compute_response(&self.scheme, self.keys.first()?, challenge)
    }
}

impl Signer {
    /// Whether `response` is the valid response to a [challenge](crate::challenge) for any of the
    /// keys.
    pub fn accepts_challenge_answer(&self, challenge: &[u8], response: &[u8]) -> bool {
        let mut expected_responses =
            self.keys.iter().filter_map(|key| compute_response(self.scheme(), key, challenge));
        expected_responses.any(|expected| expected.as_bytes().ct_eq(response).into())
    }
}

fn compute_response(scheme: &Scheme, key: &PreparedKey, challenge: &[u8]) -> Option<String> {
    let engine =
        scheme.engine().filter(|engine| engine.recipe.versions == open::STANDARD.versions)?;
    let version = engine.find_version(key)?;
    let derived = match key.export_public_key() {
        None => key.sign(KEY_DERIVATION_LABEL)?,
        Some(public) if version.signed.contains(&Part::EndpointId) => {
            let bound_key = [&public, &b"."[..], engine.endpoint_id.as_bytes()].concat();
            compute_hmac(&bound_key, KEY_DERIVATION_LABEL)?
        }
        Some(_) => return None,
    };
    let signature = compute_hmac(derived.as_ref(), challenge)?;
    Some(format!("{}{}", version.prefix, STANDARD.encode(signature)))
}

fn compute_hmac(key: &[u8], content: &[u8]) -> Option<Signature> {
    let material = KeyMaterial::from_raw(key).ok()?;
    PreparedKey::new(Algorithm::HmacSha256, &material, KeyPurpose::Sign).ok()?.sign(content)
}
