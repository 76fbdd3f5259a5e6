//! Connections to the file: one writer thread, and a pool of readers.

pub(crate) mod open;
pub(crate) mod readers;
pub(crate) mod statements;
mod wal;
pub(crate) mod write_class;
pub(crate) mod writer;
