//! Opens copies of the stores that release 0.1 wrote, and checks everything in them.
//! `v0.1/README.md` describes their contents.

#![allow(clippy::unwrap_used, reason = "helpers outside `#[test]` functions fail by panicking too")]

/// Runs each named `async fn(Fixture)` as two tests, on a new copy of each store.
macro_rules! test_both_stores {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use crate::fixture::Fixture;

            #[tokio::test]
            async fn sqlite() {
                super::$case(Fixture::open_sqlite().await).await;
            }

            #[tokio::test]
            #[ignore = "needs Postgres: run cargo xtask test"]
            async fn postgres() {
                super::$case(Fixture::open_postgres().await).await;
            }
        }
    )+};
}

mod fixture;
mod history;
mod resumption;
mod settings;
