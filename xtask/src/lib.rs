//! The set-up that the tasks share with `hooks-chaos` and the tests of `hooks-postgres`.

pub mod postgres;
pub mod postgres_programs;
pub mod shell;
