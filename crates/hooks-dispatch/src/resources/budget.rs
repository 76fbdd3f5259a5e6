//! The memory budget, and its division into parts.
//!
//! The parts are fixed. If they could borrow from each other, a publish could wait for memory that
//! a delivery holds until a receiver responds.

use hooks_core::InvalidInput;

const DEFAULT_BYTES: usize = 256 << 20;
/// A budget holds at least this many payloads of the maximum size, so that each part holds several.
const MIN_PAYLOAD_COUNT: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryBudget(usize);

impl MemoryBudget {
    /// The budget of `configured_bytes`, or else the default for `payload_limit`.
    pub(crate) fn new(configured_bytes: Option<usize>, payload_limit: usize) -> Self {
        Self(configured_bytes.unwrap_or(DEFAULT_BYTES.max(get_min_bytes(payload_limit))))
    }

    pub(crate) fn check(self, payload_limit: usize) -> Result<(), InvalidInput> {
        if self.0 < get_min_bytes(payload_limit) {
            let rule = "be at least 16 times the payload limit";
            return Err(InvalidInput::from_size("memory budget", rule, self.0));
        }
        Ok(())
    }

    /// The part for payloads that a worker buffers and sends.
    pub(crate) fn delivery_bytes(self) -> usize {
        self.0 / 8 * 3
    }

    /// The part for the data of calls: request and response bodies, and the results of reads.
    pub(crate) fn call_bytes(self) -> usize {
        self.0 / 8 * 3
    }

    pub(crate) fn cache_bytes(self) -> usize {
        self.0 / 4
    }
}

fn get_min_bytes(payload_limit: usize) -> usize {
    payload_limit.saturating_mul(MIN_PAYLOAD_COUNT)
}
