//! Sealed documents.

use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{Error, SealedDocument, Seek, TenantConfig};
use hooks_store::Document;

use super::RESEAL_TIME;
use crate::backend::Backend;

test_every_store!(kinds_and_owners_are_isolated, an_expired_document_behaves_as_removed);

async fn kinds_and_owners_are_isolated(backend: Backend) {
    let dispatcher = backend.create_builder().build().await.unwrap();
    let acme = dispatcher.tenant("acme");
    assert!(matches!(acme.documents("a").await, Err(Error::UnknownTenant(_))));
    dispatcher.create_tenant(TenantConfig::new("acme")).await.unwrap();
    let owned = acme.documents("a").await.unwrap();
    let all = [acme.global_documents("a"), acme.global_documents("ab"), owned];
    for (n, documents) in all.iter().enumerate() {
        assert!(documents.put(&SealedDocument::new("", n.to_string())).await.unwrap().is_some());
        assert_eq!(documents.put(&SealedDocument::new("", "again")).await.unwrap(), None);
    }
    for (n, documents) in all.iter().enumerate() {
        let document = documents.get("").await.unwrap().unwrap();
        assert_eq!(document.body, n.to_string());
        assert_eq!(documents.list(Seek::newest(9)).await.unwrap(), [document]);
    }
    let too_long = SealedDocument::new("k".repeat(1025), "");
    assert!(matches!(all[0].put(&too_long).await, Err(Error::Invalid(_))));

    let stored = backend.store.list_all_documents("sealed", None, 9).await.unwrap();
    let swapped = Document { body: stored[0].body.clone(), ..stored[2].clone() };
    backend.store.put_document(&swapped).await.unwrap();
    assert!(matches!(all[2].get("").await, Err(Error::Unreadable(_))));
    assert!(all[2].remove("", None).await.unwrap());
    assert_eq!(all[2].get("").await.unwrap(), None);
}

async fn an_expired_document_behaves_as_removed(backend: Backend) {
    let kit = TestKit::with(backend.create_builder()).await.unwrap();
    kit.worker.abort().await;
    let notes = kit.dispatcher.global_documents("note");
    let expiry = kit.dispatcher.now() + RESEAL_TIME;
    for key in ["a", "B", "C", "D", "e", "F", "g"] {
        let mut note = SealedDocument::new(key.to_lowercase(), "");
        note.expires_at = (note.key != key).then_some(expiry);
        notes.put(&note).await.unwrap();
    }
    let list_keys = async |seek| -> String {
        notes.list(seek).await.unwrap().into_iter().map(|note| note.key).collect()
    };
    assert_eq!(list_keys(Seek::oldest(9)).await, "abcdefg");
    kit.clock.set(expiry);
    assert_eq!(list_keys(Seek::oldest(2)).await, "ae");
    assert_eq!(list_keys(Seek::newest(2).before("g")).await, "ea");
    assert_eq!(list_keys(Seek::oldest(1).after("e")).await, "g");
    assert_eq!(notes.get("b").await.unwrap(), None);
    assert!(notes.put(&SealedDocument::new("b", "new")).await.unwrap().is_some());
    assert_eq!(notes.get("b").await.unwrap().unwrap().body, "new");
}
