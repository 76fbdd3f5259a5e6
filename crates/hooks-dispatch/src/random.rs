//! The dispatcher's source of randomness. No other module reads the operating system's.

use parking_lot::Mutex;

/// A source of random bytes for signing secrets, and for the seeds of ids and jitter.
pub trait Random: Send + Sync + 'static {
    /// Fills `bytes` with random values.
    fn fill(&self, bytes: &mut [u8]);
}

impl dyn Random {
    pub(crate) fn bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        bytes
    }

    /// Returns a fast, non-cryptographic generator that is seeded from this source.
    pub(crate) fn generator(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(u64::from_le_bytes(self.bytes()))
    }
}

/// The operating system's cryptographically secure random source.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemRandom;

impl Random for SystemRandom {
    fn fill(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the operating system has a source of randomness");
    }
}

/// A deterministic source for tests. The secrets that it generates are predictable.
#[derive(Debug)]
pub struct SeededRandom(Mutex<fastrand::Rng>);

impl SeededRandom {
    /// Creates the source for `seed`. Each dispatcher on one store needs a different seed.
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(fastrand::Rng::with_seed(seed)))
    }
}

impl Random for SeededRandom {
    fn fill(&self, bytes: &mut [u8]) {
        self.0.lock().fill(bytes);
    }
}
