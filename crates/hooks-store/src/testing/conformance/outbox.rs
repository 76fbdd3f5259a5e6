//! The optional capability `outbox`.

use std::sync::Arc;

use hooks_core::queue::QueueKind;
use hooks_core::{EndpointId, Event, EventId, StoredEvent, TenantId, TenantRef};

use super::fixture::*;
use crate::outbox::{MAX_PAYLOAD_BYTES, Rejection};
use crate::{AppendResult, Result, Revision, RoutedEvent, TenantRecord};

async fn write_event(
    fixture: &ConformanceFixture,
    tenant: i64,
    event: Event,
) -> Result<Result<EventId, Rejection>> {
    fixture.outbox()?.write_outbox(&TenantId(tenant).into(), &event).await
}

async fn expect_accepted(
    fixture: &ConformanceFixture,
    tenant: i64,
    event: Event,
) -> Result<EventId> {
    Ok(write_event(fixture, tenant, event).await?.expect("the event is accepted"))
}

async fn list_outbox_ids(fixture: &ConformanceFixture) -> Result<Vec<EventId>> {
    Ok(fixture
        .outbox()?
        .read_outbox(NO_LIMIT, usize::MAX)
        .await?
        .iter()
        .map(|stored| stored.id)
        .collect())
}

/// Returns the first `limit` events of the outbox, routed to endpoint 1.
async fn read_routed_page(
    fixture: &ConformanceFixture,
    limit: usize,
    revision: Revision,
) -> Result<Vec<RoutedEvent>> {
    let route = |event| RoutedEvent {
        event,
        revision,
        endpoints: vec![EndpointId(1)],
        routing: build_routing(),
    };
    Ok(fixture.outbox()?.read_outbox(limit, usize::MAX).await?.into_iter().map(route).collect())
}

pub async fn an_event_is_routed_as_it_was_written(fixture: ConformanceFixture) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let full = Event::new("a.b", &b"\xff\xfe\0"[..]).content_type("x/y").topic("/é\"\\").topic("b");
    let full = full.ordering_key("é");
    let events = [full.idempotency_key("k").uid("u").deliver_at(get_time(9)), Event::new("a", "")];
    for (event, queue) in events.into_iter().zip([QueueKind::Scheduled, QueueKind::Ready]) {
        let id = expect_accepted(&fixture, 1, event.clone()).await?;
        let routed = expect_one(read_routed_page(&fixture, NO_LIMIT, revision).await?);
        let created_at = routed.event.created_at;
        let stored = Some(Arc::new(StoredEvent { id, tenant: TenantId(1), created_at, event }));
        assert_eq!(fixture.outbox()?.get_outbox_event(id).await?, stored);
        assert_eq!(fixture.get_events(&[id]).await?, [None]);

        let sequence_number =
            expect_one(fixture.outbox()?.route_outbox(std::slice::from_ref(&routed)).await?);
        assert_eq!(
            fixture.read_queue(1, queue).await?,
            [routed.to_queued_delivery(sequence_number.expect("it is stored"))]
        );
        assert_eq!(fixture.get_events(&[id]).await?, [stored]);
        assert_eq!(expect_one(fixture.get_summaries(&[id]).await?).routing, Some(build_routing()));
        assert_eq!(fixture.outbox()?.get_outbox_event(id).await?, None);
    }
    assert_eq!(
        list_updated_endpoints(&fixture.join_worker().await?.claim_leases(NO_LIMIT).await?),
        [1]
    );
    Ok(())
}

pub async fn a_rejected_event_is_not_stored(fixture: ConformanceFixture) -> Result<()> {
    fixture.put_tenant(&TenantRecord { uid: Some("acme".into()), ..build_tenant(1) }).await?;
    // Text is a uid, even if it spells the id of a tenant that exists.
    let uids = ["Acme", "ac\0me", &TenantId(1).to_string()].map(TenantRef::from);
    for tenant in uids.into_iter().chain([TenantId(2).into()]) {
        let rejection = Rejection::UnknownTenant(tenant.to_string());
        assert_eq!(fixture.outbox()?.write_outbox(&tenant, &build_event()).await?, Err(rejection));
    }
    let secret = build_event().header("x-token", "secret").expect("a header");
    assert_eq!(write_event(&fixture, 1, secret).await?, Err(Rejection::Headers));
    let large = Event::new("a", vec![0; MAX_PAYLOAD_BYTES + 1]);
    assert!(matches!(write_event(&fixture, 1, large).await?, Err(Rejection::Invalid(_))));

    let first = fixture
        .outbox()?
        .write_outbox(&"acme".into(), &build_event().uid("u"))
        .await?
        .expect("a known uid");
    let second = build_event().idempotency_key("k");
    assert_eq!(
        write_event(&fixture, 1, second.clone().uid("u")).await?,
        Err(Rejection::UidTaken("u".into()))
    );
    let second = expect_accepted(&fixture, 1, second).await?;
    assert_eq!(list_outbox_ids(&fixture).await?, [first, second]);
    Ok(())
}

pub async fn pages_by_tenant_have_the_first_events_of_each(
    fixture: ConformanceFixture,
) -> Result<()> {
    for tenant in 1..=3 {
        fixture.create_tenant(tenant, &[]).await?;
    }
    let mut ids = Vec::new();
    for tenant in [2, 2, 2, 3, 1, 2] {
        ids.push(expect_accepted(&fixture, tenant, Event::new("a", "0123456789")).await?);
    }
    for (after, limit, max_bytes, indexes) in [
        (0, 9, 1000, &[4, 0, 1, 3][..]),
        (1, 9, 1000, &[0, 1, 3]),
        (3, 9, 1000, &[]),
        (0, 2, 1000, &[4, 0]),
        (0, 9, 21, &[4, 0, 1]),
    ] {
        let page =
            fixture.outbox()?.read_outbox_by_tenant(TenantId(after), 2, limit, max_bytes).await?;
        let expected = Vec::from_iter(indexes.iter().map(|index| ids[*index]));
        assert_eq!(Vec::from_iter(page.iter().map(|stored| stored.id)), expected);
    }
    Ok(())
}

pub async fn pages_are_in_order_and_bounded(fixture: ConformanceFixture) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let mut ids = Vec::new();
    for _ in 0..9 {
        ids.push(expect_accepted(&fixture, 1, Event::new("a", "0123456789")).await?);
    }
    for (limit, bytes, count) in [(4, 1000, 4), (9, 1, 1), (9, 20, 2), (9, 21, 3), (0, 1, 0)] {
        assert_eq!(
            fixture.outbox()?.read_outbox(limit, bytes).await?.len(),
            count,
            "{limit} in {bytes}"
        );
    }
    for routed in [0, 4, 8] {
        assert_eq!(list_outbox_ids(&fixture).await?, ids[routed..]);
        fixture.outbox()?.route_outbox(&read_routed_page(&fixture, 4, revision).await?).await?;
    }
    let queue = fixture.read_queue(1, QueueKind::Ready).await?;
    assert_eq!(Vec::from_iter(queue.iter().map(|queued| queued.key.event)), ids);
    Ok(())
}

pub async fn keys_are_shared_with_appends(fixture: ConformanceFixture) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    fixture.create_tenant(2, &[]).await?;
    let keyed = || build_event().topic("/é\"").idempotency_key("k").uid("u").ordering_key("o");
    let first = expect_accepted(&fixture, 1, keyed()).await?;
    // Before and after the event is routed.
    for _ in 0..2 {
        assert_eq!(write_event(&fixture, 1, keyed().deliver_at(get_time(5))).await?, Ok(first));
        let mut payload = keyed();
        let mut event_type = keyed();
        (payload.payload, event_type.event_type) = ("other".into(), "other".into());
        let settings = [keyed().topic("b"), keyed().content_type("x/y"), keyed().uid("v")];
        for other in settings.into_iter().chain([payload, event_type, keyed().ordering_key("p")]) {
            assert_eq!(
                write_event(&fixture, 1, other).await?,
                Err(Rejection::IdempotencyConflict(first))
            );
        }
        assert_eq!(
            write_event(&fixture, 1, build_event().uid("u")).await?,
            Err(Rejection::UidTaken("u".into()))
        );
        let again = [keyed(), build_event().uid("u")]
            .map(|event| fixture.route_at_revision(revision, 1, &[], event));
        let results = [AppendResult::Duplicate(first), AppendResult::UidTaken(first)];
        assert_eq!(fixture.append(&again).await?, results);
        fixture
            .outbox()?
            .route_outbox(&read_routed_page(&fixture, NO_LIMIT, revision).await?)
            .await?;
    }
    assert_ne!(expect_accepted(&fixture, 2, keyed()).await?, first);

    let appended = fixture.route_at_revision(
        revision,
        1,
        &[],
        build_event().topic("/é\"").idempotency_key("l"),
    );
    fixture.append_event(&appended).await?;
    assert_eq!(
        write_event(&fixture, 1, appended.event.event.clone()).await?,
        Ok(appended.event.id)
    );
    fixture.erase_payload(TenantId(1), appended.event.id, get_time(1)).await?;
    assert_eq!(
        write_event(&fixture, 1, appended.event.event.clone()).await?,
        Ok(appended.event.id)
    );
    Ok(())
}

pub async fn a_stale_event_remains_and_an_orphan_is_deleted(
    fixture: ConformanceFixture,
) -> Result<()> {
    let old = fixture.create_tenant(1, &[1]).await?;
    fixture.create_tenant(2, &[2]).await?;
    let stale = expect_accepted(&fixture, 1, build_event()).await?;
    let orphan = expect_accepted(&fixture, 2, build_event().idempotency_key("k")).await?;
    let new = fixture.rewrite_endpoint(1, 1).await?;
    fixture.remove_tenant(TenantId(2)).await?;

    assert_eq!(
        fixture.outbox()?.route_outbox(&read_routed_page(&fixture, NO_LIMIT, old).await?).await?,
        [None, None]
    );
    assert_eq!(list_outbox_ids(&fixture).await?, [stale]);
    assert_eq!(fixture.get_events(&[stale, orphan]).await?, [None, None]);
    assert!(
        expect_one(
            fixture
                .outbox()?
                .route_outbox(&read_routed_page(&fixture, NO_LIMIT, new).await?)
                .await?
        )
        .is_some()
    );
    Ok(())
}

pub async fn racing_calls_write_and_route_each_event_once(
    fixture: ConformanceFixture,
) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let writer = async |fixture: ConformanceFixture, index: i64| {
        expect_accepted(&fixture, 1, build_event().idempotency_key((index % 4).to_string())).await
    };
    let mut ids = collect_sorted(fixture.run_concurrently(writer).await?);
    ids.dedup();
    assert_eq!((ids.len(), collect_sorted(list_outbox_ids(&fixture).await?)), (4, ids));

    let all = read_routed_page(&fixture, NO_LIMIT, revision).await?;
    let router = |fixture: ConformanceFixture, index: i64| {
        let some = all[..=index as usize % 4].to_vec();
        async move { fixture.outbox()?.route_outbox(&some).await }
    };
    assert_eq!(fixture.run_concurrently(router).await?.into_iter().flatten().flatten().count(), 4);
    let queue = fixture.read_queue(1, QueueKind::Ready).await?;
    assert!(queue.iter().map(|queued| queued.key.event).eq(all.iter().map(|r| r.event.id)));
    Ok(())
}
