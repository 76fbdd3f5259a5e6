//! The text of certificates and private keys.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::Secret;

/// Certificates or a private key, in PEM form. `Debug` hides the text, and clones share it.
///
/// ```
/// let pem = hooks_core::Pem::from("-----BEGIN CERTIFICATE-----");
/// assert_eq!(format!("{pem:?}"), "Pem(..)");
/// ```
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Secret")]
pub struct Pem(Arc<PemContent>);

#[derive(PartialEq, Eq)]
struct PemContent {
    digest: [u8; 32],
    text: Secret,
}

impl Pem {
    /// Returns the text. Do not log it.
    pub fn expose(&self) -> &str {
        self.0.text.expose()
    }

    /// Returns the SHA-256 of the text.
    pub fn digest(&self) -> [u8; 32] {
        self.0.digest
    }
}

/// Removes byte-order marks, of which concatenated files may have several.
impl From<&str> for Pem {
    fn from(text: &str) -> Self {
        let text = text.replace('\u{feff}', "");
        Self(Arc::new(PemContent { digest: Sha256::digest(&text).into(), text: text.into() }))
    }
}

impl From<Secret> for Pem {
    fn from(text: Secret) -> Self {
        text.expose().into()
    }
}

impl From<String> for Pem {
    fn from(text: String) -> Self {
        Secret::from(text).into()
    }
}

impl Serialize for Pem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pem(..)")
    }
}
