//! Sources, processors and change notifications, through their public interface.

#[macro_use(test_every_store)]
extern crate hooks_test_support;

mod backend;
mod changes;
mod crashes;
mod dispatching;
mod faults;
mod processing;
mod sources;
mod state;
mod topologies;
