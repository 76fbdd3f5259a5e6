//! Signing requests.

use alloc::string::String;
use alloc::vec::Vec;

use crate::key::{KeyPurpose, PreparedKey};
use crate::limits::MAX_SIGNATURES;
use crate::scheme::SchemeKind;
use crate::secret::{KeyRole, SecretTexts};
use crate::{HeadersMut, Message, Scheme, SetupError, SignError};

/// 9999-12-30T22:00:00Z, the latest time that every format can represent.
const MAX_TIMESTAMP_SECS: i64 = 253_402_207_200;

/// Signs requests. Its keys are prepared once, so build it once and share it.
///
/// ```
/// use hooks_verify::{Message, Scheme, Signer};
///
/// let signer = Signer::new(Scheme::native(), ["whsec_example"])?;
/// let mut headers = Vec::new(); // or an `http::HeaderMap`
/// signer.sign(&Message::new("dlv_1", 1_700_000_000, b"{}"), &mut headers)?;
/// assert_eq!(headers[0], ("webhook-delivery".into(), "dlv_1".into()));
/// assert!(headers[1].1.starts_with("t=1700000000,v1="));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Signer {
    scheme: Scheme,
    pub(crate) keys: Vec<PreparedKey>,
}

impl Signer {
    /// Takes one secret, or several during a rotation, newest first. Each produces a signature,
    /// unless the scheme's header holds only one. White space around a secret is ignored, and
    /// quotes, `NAME=` or JSON around it are [an error](crate::check_secret_syntax).
    pub fn new(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, SetupError> {
        let secrets = SecretTexts::new(secrets);
        secrets.check_syntax(scheme.key_format())?;
        Self::from_keys(scheme.prepare_keys(&secrets, KeyPurpose::Sign)?, scheme)
    }

    /// Like [`new`](Self::new), for secrets that receivers already hold: text that fails
    /// [`check_secret_syntax`](crate::check_secret_syntax) is used as it is.
    pub fn from_stored_secrets(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, SetupError> {
        Self::from_keys(scheme.prepare_keys(&SecretTexts::new(secrets), KeyPurpose::Sign)?, scheme)
    }

    /// Takes HMAC keys exactly as they are: neither trimmed nor decoded.
    pub fn from_raw_keys(
        scheme: Scheme,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, SetupError> {
        Self::from_keys(scheme.prepare_raw_keys(keys, KeyPurpose::Sign)?, scheme)
    }

    fn from_keys(mut keys: Vec<PreparedKey>, scheme: Scheme) -> Result<Self, SetupError> {
        if keys.len() > MAX_SIGNATURES {
            return Err(SetupError::TooManySecrets);
        }
        // A prepared key is large, and a sender keeps a signer for each endpoint.
        keys.shrink_to_fit();
        let scheme = match scheme.0 {
            SchemeKind::Recipe(_) => scheme,
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => settings.with_default_key_ids(&keys).into(),
        };
        Ok(Self { scheme, keys })
    }

    /// Sets [the scheme's headers](Scheme::header_names), including the id, replacing any earlier
    /// values. Call it last: a scheme may sign headers that are already in `headers`.
    pub fn sign(
        &self,
        message: &Message<'_>,
        headers: &mut impl HeadersMut,
    ) -> Result<(), SignError> {
        if message.id.is_empty() || !message.id.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(SignError::Id);
        }
        if !(0..=MAX_TIMESTAMP_SECS).contains(&message.timestamp) {
            return Err(SignError::Timestamp);
        }
        match &self.scheme.0 {
            SchemeKind::Recipe(engine) => engine.sign(&self.keys, message, headers),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => settings.sign(&self.keys, message, headers),
        }
    }

    /// Yields the public key of each private key, in the format that a
    /// [`Verifier`](crate::Verifier) takes.
    pub fn public_keys(&self) -> impl Iterator<Item = String> {
        let keys = self.keys.iter().filter_map(PreparedKey::export_public_key);
        keys.map(|key| self.scheme.key_format().encode(&key, KeyRole::Public))
    }

    /// The `keyid` that RFC 9421 signatures carry for each key. Other schemes have none.
    pub fn key_ids(&self) -> Vec<&str> {
        match &self.scheme.0 {
            SchemeKind::Recipe(_) => Vec::new(),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => {
                settings.key_ids.iter().map(|id| id.as_str()).collect()
            }
        }
    }

    /// The signer's scheme.
    pub fn scheme(&self) -> &Scheme {
        &self.scheme
    }
}
