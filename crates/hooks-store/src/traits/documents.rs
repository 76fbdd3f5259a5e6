//! Small records that need no table of their own: tasks, tokens, event types and the like.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use hooks_core::{TenantId, Timestamp};

use crate::{Result, Revision, Seek};

/// The key of a [`Document`]. Ids sort by `kind`, then `tenant` (`None` first), then `key`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DocumentId {
    /// The type of the document, such as `task`.
    pub kind: &'static str,
    /// The tenant that owns the document, if any. The store does not check that it exists.
    pub tenant: Option<TenantId>,
    /// Any text of up to [`MAX_KEY_BYTES`](Self::MAX_KEY_BYTES).
    pub key: String,
}

impl DocumentId {
    /// The key length that every store supports. A store may reject a longer key.
    pub const MAX_KEY_BYTES: usize = 2048;

    /// Creates an id from its parts.
    pub fn new(kind: &'static str, tenant: Option<TenantId>, key: impl Into<String>) -> Self {
        Self { kind, tenant, key: key.into() }
    }
}

/// A stored document.
#[derive(Clone, PartialEq, Eq)]
pub struct Document {
    /// The key of the document.
    pub id: DocumentId,
    /// The document's revision. In a write, the expected revision, or 0 to create the document. An
    /// id never has the same revision twice, even if its document is removed and created again.
    pub revision: Revision,
    /// The time from which [`Documents::remove_expired_documents`] removes the document. Reads
    /// return it until then, so a reader must compare this with its own clock.
    pub expires_at: Option<Timestamp>,
    /// The content, opaque to the store.
    pub body: Bytes,
}

impl Document {
    /// Returns a new document with revision 0 and no expiry.
    pub fn new(id: DocumentId, body: impl Into<Bytes>) -> Self {
        Self { id, revision: 0, expires_at: None, body: body.into() }
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document")
            .field("id", &self.id)
            .field("revision", &self.revision)
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}

/// Opaque documents, changed by compare-and-swap.
///
/// ```
/// use hooks_store::{Document, DocumentId, Documents, MemoryStore};
///
/// # async fn example() -> hooks_store::Result<()> {
/// let store = MemoryStore::new();
/// let task = Document::new(DocumentId::new("task", None, "replay"), "started");
/// assert!(store.put_document(&task).await?.is_some());
/// assert!(store.put_document(&task).await?.is_none(), "revision 0 is now stale");
/// # Ok(())
/// # }
/// ```
#[async_trait]
pub trait Documents {
    /// Returns the document for each of `ids`, in order.
    async fn get_documents(&self, ids: &[DocumentId]) -> Result<Vec<Option<Document>>>;

    /// Creates or replaces a document and returns its new revision. Returns `None` and writes
    /// nothing if the stored revision, 0 for a missing document, differs from `document.revision`.
    async fn put_document(&self, document: &Document) -> Result<Option<Revision>>;

    /// Removes the document `id`, if `revision` matches or is `None`. Returns whether it did.
    async fn remove_document(&self, id: &DocumentId, revision: Option<Revision>) -> Result<bool>;

    /// Returns a page of the documents with `kind` and `tenant`, sorted by key.
    async fn list_documents(
        &self,
        kind: &'static str,
        tenant: Option<TenantId>,
        seek: Seek<&str>,
    ) -> Result<Vec<Document>>;

    /// Returns up to `limit` documents of `kind`, of any tenant or none, sorted by id. If `after`
    /// is given, the page starts after that tenant and key.
    async fn list_all_documents(
        &self,
        kind: &'static str,
        after: Option<(Option<TenantId>, &str)>,
        limit: usize,
    ) -> Result<Vec<Document>>;

    /// Removes up to `limit` documents that expire at or before `now`, and returns their number.
    async fn remove_expired_documents(&self, now: Timestamp, limit: usize) -> Result<usize>;

    /// Removes up to `limit` documents of `tenant`, of any kind, and returns their number.
    async fn remove_tenant_documents(&self, tenant: TenantId, limit: usize) -> Result<usize>;
}
