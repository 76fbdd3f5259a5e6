//! Publishing in your own transaction: the event exists if and only if that commits.
//!
//! ```no_run
//! # use hooks_core::Event;
//! # async fn pay(client: &mut tokio_postgres::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let transaction = client.transaction().await?;
//! transaction.execute("update orders set paid = true where id = 42", &[]).await?;
//! let event = Event::new("order.paid", r#"{"order": 42}"#);
//! let id = hooks_postgres::outbox::publish(&transaction, "acme", &event).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! ```
//!
//! A worker on the same database routes it after the commit. From SQL, call `hooks.publish`.

use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{Event, EventId, StoredEvent, TenantId, TenantRef};
pub use hooks_store::outbox::{PublishError, Rejection};
use hooks_store::outbox::{collect_page, map_write_status, validate_event};
use hooks_store::{Outbox, Result, RoutedEvent};
use tokio_postgres::{GenericClient, Row};

use crate::error::to_store_error;
use crate::queue::append::bind_routing;
use crate::sql::rows::{decode_event, select_result};
use crate::sql::{SqlCall, SqlValue, get_column};
use crate::store::PostgresStore;

/// Publishes `event` for `tenant`, if `transaction` commits. Text names a tenant by its uid, never
/// by its id.
///
/// Returns the event's id, or the existing event's if `event` repeats one with the same idempotency
/// key. Waits only for an open transaction that has published the same key or uid.
pub async fn publish(
    transaction: &impl GenericClient,
    tenant: impl Into<TenantRef>,
    event: &Event,
) -> Result<EventId, PublishError<tokio_postgres::Error>> {
    let tenant = &tenant.into();
    validate_event(tenant, event)?;
    let rows = build_write_call(tenant, event).execute(transaction).await;
    let status = rows.and_then(|rows| decode_status(&rows)).map_err(PublishError::Database)?;
    Ok(map_write_status(tenant, event, status)?)
}

/// Publishes like [`publish`], in a sqlx transaction that is passed as `&mut *transaction`.
#[cfg(feature = "sqlx")]
pub async fn publish_sqlx(
    transaction: &mut sqlx::PgConnection,
    tenant: impl Into<TenantRef>,
    event: &Event,
) -> Result<EventId, PublishError<sqlx::Error>> {
    let tenant = &tenant.into();
    validate_event(tenant, event)?;
    let sql =
        "select verdict, event from hooks.write_outbox($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
    let query = sqlx::query_as(sql)
        .bind(tenant.as_uid())
        .bind(&event.event_type)
        .bind(&event.payload[..])
        .bind(&event.idempotency_key)
        .bind(&event.topics)
        .bind(&*event.content_type)
        .bind(event.deliver_at.encode())
        .bind(&event.uid)
        .bind(tenant.as_id().encode())
        .bind(&event.ordering_key);
    let (status_code, id) = query.fetch_one(transaction).await.map_err(PublishError::Database)?;
    Ok(map_write_status(tenant, event, (status_code, Option::decode(id)))?)
}

fn build_write_call<'a>(tenant: &'a TenantRef, event: &'a Event) -> SqlCall<'a> {
    SqlCall::new("hooks.write_outbox")
        .bind("_tenant", tenant.as_uid())
        .bind("_tenant_id", tenant.as_id())
        .bind("_event_type", &*event.event_type)
        .bind("_payload", &event.payload[..])
        .bind("_key", event.idempotency_key.as_deref())
        .bind_array("_topics", event.topics.iter().map(String::as_str))
        .bind("_content_type", &*event.content_type)
        .bind("_deliver_at", event.deliver_at)
        .bind("_uid", event.uid.as_deref())
        .bind("_ordering_key", event.ordering_key.as_deref())
}

/// Returns the status code and the event id from `hooks.write_outbox`.
fn decode_status(rows: &[Row]) -> Result<(i32, Option<EventId>), tokio_postgres::Error> {
    let row = rows.first().expect("a function with `out` parameters returns one row");
    Ok((row.try_get("verdict")?, Option::decode(row.try_get("event")?)))
}

#[async_trait]
impl Outbox for PostgresStore {
    async fn write_outbox(
        &self,
        tenant: &TenantRef,
        event: &Event,
    ) -> Result<Result<EventId, Rejection>> {
        if let Err(rejection) = validate_event(tenant, event) {
            return Ok(Err(rejection));
        }
        let rows = self.general_pool.query_rows(&build_write_call(tenant, event)).await?;
        Ok(map_write_status(tenant, event, decode_status(&rows).map_err(to_store_error)?))
    }

    async fn read_outbox(&self, limit: usize, max_bytes: usize) -> Result<Vec<Arc<StoredEvent>>> {
        let call =
            SqlCall::new("hooks.read_outbox").bind("_limit", limit).bind("_max_bytes", max_bytes);
        collect_page(self.worker_pool.query_rows(&call).await?.iter().map(decode_event), max_bytes)
    }

    async fn read_outbox_by_tenant(
        &self,
        after: TenantId,
        tenant_limit: usize,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<Arc<StoredEvent>>> {
        let call = SqlCall::new("hooks.read_outbox_by_tenant")
            .bind("_after", after)
            .bind("_tenant_limit", tenant_limit)
            .bind("_limit", limit)
            .bind("_max_bytes", max_bytes);
        collect_page(self.worker_pool.query_rows(&call).await?.iter().map(decode_event), max_bytes)
    }

    async fn get_outbox_event(&self, id: EventId) -> Result<Option<Arc<StoredEvent>>> {
        let call = SqlCall::new("hooks.get_outbox_event").bind("_id", id);
        self.general_pool.query_rows(&call).await?.first().map_or(Ok(None), decode_event)
    }

    async fn route_outbox(&self, events: &[RoutedEvent]) -> Result<Vec<Option<i64>>> {
        let call = bind_routing(SqlCall::new("hooks.route_outbox"), events)?;
        let mut sequence_numbers = vec![None; events.len()];
        for row in self.publish_pool.query_rows(&call).await? {
            *select_result(&mut sequence_numbers, &row)? = get_column(&row, "sequence_number")?;
        }
        Ok(sequence_numbers)
    }
}
