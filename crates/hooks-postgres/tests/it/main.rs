//! The Postgres store, against a real server.

mod child_process;
mod connecting;
mod costs;
mod event_log;
mod failover;
mod faults;
mod fixture;
mod migrations;
mod notifications;
mod outbox;
mod proxy;
mod psql;
mod queue;
mod retention;
mod store_calls;

use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;

hooks_store::conformance_tests! {
    #[ignore = "needs Postgres: run cargo xtask test"]
    async {
        let database = TestDatabase::create().await;
        (PostgresStore::connect(database.url()).await.expect("a store"), database)
    },
    capabilities: [outbox, event_log, statistics, notifications]
}
