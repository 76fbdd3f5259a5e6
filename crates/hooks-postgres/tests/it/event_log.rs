//! The cost of reading an event log.

use std::sync::Arc;

use hooks_core::log::{AggregateId, EmitterId, Entry, LogId, VectorTime};
use hooks_store::{EventLog, LogRead};

use crate::costs::count_rows_read;
use crate::fixture::{RawSqlClient, SINGLE_ENDPOINT, TestResult, open_store};
use crate::store_calls::NOW;

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn the_cost_of_a_page_does_not_depend_on_the_length_of_the_log() -> TestResult {
    let (database, store) = open_store(SINGLE_ENDPOINT).await?;
    database.execute("analyze").await?;
    let log = LogId::new("orders")?;
    let rare = AggregateId::new("rare")?;
    let entry = Entry {
        payload: "{}".into(),
        emitter: EmitterId::new("shop")?,
        aggregate: Some(AggregateId::new("common")?),
        system_time: NOW,
        cause: VectorTime::default(),
        processors: Vec::new(),
    };
    let common = Arc::new(entry.clone());
    let mut entries = vec![common; 4_999];
    entries.push(Arc::new(Entry { aggregate: Some(rare.clone()), ..entry.clone() }));

    // The first round makes the plans, while the tables are empty.
    for round in 0..3 {
        for aggregate in [None, Some(rare.clone()), entry.aggregate.clone()] {
            let read = LogRead { log: log.clone(), from: 4_000, aggregate, limit: 1, bytes: 1024 };
            assert_eq!(store.read_log(&read).await?.events.len(), round.min(1));
        }
        store.append_log(&log, &entries, None).await?;
        assert_eq!(store.truncate_log(&log, u64::MAX, 2).await?, 2);
    }
    let row_count = count_rows_read(&RawSqlClient::new(&database).await?, store).await?;
    assert!((10..200).contains(&row_count), "{row_count} rows were read");
    Ok(())
}
