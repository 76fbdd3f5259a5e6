//! The fixed-size form of an event's ordering key.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Identifies an [ordering key](crate::Event::ordering_key) in an endpoint's queues: the first 8
/// bytes of its SHA-256, big-endian, with the lowest bit set.
///
/// Two keys with one hash would share a sequence, which keeps the order of both. Among a million
/// keys of one endpoint, the chance of any such pair is 1 in 18 million.
///
/// ```
/// use hooks_core::OrderingKeyHash;
///
/// assert_eq!(OrderingKeyHash::compute(None), OrderingKeyHash::NONE);
/// assert_eq!(OrderingKeyHash::compute(Some("abc")).0.cast_unsigned(), 0xba78_16bf_8f01_cfeb);
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct OrderingKeyHash(pub i64);

impl OrderingKeyHash {
    /// Identifies the sequence of the events that have no ordering key.
    pub const NONE: Self = Self(0);

    /// Computes the hash of `ordering_key`.
    pub fn compute(ordering_key: Option<&str>) -> Self {
        let Some(ordering_key) = ordering_key else { return Self::NONE };
        let digest = Sha256::digest(ordering_key);
        Self(i64::from_be_bytes(std::array::from_fn(|index| digest[index])) | 1)
    }

    /// Returns whether this is [`NONE`](Self::NONE).
    pub fn is_none(&self) -> bool {
        *self == Self::NONE
    }

    /// For stores: returns the value of a column that is null for [`NONE`](Self::NONE).
    pub fn to_column(self) -> Option<i64> {
        if self.is_none() { None } else { Some(self.0) }
    }

    /// For stores: decodes a `column` that [`to_column`](Self::to_column) returned.
    pub fn from_column(column: Option<i64>) -> Self {
        Self(column.unwrap_or_default())
    }
}
