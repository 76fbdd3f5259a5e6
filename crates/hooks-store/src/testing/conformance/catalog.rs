//! Tenants, endpoints, revisions and snapshots.

use std::collections::BTreeSet;

use bytes::Bytes;
use hooks_core::queue::QueueKind;
use hooks_core::{EndpointId, Health, TenantId};

use super::fixture::*;
use crate::{EndpointRecord, Result, Seek, Snapshot, TenantRecord, WriteResult};

fn build_tenant_with_uid(id: i64, uid: &str) -> TenantRecord {
    TenantRecord { uid: Some(uid.into()), ..build_tenant(id) }
}

fn build_endpoint_with_uid(tenant: i64, id: i64, uid: &str) -> EndpointRecord {
    EndpointRecord { uid: Some(uid.into()), ..build_endpoint(tenant, id) }
}

pub async fn an_empty_store_has_nothing(fixture: ConformanceFixture) -> Result<()> {
    for id in [i64::MIN, -1, 0, 1, i64::MAX] {
        assert_eq!(fixture.get_snapshot(id, 0).await?, Snapshot::Missing);
        assert!(!fixture.remove_tenant(TenantId(id)).await?);
        assert!(!fixture.remove_endpoint(TenantId(id), EndpointId(id)).await?);
        assert_eq!(fixture.list_endpoints(TenantId(id), Seek::oldest(NO_LIMIT)).await?, []);
        assert_eq!(fixture.count_endpoints(TenantId(id)).await?, 0);
        assert_eq!(fixture.read_queue(id, QueueKind::Ready).await?, []);
    }
    for uid in ["", "a", "a\0b"] {
        assert_eq!(fixture.find_tenant(uid).await?, None);
        assert_eq!(fixture.find_endpoint(TenantId(1), uid).await?, None);
        assert_eq!(fixture.find_event(TenantId(1), uid).await?, None);
    }
    assert_eq!(fixture.list_tenants(Seek::newest(NO_LIMIT)).await?, []);
    Ok(())
}

pub async fn records_round_trip(fixture: ConformanceFixture) -> Result<()> {
    for (id, document) in [(1, Bytes::new()), (i64::MAX, (0..=255).collect())] {
        let tenant = TenantRecord { document: document.clone(), ..build_tenant(id) };
        assert_eq!(fixture.put_tenant(&tenant).await?, WriteResult::Written(1));
        assert_eq!(fixture.get_tenant(id).await?, TenantRecord { revision: 1, ..tenant });
        let endpoint = EndpointRecord { document, ..build_endpoint_with_uid(id, id, "main") };
        let revision = expect_written(fixture.put_endpoint(&endpoint).await?);
        assert_eq!(fixture.get_endpoint(id, id).await?, EndpointRecord { revision, ..endpoint });
    }
    Ok(())
}

pub async fn every_write_increases_the_revision(fixture: ConformanceFixture) -> Result<()> {
    let created = fixture.create_tenant(1, &[1, 2]).await?;
    let other_tenant = fixture.create_tenant(2, &[3]).await?;
    let tenant = TenantRecord { document: "new".into(), ..fixture.get_tenant(1).await? };
    let tenant_changed = expect_written(fixture.put_tenant(&tenant).await?);
    let endpoint = EndpointRecord { document: "new".into(), ..fixture.get_endpoint(1, 1).await? };
    let endpoint_changed = expect_written(fixture.put_endpoint(&endpoint).await?);
    assert!(fixture.remove_endpoint(TenantId(1), EndpointId(2)).await?);
    let removed = fixture.get_revision(1).await?;

    let revisions = [1, created, tenant_changed, endpoint_changed, removed];
    assert!(revisions.is_sorted_by(|earlier, later| earlier < later), "{revisions:?}");
    assert_eq!(fixture.get_revision(2).await?, other_tenant);
    assert_eq!(fixture.get_tenant(1).await?, TenantRecord { revision: removed, ..tenant });
    assert_eq!(
        fixture.get_endpoint(1, 1).await?,
        EndpointRecord { revision: endpoint_changed, ..endpoint }
    );
    assert_eq!(fixture.count_endpoints(TenantId(1)).await?, 1);
    Ok(())
}

pub async fn stale_writes_change_nothing(fixture: ConformanceFixture) -> Result<()> {
    let current = fixture.create_tenant(1, &[1, 2]).await?;
    let own = fixture.get_endpoint(1, 1).await?.revision;
    fixture.create_tenant(2, &[]).await?;
    let everything = [(TenantId(1), 0), (TenantId(2), 0), (TenantId(9), 0)];
    let before = fixture.get_snapshots(&everything, usize::MAX).await?;
    for (id, revision) in [(1, 0), (1, own), (1, current + 1), (9, 1)] {
        let tenant = TenantRecord { revision, ..build_tenant_with_uid(id, "new") };
        assert_eq!(fixture.put_tenant(&tenant).await?, WriteResult::Stale, "{tenant:?}");
    }
    // Taken id, the tenant's revision for its own, absent, no tenant, and another tenant's twice.
    for (tenant, id, revision) in
        [(1, 1, 0), (1, 1, current), (1, 9, own), (9, 9, 0), (2, 1, 0), (2, 1, own)]
    {
        let endpoint = EndpointRecord { revision, ..build_endpoint_with_uid(tenant, id, "new") };
        assert_eq!(
            fixture.put_endpoint(&endpoint).await?,
            WriteResult::Stale,
            "{tenant}: {endpoint:?}"
        );
    }
    assert!(!fixture.remove_endpoint(TenantId(2), EndpointId(1)).await?);
    assert!(!fixture.remove_endpoint(TenantId(1), EndpointId(9)).await?);
    assert_eq!(fixture.get_snapshots(&everything, usize::MAX).await?, before);
    Ok(())
}

pub async fn a_tenant_uid_has_one_owner(fixture: ConformanceFixture) -> Result<()> {
    fixture.put_tenant(&build_tenant_with_uid(1, "a")).await?;
    assert_eq!(fixture.put_tenant(&build_tenant_with_uid(2, "a")).await?, WriteResult::UidTaken);
    assert_eq!(fixture.put_tenant(&build_tenant_with_uid(2, "b")).await?, WriteResult::Written(1));
    let rename = |id, revision, uid| TenantRecord { revision, ..build_tenant_with_uid(id, uid) };
    assert_eq!(fixture.put_tenant(&rename(2, 1, "a")).await?, WriteResult::UidTaken);
    let revision = expect_written(fixture.put_tenant(&rename(1, 1, "a")).await?);
    expect_written(fixture.put_tenant(&rename(1, revision, "c")).await?);
    expect_written(fixture.put_tenant(&rename(2, 1, "a")).await?);
    assert_eq!(fixture.find_tenant("a").await?, Some(TenantId(2)));
    assert_eq!(fixture.find_tenant("b").await?, None);
    fixture.remove_tenant(TenantId(2)).await?;
    assert_eq!(fixture.put_tenant(&build_tenant_with_uid(3, "a")).await?, WriteResult::Written(1));
    Ok(())
}

pub async fn an_endpoint_uid_has_one_owner_in_its_tenant(
    fixture: ConformanceFixture,
) -> Result<()> {
    fixture.create_tenant(1, &[]).await?;
    fixture.create_tenant(2, &[]).await?;
    expect_written(fixture.put_endpoint(&build_endpoint_with_uid(1, 1, "a")).await?);
    expect_written(fixture.put_endpoint(&build_endpoint_with_uid(2, 2, "a")).await?);
    assert_eq!(
        fixture.put_endpoint(&build_endpoint_with_uid(1, 3, "a")).await?,
        WriteResult::UidTaken
    );
    let revision = fixture.rewrite_endpoint(1, 1).await?;
    assert_eq!(fixture.find_endpoint(TenantId(2), "a").await?, Some(EndpointId(2)));
    let revision = expect_written(
        fixture.put_endpoint(&EndpointRecord { revision, ..build_endpoint(1, 1) }).await?,
    );
    expect_written(fixture.put_endpoint(&build_endpoint_with_uid(1, 3, "a")).await?);
    let rename = EndpointRecord { revision, ..build_endpoint_with_uid(1, 1, "a") };
    assert_eq!(fixture.put_endpoint(&rename).await?, WriteResult::UidTaken);
    fixture.remove_endpoint(TenantId(1), EndpointId(3)).await?;
    assert_eq!(fixture.find_endpoint(TenantId(1), "a").await?, None);
    expect_written(fixture.put_endpoint(&rename).await?);
    Ok(())
}

pub async fn uids_are_compared_byte_for_byte(fixture: ConformanceFixture) -> Result<()> {
    for (id, uid) in (1..).zip(list_unusual_keys()) {
        assert_eq!(
            fixture.put_tenant(&build_tenant_with_uid(id, &uid)).await?,
            WriteResult::Written(1),
            "{uid}"
        );
        expect_written(fixture.put_endpoint(&build_endpoint_with_uid(1, id, &uid)).await?);
    }
    for (id, uid) in (1..).zip(list_unusual_keys()) {
        assert_eq!(fixture.find_tenant(&uid).await?, Some(TenantId(id)));
        assert_eq!(fixture.find_endpoint(TenantId(1), &uid).await?, Some(EndpointId(id)));
        assert_eq!(fixture.get_tenant(id).await?.uid, Some(uid));
    }
    Ok(())
}

pub async fn one_of_many_racing_writes_wins(fixture: ConformanceFixture) -> Result<()> {
    let count =
        |all: &[WriteResult], expected| all.iter().filter(|result| **result == expected).count();
    let all = fixture
        .run_concurrently(|fixture, _| async move { fixture.put_tenant(&build_tenant(99)).await })
        .await?;
    assert_eq!((count(&all, WriteResult::Written(1)), count(&all, WriteResult::Stale)), (1, 15));
    let all = fixture
        .run_concurrently(|fixture, index| async move {
            fixture.put_tenant(&build_tenant_with_uid(index, "a")).await
        })
        .await?;
    assert_eq!((count(&all, WriteResult::Written(1)), count(&all, WriteResult::UidTaken)), (1, 15));
    let put = |fixture: ConformanceFixture, endpoint| async move {
        fixture.put_endpoint(&endpoint).await
    };
    let all = fixture
        .run_concurrently(|fixture, index| put(fixture, build_endpoint_with_uid(99, index, "a")))
        .await?;
    let written = WriteResult::Written(fixture.get_revision(99).await?);
    assert_eq!((count(&all, written), count(&all, WriteResult::UidTaken)), (1, 15));
    let all = fixture
        .run_concurrently(|fixture, index| put(fixture, build_endpoint(99, 100 + index)))
        .await?;
    assert_eq!(BTreeSet::from_iter(all.into_iter().map(expect_written)).len(), 16);
    let read = fixture.get_endpoint(99, 101).await?;
    let all = fixture.run_concurrently(|fixture, _| put(fixture, read.clone())).await?;
    let written = WriteResult::Written(fixture.get_revision(99).await?);
    assert_eq!((count(&all, written), count(&all, WriteResult::Stale)), (1, 15));
    Ok(())
}

pub async fn snapshots_contain_the_changes(fixture: ConformanceFixture) -> Result<()> {
    let created = fixture.create_tenant(1, &[3, 2, 1]).await?;
    let other = fixture.create_tenant(2, &[4]).await?;
    fixture.remove_endpoint(TenantId(1), EndpointId(2)).await?;
    let removed = fixture.get_revision(1).await?;
    let current = fixture.rewrite_endpoint(1, 3).await?;
    let tenant = fixture.get_tenant(1).await?;
    let first = fixture.get_endpoint(1, 1).await?;
    let third = fixture.get_endpoint(1, 3).await?;
    let changed = |endpoints: &[&EndpointRecord], removed: bool| Snapshot::Changed {
        tenant: tenant.clone(),
        endpoints: endpoints.iter().copied().cloned().collect(),
        omitted: Vec::new(),
        remaining: removed.then(|| vec![first.id, third.id]),
        checksum: Snapshot::compute_checksum([first.revision, third.revision]),
    };
    let known =
        [(1, current), (9, 1), (1, removed), (1, created), (1, 0), (2, other), (1, current + 1)]
            .map(|(id, revision)| (TenantId(id), revision));
    let expected = [
        Snapshot::Unchanged,
        Snapshot::Missing,
        changed(&[&third], false),
        changed(&[&third], true),
        changed(&[&first, &third], true),
        Snapshot::Unchanged,
        changed(&[], false),
    ];
    assert_eq!(fixture.get_snapshots(&known, usize::MAX).await?, expected);

    fixture.remove_endpoint(TenantId(2), EndpointId(4)).await?;
    let tenant = fixture.get_tenant(2).await?;
    let remaining = Some(vec![]);
    assert_eq!(
        fixture.get_snapshot(2, other).await?,
        Snapshot::Changed { tenant, endpoints: vec![], omitted: vec![], remaining, checksum: 0 }
    );
    Ok(())
}

pub async fn a_bounded_snapshot_names_every_change(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2, 3]).await?;
    fixture.create_tenant(2, &[4]).await?;
    let mut versions = Vec::new();
    for snapshot in fixture.get_snapshots(&[(TenantId(1), 0), (TenantId(2), 0)], 1).await? {
        let Snapshot::Changed { endpoints, omitted, .. } = snapshot else { panic!("{snapshot:?}") };
        assert!(omitted.is_sorted_by_key(|(id, _)| *id));
        versions.extend(endpoints.iter().map(|endpoint| (endpoint.id, endpoint.version())));
        versions.extend(omitted);
    }
    versions.sort_by_key(|(id, _)| *id);
    let mut expected = Vec::new();
    for (tenant, id) in [(1, 1), (1, 2), (1, 3), (2, 4)] {
        expected.push((EndpointId(id), fixture.get_endpoint(tenant, id).await?.version()));
    }
    assert_eq!(versions, expected);
    Ok(())
}

pub async fn endpoints_are_read_by_id_within_max_bytes(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2, 3]).await?;
    fixture.create_tenant(2, &[4]).await?;
    let newest = fixture.list_endpoint_ids(TenantId(1), Seek::newest(2)).await?;
    assert_eq!(newest, [3, 2].map(EndpointId));

    let ids = [(1, 9), (2, 4), (2, 1), (1, 3), (1, 8)]
        .map(|(tenant, id)| (TenantId(tenant), EndpointId(id)));
    let first = fixture.get_endpoint(2, 4).await?;
    let first_bytes = first.document.len();
    let expected = [None, Some(first), None, Some(fixture.get_endpoint(1, 3).await?), None];
    for (max_bytes, count) in [(1, 2), (first_bytes, 2), (first_bytes + 1, 4), (usize::MAX, 5)] {
        assert_eq!(fixture.get_endpoints(&ids, max_bytes).await?, expected[..count], "{max_bytes}");
    }
    Ok(())
}

pub async fn a_snapshot_is_consistent(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[]).await?;
    let write_and_read = |fixture: ConformanceFixture, index| async move {
        fixture.put_endpoint(&build_endpoint(1, index)).await?;
        fixture.get_snapshot(1, 0).await
    };
    for snapshot in fixture.run_concurrently(write_and_read).await? {
        let Snapshot::Changed { tenant, endpoints, checksum, .. } = snapshot else {
            panic!("{snapshot:?}")
        };
        let revisions = collect_sorted(endpoints.iter().map(|endpoint| endpoint.revision));
        assert_eq!(revisions.last(), Some(&tenant.revision));
        assert_eq!(Snapshot::compute_checksum(revisions), checksum);
    }
    Ok(())
}

pub async fn writes_ignore_health(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    let health = Health { timed_out: true, ..Health::default() };
    fixture
        .put_endpoint(&EndpointRecord { health: health.clone(), ..build_endpoint(1, 2) })
        .await?;
    assert_eq!(fixture.get_endpoint(1, 2).await?.health, Health::default());
    let read_earlier = fixture.get_endpoint(1, 1).await?;
    worker.save_health(1, 1, &health).await?;
    expect_written(fixture.put_endpoint(&read_earlier).await?);
    assert_eq!(fixture.get_endpoint(1, 1).await?.health, health);
    Ok(())
}

pub async fn removal_leaves_events_and_deliveries(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1]).await?;
    fixture.put_endpoint(&build_endpoint_with_uid(1, 2, "a")).await?;
    fixture.create_tenant(2, &[3]).await?;
    let queued = fixture.publish_event(1, &[1, 2]).await?;
    assert!(fixture.remove_endpoint(TenantId(1), EndpointId(1)).await?);
    assert!(fixture.remove_tenant(TenantId(1)).await?);
    assert!(!fixture.remove_tenant(TenantId(1)).await?);

    assert_eq!(fixture.get_snapshot(1, 3).await?, Snapshot::Missing);
    assert_eq!(fixture.find_endpoint(TenantId(1), "a").await?, None);
    assert_eq!(fixture.count_endpoints(TenantId(1)).await?, 0);
    assert_eq!(fixture.count_endpoints(TenantId(2)).await?, 1);
    assert!(expect_one(fixture.get_events(&[queued.key.event]).await?).is_some());
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [queued]);
    let worker = fixture.join_worker().await?;
    assert_eq!(list_updated_endpoints(&worker.claim_leases(NO_LIMIT).await?), [1, 2]);
    assert!(worker.settle(&fixture.build_success_settlement(2, queued)).await?);
    Ok(())
}
