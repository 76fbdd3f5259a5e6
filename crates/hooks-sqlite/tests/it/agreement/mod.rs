//! Random operations get the same results from every store.

mod driver;
mod operations;

use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_store::{MemoryStore, Store};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};

use self::driver::ScriptRunner;
use self::operations::{ClaimMode, Operation};

/// Runs the same scripts every time, unless `PROPTEST_RNG_SEED` asks for others.
fn run_scripts(cases: u32, claims: ClaimMode, test: impl AsyncFn(&[Operation]) -> TestCaseResult) {
    let mut config = ProptestConfig { cases, failure_persistence: None, ..Default::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let scripts = prop::collection::vec(operations::generate_operation(claims), 0..200);
    let result = TestRunner::new(config).run(&scripts, |script| runtime.block_on(test(&script)));
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

async fn compare_with_memory(store: &dyn Store, script: &[Operation]) -> TestCaseResult {
    let memory = MemoryStore::new();
    let mut expected = ScriptRunner::new(&memory);
    let mut actual = ScriptRunner::new(store);
    for operation in operations::list_setup_operations()
        .chain(script.to_vec())
        .chain(operations::list_final_operations())
    {
        let results = (expected.run(&operation).await, actual.run(&operation).await);
        prop_assert_eq!(results.0, results.1, "{:?}", operation);
    }
    Ok(())
}

#[test]
fn sqlite_agrees_with_memory() {
    run_scripts(32, ClaimMode::Any, async |script| {
        let (store, _directory) = crate::open_temporary_store().await;
        compare_with_memory(&store, script).await
    });
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn postgres_agrees_with_memory() {
    run_scripts(12, ClaimMode::AllOrNone, async |script| {
        let database = TestDatabase::create().await;
        compare_with_memory(&PostgresStore::connect(database.url()).await?, script).await
    });
}
