//! A database that returns to an earlier state while a node has the later one cached.

use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;

use super::*;

const SAVE_CATALOG: &str = "
    create table saved_tenants as table hooks.tenants;
    create table saved_endpoints as table hooks.endpoints";

const RESTORE_CATALOG: &str = "
    delete from hooks.tenants; insert into hooks.tenants table saved_tenants;
    delete from hooks.endpoints; insert into hooks.endpoints table saved_endpoints";

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn events_are_routed_by_the_restored_database_state() {
    let database = TestDatabase::create().await;
    let start_node = async || {
        let store = PostgresStore::connect(database.url()).await.unwrap();
        Dispatcher::builder(store).master_key([1; 32].into()).build().await.unwrap()
    };
    let first = start_node().await;
    let second = start_node().await;
    let kept = register_endpoint(&first, configure_endpoint("kept")).await;
    database.execute(SAVE_CATALOG).await.unwrap();

    // Steps are random, so the new revision is above the lost one in some rounds and below in others.
    for round in 0..24 {
        match round % 3 {
            0 => _ = register_endpoint(&first, configure_endpoint("lost")).await,
            1 => drop(first.disable_endpoint(kept).await.unwrap()),
            _ => first.remove_endpoint(kept).await.unwrap(),
        }
        first.publish(create_numbered_event(round)).await.unwrap();

        database.execute(RESTORE_CATALOG).await.unwrap();
        let added = register_endpoint(&second, configure_endpoint("added")).await;
        assert_eq!(
            first.publish(create_numbered_event(round)).await.unwrap().endpoints,
            [kept, added]
        );
        database.execute(RESTORE_CATALOG).await.unwrap();
    }
}
