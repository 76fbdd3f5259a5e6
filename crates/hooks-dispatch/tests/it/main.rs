//! The dispatcher and its workers, through their public interface, on every store.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

#[macro_use(test_every_store)]
extern crate hooks_test_support;

mod backend;
mod call_gate;
mod control;
mod end_to_end;
mod outbox;
mod sealing;
