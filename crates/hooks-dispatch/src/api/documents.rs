//! Encrypted key-value storage for code that is built on a dispatcher.

use std::fmt;

use bytes::Bytes;
use hooks_core::{InvalidInput, TenantId, Timestamp};
use hooks_store::{Document, DocumentId, Seek};

use super::paging::limit_page_size;
use crate::records::{SEALED_KIND, read_document};
use crate::{Dispatcher, Error, Result};

const MAX_KEY_BYTES: usize = 1024;
const MAX_BODY_BYTES: usize = 16 << 20;

/// A document whose body is sealed in the store.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SealedDocument {
    /// The document's key, of at most 1 KiB. It is stored unencrypted, so hash a key that is
    /// secret.
    pub key: String,
    /// The document's content, of at most 16 MiB.
    pub body: Bytes,
    /// The time from which reads treat the document as removed, if it expires.
    pub expires_at: Option<Timestamp>,
    /// The revision that was read, or 0 for a new document. Resealing changes it too.
    pub revision: i64,
}

impl SealedDocument {
    /// Creates a document with `key` and `body` that does not expire.
    pub fn new(key: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self { key: key.into(), body: body.into(), expires_at: None, revision: 0 }
    }

    /// Makes the document expire at `time`.
    #[must_use]
    pub fn expires_at(self, time: Timestamp) -> Self {
        Self { expires_at: Some(time), ..self }
    }
}

impl fmt::Debug for SealedDocument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SealedDocument").field("key", &self.key).finish_non_exhaustive()
    }
}

/// The sealed documents of one kind and owner, changed by compare-and-swap.
///
/// ```
/// # use hooks_dispatch::{SealedDocument, testing::TestKit};
/// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
/// # let dispatcher = TestKit::new().await?.dispatcher;
/// let notes = dispatcher.global_documents("note");
/// notes.put(&SealedDocument::new("motto", "first")).await?;
///
/// let mut note = notes.get("motto").await?.expect("it was just put");
/// note.body = "second".into();
/// assert!(notes.put(&note).await?.is_some());
/// assert!(notes.put(&note).await?.is_none(), "it changed since it was read");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct SealedDocuments {
    dispatcher: Dispatcher,
    kind: &'static str,
    tenant: Option<TenantId>,
}

impl Dispatcher {
    /// Returns this tenant's sealed documents of `kind`, which is a short name such as `token`.
    pub async fn documents(&self, kind: &'static str) -> Result<SealedDocuments> {
        let tenant = Some(self.read_tenant_record().await?.id);
        Ok(SealedDocuments { tenant, ..self.global_documents(kind) })
    }

    /// Returns the sealed documents of `kind` that belong to no tenant.
    pub fn global_documents(&self, kind: &'static str) -> SealedDocuments {
        SealedDocuments { dispatcher: self.clone(), kind, tenant: None }
    }
}

impl SealedDocuments {
    /// Returns the document with `key`, unless it is missing or expired.
    pub async fn get(&self, key: &str) -> Result<Option<SealedDocument>> {
        match self.read_stored(key).await?.filter(|stored| self.is_live(stored)) {
            Some(stored) => self.open_document(stored).await.map(Some),
            None => Ok(None),
        }
    }

    /// Creates or replaces `document`, and returns its new revision. Returns `None` without a
    /// change if a new document's key exists, or if the stored revision is no longer that of
    /// `document`.
    pub async fn put(&self, document: &SealedDocument) -> Result<Option<i64>> {
        let SealedDocument { ref key, ref body, expires_at, revision } = *document;
        if key.len() > MAX_KEY_BYTES {
            return Err(
                InvalidInput::from_size("document key", "be at most 1 KiB", key.len()).into()
            );
        }
        if body.len() > MAX_BODY_BYTES {
            return Err(
                InvalidInput::from_size("document body", "be at most 16 MiB", body.len()).into()
            );
        }
        let mut sealed =
            Document { id: self.get_document_id(key), revision, expires_at, body: Bytes::new() };
        self.dispatcher.shared.key_manager.seal_document(&mut sealed, body).await?;
        loop {
            let written =
                self.dispatcher.run_write(self.dispatcher.store().put_document(&sealed)).await?;
            if written.is_some() || revision != 0 {
                return Ok(written);
            }
            // An expired document may still have the key, in which case it is replaced.
            sealed.revision = match self.read_stored(key).await? {
                Some(stored) if self.is_live(&stored) => return Ok(None),
                Some(expired) => expired.revision,
                None => 0,
            };
        }
    }

    /// Removes the document with `key`, and returns whether it did. If `revision` is set, the
    /// document is removed only at that revision.
    pub async fn remove(&self, key: &str, revision: Option<i64>) -> Result<bool> {
        let id = self.get_document_id(key);
        Ok(self
            .dispatcher
            .run_write(self.dispatcher.store().remove_document(&id, revision))
            .await?)
    }

    /// Returns a page of at most 1,000 documents, in byte order of key. `newest_first` reverses
    /// that.
    pub async fn list(&self, seek: Seek<&str>) -> Result<Vec<SealedDocument>> {
        let Seek { after, before, newest_first, limit } = limit_page_size(seek);
        let mut after =
            after.map_or_else(|| self.kind.to_owned(), |key| self.get_document_id(key).key);
        let mut before = before
            .map_or_else(|| format!("{}\x01", self.kind), |key| self.get_document_id(key).key);
        let mut live = Vec::new();
        // Expired documents leave gaps in a page, which further reads fill.
        while live.len() < limit {
            let seek = Seek { after: Some(&*after), before: Some(&*before), newest_first, limit };
            let read = self.dispatcher.store().list_documents(SEALED_KIND, self.tenant, seek);
            let page = self.dispatcher.run_read(read).await?;
            let last = page.get(limit - 1).map(|last| last.id.key.clone());
            live.extend(page.into_iter().filter(|stored| self.is_live(stored)));
            let Some(last) = last else { break };
            if newest_first {
                before = last;
            } else {
                after = last;
            }
        }
        let mut documents = Vec::new();
        for stored in live.into_iter().take(limit) {
            documents.push(self.open_document(stored).await?);
        }
        Ok(documents)
    }

    fn get_document_id(&self, key: &str) -> DocumentId {
        DocumentId::new(SEALED_KIND, self.tenant, format!("{}\0{key}", self.kind))
    }

    async fn read_stored(&self, key: &str) -> Result<Option<Document>> {
        self.dispatcher
            .run_read(read_document(self.dispatcher.store(), &self.get_document_id(key)))
            .await
    }

    fn is_live(&self, stored: &Document) -> bool {
        stored.expires_at.is_none_or(|expiry| self.dispatcher.now() < expiry)
    }

    async fn open_document(&self, stored: Document) -> Result<SealedDocument> {
        let body = self.dispatcher.shared.key_manager.open_document(&stored).await?;
        let Document { id, revision, expires_at, .. } = stored;
        let key = id.key.get(self.kind.len() + 1..).unwrap_or_default().to_owned();
        let body = body.ok_or_else(|| Error::Unreadable(format!("{} {key:?}", self.kind)))?;
        Ok(SealedDocument { key, body: Bytes::copy_from_slice(&body), expires_at, revision })
    }
}
