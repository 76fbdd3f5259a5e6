//! Documents: compare-and-swap, paging and removal.

use bytes::Bytes;
use hooks_core::{TenantId, Timestamp};
use tokio::task::JoinSet;

use super::fixture::*;
use crate::{Document, DocumentId, Result, Seek};

/// In order.
const OWNERS: [Option<i64>; 4] = [None, Some(i64::MIN), Some(0), Some(i64::MAX)];
/// In order of bytes.
const KEYS: [&str; 6] = ["", "B", "a", "a\0", "é", "\u{10ffff}"];

fn build_document(kind: &'static str, tenant: Option<i64>, key: &str) -> Document {
    Document::new(DocumentId::new(kind, tenant.map(TenantId), key), key.to_owned())
}

async fn put_document(fixture: &ConformanceFixture, document: Document) -> Result<Document> {
    let revision = fixture.put_document(&document).await?.expect("the revision matches");
    Ok(Document { revision, ..document })
}

/// Creates every key for every owner, in three kinds. Returns those of the middle kind, in order.
async fn create_documents(fixture: &ConformanceFixture) -> Result<Vec<Document>> {
    let mut all = Vec::new();
    for kind in ["a", "b", "c"] {
        for (tenant, key) in OWNERS.into_iter().flat_map(|owner| KEYS.map(|key| (owner, key))) {
            all.push(put_document(fixture, build_document(kind, tenant, key)).await?);
        }
    }
    all.retain(|document| document.id.kind == "b");
    Ok(all)
}

pub async fn documents_round_trip(fixture: ConformanceFixture) -> Result<()> {
    let long: String = (0..).flat_map(char::from_u32).step_by(7).take(700).collect();
    let key = format!("{long}{}", "x".repeat(DocumentId::MAX_KEY_BYTES - long.len()));
    let body = (0..=255).collect();
    let expires_at = Some(Timestamp::MAX);
    let full =
        put_document(&fixture, Document { body, expires_at, ..build_document("a", Some(1), &key) })
            .await?;
    let empty =
        put_document(&fixture, Document { body: Bytes::new(), ..build_document("a", None, "") })
            .await?;
    let ids =
        [&full, &build_document("a", Some(0), ""), &empty, &full].map(|found| found.id.clone());
    assert_eq!(
        fixture.get_documents(&ids).await?,
        [Some(full.clone()), None, Some(empty), Some(full)]
    );
    assert_eq!(fixture.get_documents(&[]).await?, []);
    Ok(())
}

pub async fn a_revision_permits_one_write(fixture: ConformanceFixture) -> Result<()> {
    let new = build_document("a", None, "key");
    assert_eq!(fixture.put_document(&Document { revision: 1, ..new.clone() }).await?, None);
    let first = put_document(&fixture, new.clone()).await?;
    let second =
        put_document(&fixture, Document { body: "second".into(), ..first.clone() }).await?;
    for stale in [&new, &first] {
        assert_eq!(fixture.put_document(stale).await?, None);
        assert!(!fixture.remove_document(&new.id, Some(stale.revision)).await?);
    }
    assert_eq!(
        fixture.list_all_documents("a", None, NO_LIMIT).await?,
        std::slice::from_ref(&second)
    );
    assert!(fixture.remove_document(&new.id, Some(second.revision)).await?);
    assert!(!fixture.remove_document(&new.id, None).await?);

    put_document(&fixture, new.clone()).await?;
    for removed_version in [first, second] {
        assert_eq!(fixture.put_document(&removed_version).await?, None);
    }
    assert!(fixture.remove_document(&new.id, None).await?);
    Ok(())
}

pub async fn one_of_many_racing_puts_wins(fixture: ConformanceFixture) -> Result<()> {
    for read in [
        build_document("a", None, "new"),
        put_document(&fixture, build_document("a", None, "old")).await?,
    ] {
        let racer = |(fixture, read): (ConformanceFixture, Document)| async move {
            fixture.put_document(&read).await
        };
        let racers: JoinSet<_> =
            std::iter::repeat_n((fixture.clone(), read), 8).map(racer).collect();
        let written = racers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        assert_eq!(written.into_iter().flatten().count(), 1);
    }
    Ok(())
}

pub async fn documents_are_paged_by_key(fixture: ConformanceFixture) -> Result<()> {
    for own in create_documents(&fixture).await?.chunks(KEYS.len()) {
        for (seek, expected) in [
            (Seek::oldest(usize::MAX), &[0, 1, 2, 3, 4, 5][..]),
            (Seek::newest(2), &[5, 4]),
            (Seek::oldest(2).after(""), &[1, 2]),
            (Seek::newest(NO_LIMIT).after("a").before("\u{10ffff}"), &[4, 3]),
            (Seek::oldest(NO_LIMIT).after("é").before("a"), &[]),
            (Seek::newest(NO_LIMIT).before(""), &[]),
            (Seek::oldest(0), &[]),
        ] {
            let expected: Vec<_> = expected.iter().map(|&index| own[index].clone()).collect();
            assert_eq!(
                fixture.list_documents("b", own[0].id.tenant, seek).await?,
                expected,
                "{seek:?}"
            );
        }
    }
    Ok(())
}

pub async fn a_kind_is_paged_across_tenants(fixture: ConformanceFixture) -> Result<()> {
    let all = create_documents(&fixture).await?;
    let mut after = None;
    for expected in all.chunks(5) {
        assert_eq!(fixture.list_all_documents("b", after, 5).await?, expected);
        after = expected.last().map(|last| (last.id.tenant, last.id.key.as_str()));
    }
    assert_eq!(fixture.list_all_documents("b", after, 5).await?, []);
    Ok(())
}

pub async fn expired_documents_are_removed_in_batches(fixture: ConformanceFixture) -> Result<()> {
    let expiring =
        |key, time| Document { expires_at: Some(get_time(time)), ..build_document("a", None, key) };
    for (key, time) in [("1", 1), ("2", 2), ("3", 3)] {
        put_document(&fixture, expiring(key, time)).await?;
    }
    let later = put_document(&fixture, expiring("later", 4)).await?;
    let renewed =
        Document { expires_at: None, ..put_document(&fixture, expiring("spared", 1)).await? };
    let renewed = put_document(&fixture, renewed).await?;
    for removed in [2, 1, 0] {
        assert_eq!(fixture.remove_expired_documents(get_time(3), 2).await?, removed);
    }
    assert_eq!(fixture.list_all_documents("a", None, NO_LIMIT).await?, [later, renewed]);
    Ok(())
}

pub async fn tenant_documents_are_removed_in_batches(fixture: ConformanceFixture) -> Result<()> {
    let mut others = create_documents(&fixture).await?;
    others.retain(|document| document.id.tenant != Some(TenantId(0)));
    for removed in [10, 8, 0] {
        assert_eq!(fixture.remove_tenant_documents(TenantId(0), 10).await?, removed);
    }
    assert_eq!(fixture.list_all_documents("b", None, NO_LIMIT).await?, others);
    Ok(())
}
