//! The effect of pruning on the file.

use std::error::Error;

use hooks_core::{EventId, TenantId, Timestamp};
use hooks_store::{History, PruneStep, Queue, RoutedEvent};
use rusqlite::Connection;

use crate::{build_routed_event, create_tenant, open_temporary_store};

#[tokio::test]
async fn pruned_pages_are_used_again_and_no_row_is_left() -> Result<(), Box<dyn Error>> {
    let (store, directory) = open_temporary_store().await;
    create_tenant(&store).await;
    let db = Connection::open(directory.path().join("hooks.db"))?;
    let query_integer = |sql: &str| db.query_row(sql, [], |row| row.get::<_, i64>(0));
    let mut page_counts = Vec::new();
    for first in (0..5).map(|round| round * 3000) {
        // Ten have a delivery, which erasing ends.
        let sent = first..first + 10;
        let unsent = first + 10..first + 3000;
        let unsent =
            unsent.map(|id| RoutedEvent { endpoints: vec![], ..build_routed_event(id, 1024) });
        store.append(&sent.clone().map(|id| build_routed_event(id, 0)).collect::<Vec<_>>()).await?;
        for id in sent {
            store.erase_payload(TenantId(1), EventId(id), Timestamp::MIN).await?;
        }
        store.append(&unsent.collect::<Vec<_>>()).await?;
        assert_eq!(store.prune(PruneStep::all(Timestamp::MAX, usize::MAX)).await?.removed, 3000);
        page_counts.push(query_integer("pragma page_count")?);
    }
    assert!(
        page_counts[0] > 750 && page_counts[4] < page_counts[0] * 11 / 10,
        "the file grew: {page_counts:?}"
    );
    for table in ["events", "pending", "outcomes", "history_index", "routings", "delivery_counts"] {
        assert_eq!(query_integer(&format!("select count(*) from hooks_{table}"))?, 0, "{table}");
    }
    Ok(())
}
