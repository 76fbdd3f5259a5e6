//! Runs real dispatchers and workers on the in-memory store and manual clocks, under faults drawn
//! from one seed. It then ends all faults and checks the delivery guarantees.
//!
//! `cargo xtask sim [SEEDS] [FIRST]` stops at the first failing seed. Every seed is deterministic,
//! and a single seed prints its trace.

mod application;
mod checks;
mod history;
mod host;
mod network;
mod node;
mod scenario;
mod simulation;

use std::cell::RefCell;
use std::hash::Hasher;
use std::panic;
use std::process::ExitCode;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::simulation::Simulation;

/// The summary of a run that passed every check.
#[derive(Debug, PartialEq, Eq)]
struct RunSummary {
    requests: usize,
    fingerprint: u64,
}

thread_local! {
    /// The first panic of this run. Tokio and the worker both catch panics, so a hook records it.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn install_panic_hook() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
        print(panic);
    }));
}

fn simulate(seed: u64, is_tracing: bool) -> Result<RunSummary, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_panic_hook);
    let run = || {
        // With time paused, a tokio sleep ends exactly when no task has anything left to do.
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("failed to build the runtime");
        let history =
            runtime.block_on(async { Simulation::new(seed, is_tracing).await.run().await });
        let history = history.lock();
        history.check()?;
        Ok(RunSummary {
            requests: history.requests.len(),
            fingerprint: history.fingerprint.finish(),
        })
    };
    let result = panic::catch_unwind(run).unwrap_or_else(|_| Err(String::new()));
    let result = PANIC.take().map_or(result, |panic| Err(format!("a panic: {panic}")));
    result.map_err(|violation| {
        format!("seed {seed}: {violation}\n  replay it: cargo xtask sim 1 {seed}")
    })
}

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|arg| arg.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok([]) => (1000, 0),
        Ok([count]) => (*count, 0),
        Ok([count, first]) => (*count, *first),
        _ => {
            eprintln!("usage: cargo xtask sim [SEEDS] [FIRST]");
            return ExitCode::from(2);
        }
    };
    let [next, passed, requests, fingerprint] = [0; 4].map(AtomicU64::new);
    let failures = parking_lot::Mutex::new(std::collections::BTreeMap::new());
    let run_seeds = || {
        while failures.lock().is_empty()
            && let offset = next.fetch_add(1, Ordering::Relaxed)
            && offset < count
        {
            match simulate(first.wrapping_add(offset), count == 1) {
                Ok(summary) => {
                    passed.fetch_add(1, Ordering::Relaxed);
                    fingerprint.fetch_xor(summary.fingerprint, Ordering::Relaxed);
                    requests.fetch_add(summary.requests as u64, Ordering::Relaxed);
                }
                Err(violation) => drop(failures.lock().insert(offset, violation)),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(run_seeds);
        }
    });
    println!("{passed:?} seeds passed, with {requests:?} requests; fingerprint {fingerprint:x?}");
    let Some((_, violation)) = failures.into_inner().pop_first() else { return ExitCode::SUCCESS };
    println!("{violation}");
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_seeds_pass(seeds: std::ops::Range<u64>) {
        for seed in seeds {
            if let Err(violation) = simulate(seed, false) {
                panic!("{violation}");
            }
        }
    }

    /// The seeds are in two tests, so that they run on two threads.
    #[test]
    fn no_low_seed_violates_a_guarantee() {
        assert_seeds_pass(0..250);
    }

    #[test]
    fn no_high_seed_violates_a_guarantee() {
        assert_seeds_pass(250..500);
    }

    #[test]
    fn a_seed_is_deterministic() {
        for seed in 1000..1030 {
            assert_eq!(simulate(seed, false), simulate(seed, false), "seed {seed}");
        }
        assert_ne!(simulate(1000, false), simulate(1001, false));
    }
}
