//! The model, through its public interface: values, their checks, policies and health.

mod cached_endpoints;
mod events;
mod filters;
mod headers;
mod health;
mod ids;
mod notifications;
mod policies;
mod redaction;
mod retention;
mod revisions;
mod time;
mod urls;
mod vector_time;

use hooks_core::{FailureKind, Outcome, Response, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

fn any_time() -> impl Strategy<Value = Timestamp> {
    let between = (0..Timestamp::MAX.as_micros()).prop_map(Timestamp::from_micros);
    prop_oneof![1 => Just(Timestamp::MIN), 1 => Just(Timestamp::MAX), 8 => between]
}

fn noon() -> Timestamp {
    "2030-05-01T12:00:00Z".parse().expect("a time")
}

fn create_response(status: u16) -> Outcome {
    Outcome::answered(status.try_into().expect("a status code"))
}

fn create_retry_after_response(status: u16, retry_after: &str) -> Outcome {
    let Outcome::Answered(response) = create_response(status) else { unreachable!() };
    Outcome::Answered(Response { retry_after: Some(retry_after.into()), ..response })
}

fn create_timeout() -> Outcome {
    Outcome::failed(FailureKind::Timeout, "")
}
