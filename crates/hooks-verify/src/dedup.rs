//! De-duplication, so that a delivery that is sent at least once is handled once.
//!
//! A delivery is claimed, handled, and only then recorded as seen, so that a retry reaches a
//! handler that failed. `VerifyLayer::dedup` does this for a tower service. Without the layer:
//!
//! ```
//! use hooks_verify::dedup::{InMemory, Seen, Status};
//! # use hooks_verify::Verifier;
//! # async fn handle(_: &[u8]) -> Result<(), Box<dyn std::error::Error>> { Ok(()) }
//! # async fn receive(verifier: Verifier, seen: InMemory, headers: [(&str, &str); 0], body: &[u8])
//! # -> Result<u16, Box<dyn std::error::Error>> {
//! let body = verifier.verify(&headers, body, hooks_verify::now())?;
//! let key = verifier.delivery_key(&headers, &body).ok_or("no delivery id")?;
//! match seen.claim(key).await? {
//!     Status::New(claim) => {
//!         handle(&body).await?; // returning early drops the claim
//!         seen.complete(claim).await?;
//!         Ok(200)
//!     }
//!     Status::InProgress => Ok(503),
//!     Status::Done => Ok(200),
//! }
//! # }
//! ```

#[cfg(feature = "tower")]
pub(crate) mod batch;
mod event_id;
mod json;
#[cfg(feature = "std")]
mod memory;

use alloc::vec::Vec;
use core::convert::Infallible;
use core::fmt;

use sha2::{Digest, Sha256};

#[cfg(feature = "std")]
pub use self::memory::{InMemory, InMemoryClaim};
use crate::{Headers, Verified, Verifier};

/// Identifies a delivery across attempts. It prints as 64 hex digits.
///
/// Two senders may use the same ids, so keep each sender's keys apart with
/// [`for_tenant`](Self::for_tenant).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeliveryKey([u8; 32]);

/// The first byte that is hashed, so that keys from different sources never collide. Callers
/// store keys, so these values must not change.
#[derive(Clone, Copy)]
enum KeySource {
    UnsignedIdAndBody = 0,
    SignedId = 1,
    EventId = 2,
    Caller = 3,
    Tenant = 4,
    #[cfg(feature = "tower")]
    EventInBatch = 5,
}

impl DeliveryKey {
    /// A key from an `id` that the caller chose. Take it from the verified body: an unsigned header
    /// could be forged to suppress another event.
    ///
    /// ```
    /// use hooks_verify::dedup::DeliveryKey;
    ///
    /// assert_eq!(DeliveryKey::new("invoice.paid in_1"), DeliveryKey::new("invoice.paid in_1"));
    /// ```
    pub fn new(id: impl AsRef<[u8]>) -> Self {
        Self::from_parts(KeySource::Caller, [id.as_ref()])
    }

    /// Derives a key that no key of another `tenant` can equal.
    ///
    /// ```
    /// use hooks_verify::dedup::DeliveryKey;
    ///
    /// let key = DeliveryKey::new("evt_1");
    /// assert_ne!(key.for_tenant("acme"), key.for_tenant("globex"));
    /// ```
    #[must_use]
    pub fn for_tenant(self, tenant: &str) -> Self {
        Self::from_parts(KeySource::Tenant, [tenant.as_bytes(), &self.0])
    }

    fn from_unsigned_id(id: &[u8], body: &[u8]) -> Self {
        Self(hash_parts(KeySource::UnsignedIdAndBody, [id]).chain_update(body).finalize().into())
    }

    fn from_parts<'a>(source: KeySource, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(hash_parts(source, parts).finalize().into())
    }

    /// The key's bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// Hashes each part after its length, so that no byte can move from one part to the next.
fn hash_parts<'a>(source: KeySource, parts: impl IntoIterator<Item = &'a [u8]>) -> Sha256 {
    let mut hash = Sha256::new_with_prefix([source as u8]);
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash
}

impl fmt::Display for DeliveryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const_hex::display(self.0).fmt(f)
    }
}

impl Verifier {
    /// Computes the key of a verified request, or `None` if nothing distinguishes it from another
    /// event.
    ///
    /// The sender's own [event id](crate::recipe::EventId) is used if the request has one, so a
    /// resend matches even if its body differs. Otherwise the id header is used.
    ///
    /// A signed id is sufficient. An unsigned one is hashed with the body, so that a forged id
    /// suppresses nothing and two events with equal payloads both pass. An attacker who captures
    /// such a request can replay it under a new id while its timestamp is within the tolerance.
    /// With no id, the body alone is used if the sender [never repeats
    /// one](crate::recipe::Recipe::unique_bodies).
    pub fn delivery_key(
        &self,
        headers: &(impl Headers + ?Sized),
        body: &Verified<impl AsRef<[u8]>>,
    ) -> Option<DeliveryKey> {
        let recipe = self.scheme.recipe();
        if let Some(event_id) = recipe.and_then(|recipe| recipe.event_id)
            && let Some(key) = event_id.compute_key(headers, body.as_ref())
        {
            return Some(key);
        }
        let id = match self.id(headers) {
            Some(id) if body.covers_id() => {
                return Some(DeliveryKey::from_parts(KeySource::SignedId, [id.as_bytes()]));
            }
            Some(id) => id,
            None if recipe.is_some_and(|recipe| recipe.unique_bodies) => "",
            None => return None,
        };
        Some(DeliveryKey::from_unsigned_id(id.as_bytes(), body.as_ref()))
    }
}

/// A store of the keys of deliveries that have been handled.
pub trait Seen {
    /// An exclusive claim on one delivery. Dropping it must allow the delivery to be claimed again,
    /// immediately or eventually, as a rolled-back transaction or an expiring lease does.
    type Claim: Send;
    /// The store's error type.
    type Error: core::error::Error + Send + Sync + 'static;

    /// Atomically claims the delivery `key`, unless it is already claimed or done.
    fn claim(
        &self,
        key: DeliveryKey,
    ) -> impl Future<Output = Result<Status<Self::Claim>, Self::Error>> + Send;

    /// Atomically claims a request that holds several events. `key` identifies the request, and
    /// `event_keys` its events, which may also arrive in other requests. All keys are distinct.
    ///
    /// Returns `Done` if `key` is done, and `InProgress` if any key is claimed. Otherwise one claim
    /// covers `key` and the event keys that are not done, and comes with a list of those.
    ///
    /// The provided method claims only `key`, and so misses an event that arrives in two different
    /// batches. It cannot call [`claim`](Self::claim) for each event, since every claim may hold a
    /// database connection.
    fn claim_batch(
        &self,
        key: DeliveryKey,
        event_keys: &[DeliveryKey],
    ) -> impl Future<Output = Result<BatchStatus<Self::Claim>, Self::Error>> + Send {
        let status = self.claim(key);
        async move { Ok(status.await?.map(|claim| (claim, event_keys.to_vec()))) }
    }

    /// Records that the handler succeeded, for every key that `claim` covers.
    fn complete(&self, claim: Self::Claim) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// The result of [`Seen::claim`].
#[derive(Debug)]
pub enum Status<Claim> {
    /// The caller now holds the claim, and should handle the delivery.
    New(Claim),
    /// Another request holds the claim and may still fail, so the sender should retry.
    InProgress,
    /// The delivery was already handled, and should be acknowledged again.
    Done,
}

impl<Claim> Status<Claim> {
    /// Applies `convert` to the claim, if there is one.
    pub fn map<T>(self, convert: impl FnOnce(Claim) -> T) -> Status<T> {
        match self {
            Self::New(claim) => Status::New(convert(claim)),
            Self::InProgress => Status::InProgress,
            Self::Done => Status::Done,
        }
    }
}

/// The result of [`Seen::claim_batch`]: a claim comes with the keys of the new events.
pub type BatchStatus<Claim> = Status<(Claim, Vec<DeliveryKey>)>;

/// A [`Seen`] that stores nothing, so that every delivery is new.
#[derive(Clone, Copy, Debug, Default)]
pub struct Never;

impl Seen for Never {
    type Claim = ();
    type Error = Infallible;

    async fn claim(&self, _: DeliveryKey) -> Result<Status<()>, Infallible> {
        Ok(Status::New(()))
    }

    async fn complete(&self, (): ()) -> Result<(), Infallible> {
        Ok(())
    }
}
