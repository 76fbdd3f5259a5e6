//! The secp521r1 key exchange group, which aws-lc-rs implements and rustls does not expose.
//!
//! A TLS 1.2 server uses a P-521 certificate only if the client lists this group, even when the
//! key exchange itself uses another.

use aws_lc_rs::agreement::{self, ECDH_P521, PrivateKey, PublicKey, UnparsedPublicKey};
use rustls::crypto::{ActiveKeyExchange, GetRandomFailed, SharedSecret, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved};

/// The first byte of an uncompressed point, the only form that TLS permits (RFC 8446, 4.2.8.2).
const UNCOMPRESSED_POINT: u8 = 4;

#[derive(Debug)]
pub(crate) struct Secp521r1;

struct KeyExchange {
    private_key: PrivateKey,
    public_key: PublicKey,
}

impl SupportedKxGroup for Secp521r1 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let private_key = PrivateKey::generate(&ECDH_P521).map_err(|_| GetRandomFailed)?;
        let public_key = private_key.compute_public_key().map_err(|_| GetRandomFailed)?;
        Ok(Box::new(KeyExchange { private_key, public_key }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

impl ActiveKeyExchange for KeyExchange {
    fn complete(self: Box<Self>, peer_key: &[u8]) -> Result<SharedSecret, Error> {
        let invalid_key = Error::from(PeerMisbehaved::InvalidKeyShare);
        if peer_key.first() != Some(&UNCOMPRESSED_POINT) {
            return Err(invalid_key);
        }
        let peer_key = UnparsedPublicKey::new(&ECDH_P521, peer_key);
        agreement::agree(&self.private_key, peer_key, invalid_key, |secret| Ok(secret.into()))
    }

    fn pub_key(&self) -> &[u8] {
        self.public_key.as_ref()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
