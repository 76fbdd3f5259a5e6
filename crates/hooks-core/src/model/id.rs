//! Generated ids. Each starts with its creation time, so a range of times is a range of ids. Ids
//! sort in the same order as numbers, as bytes and as text.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC as BASE32;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{InvalidInput, Timestamp};

/// An id that listings can page by.
pub trait Id: Copy + Ord {
    /// Returns the lowest id that can be created at `time`.
    fn first_at(time: Timestamp) -> Self;
    /// Returns the preceding id, or `None` for the lowest.
    fn below(self) -> Option<Self>;
    /// Returns the following id, or `None` for the highest.
    fn above(self) -> Option<Self>;
}

macro_rules! define_id {
    ($(#[$doc:meta])* $name:ident($int:ty), $prefix:literal, $random_bits:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            /// Returns the lowest id that can be created at `time`, as a bound for listing by time.
            pub fn first_at(time: Timestamp) -> Self {
                let millis = <$int>::try_from(time.as_micros() / 1000).unwrap_or_default();
                Self(millis.min(<$int>::MAX >> $random_bits) << $random_bits)
            }

            /// Returns an id for the time `now` that is above `self`, even if the clock went back.
            #[must_use]
            pub fn next(self, now: Timestamp, random: u64) -> Self {
                // The top random bit is 0, so that ids can increment within a millisecond.
                let mask = ((1 as $int) << ($random_bits - 1)) - 1;
                let lowest = Self::first_at(now).0;
                Self(if lowest > self.0 { lowest | (random as $int & mask) } else { self.0.wrapping_add(1) })
            }

            /// Returns the creation time of the id, to the millisecond.
            pub fn time(self) -> Timestamp {
                Timestamp::from_micros(((self.0 >> $random_bits) as i64).saturating_mul(1000))
            }
        }

        impl Id for $name {
            fn first_at(time: Timestamp) -> Self {
                Self::first_at(time)
            }

            fn below(self) -> Option<Self> {
                self.0.checked_sub(1).map(Self)
            }

            fn above(self) -> Option<Self> {
                self.0.checked_add(1).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write_id(f, $prefix, &self.0.to_be_bytes())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        /// Serializes the id in its text form.
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl FromStr for $name {
            type Err = InvalidInput;

            fn from_str(text: &str) -> Result<Self, InvalidInput> {
                parse_id(text, $prefix).map(|bytes| Self(<$int>::from_be_bytes(bytes)))
            }
        }
    };
}

define_id!(
    /// A tenant's id, written `ten_…`.
    TenantId(i64),
    "ten_",
    20
);
define_id!(
    /// An endpoint's id, written `ep_…`.
    EndpointId(i64),
    "ep_",
    20
);
define_id!(
    /// An event's id, written `evt_…`: 48 bits of time and 80 random bits, so it fits a `uuid`
    /// column.
    EventId(u128),
    "evt_",
    80
);
define_id!(
    /// An attempt's id, written `att_…`. Its time is the end of the attempt.
    AttemptId(u128),
    "att_",
    80
);
define_id!(
    /// A task's id, written `tsk_…`.
    TaskId(u128),
    "tsk_",
    80
);
define_id!(
    /// The id under which a worker holds leases, written `wrk_…`. A worker that loses its leases
    /// takes a new one.
    WorkerId(u128),
    "wrk_",
    80
);

/// A delivery's id, written `dlv_…`: one event to one endpoint, the same on every attempt.
///
/// ```
/// use hooks_core::{DeliveryId, EndpointId, EventId};
///
/// let id = DeliveryId { event: EventId(7), endpoint: EndpointId(9) };
/// assert_eq!(id.to_string().parse(), Ok(id));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeliveryId {
    /// The event that is delivered.
    pub event: EventId,
    /// The endpoint that the event is delivered to.
    pub endpoint: EndpointId,
}

impl DeliveryId {
    pub(crate) fn to_bytes(self) -> [u8; 24] {
        let mut bytes = [0; 24];
        bytes[..16].copy_from_slice(&self.event.0.to_be_bytes());
        bytes[16..].copy_from_slice(&self.endpoint.0.to_be_bytes());
        bytes
    }
}

impl Id for DeliveryId {
    fn first_at(time: Timestamp) -> Self {
        Self { event: EventId::first_at(time), endpoint: EndpointId(i64::MIN) }
    }

    fn below(self) -> Option<Self> {
        let wrapped = || Some(Self { event: self.event.below()?, endpoint: EndpointId(i64::MAX) });
        self.endpoint.below().map(|endpoint| Self { endpoint, ..self }).or_else(wrapped)
    }

    fn above(self) -> Option<Self> {
        let wrapped = || Some(Self { event: self.event.above()?, endpoint: EndpointId(i64::MIN) });
        self.endpoint.above().map(|endpoint| Self { endpoint, ..self }).or_else(wrapped)
    }
}

impl fmt::Display for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_id(f, "dlv_", &self.to_bytes())
    }
}

impl fmt::Debug for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for DeliveryId {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let [event @ .., a, b, c, d, e, f, g, h] = parse_id::<24>(text, "dlv_")?;
        Ok(Self {
            event: EventId(u128::from_be_bytes(event)),
            endpoint: EndpointId(i64::from_be_bytes([a, b, c, d, e, f, g, h])),
        })
    }
}

pub(crate) fn write_id(out: &mut impl fmt::Write, prefix: &str, bytes: &[u8]) -> fmt::Result {
    let mut text = [0; 40];
    out.write_str(prefix)?;
    out.write_str(BASE32.encode_mut_str(bytes, &mut text[..BASE32.encode_len(bytes.len())]))
}

fn parse_id<const N: usize>(text: &str, prefix: &'static str) -> Result<[u8; N], InvalidInput> {
    text.strip_prefix(prefix)
        .filter(|digits| digits.len() == BASE32.encode_len(N))
        .and_then(|digits| BASE32.decode(digits.as_bytes()).ok()?.try_into().ok())
        .ok_or(InvalidInput::Id { prefix })
}
