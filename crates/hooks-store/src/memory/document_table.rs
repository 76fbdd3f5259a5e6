//! The documents of the in-memory store, indexed by id and by expiry.

use std::collections::{BTreeMap, BTreeSet};

use hooks_core::Timestamp;

use crate::{Document, DocumentId, Revision};

#[derive(Default)]
pub(super) struct DocumentTable {
    pub(super) by_id: BTreeMap<DocumentId, Document>,
    pub(super) by_expiry: BTreeSet<(Timestamp, DocumentId)>,
    last_revision: Revision,
}

impl DocumentTable {
    pub(super) fn put(&mut self, document: &Document) -> Option<Revision> {
        if self.get_revision(&document.id) != document.revision {
            return None;
        }
        self.remove(&document.id);
        self.last_revision += 1;
        let revision = self.last_revision;
        self.by_expiry.extend(document.expires_at.map(|at| (at, document.id.clone())));
        self.by_id.insert(document.id.clone(), Document { revision, ..document.clone() });
        Some(revision)
    }

    pub(super) fn remove(&mut self, id: &DocumentId) -> bool {
        let Some(Document { id, expires_at, .. }) = self.by_id.remove(id) else { return false };
        if let Some(expires_at) = expires_at {
            self.by_expiry.remove(&(expires_at, id));
        }
        true
    }

    pub(super) fn remove_all(&mut self, ids: Vec<DocumentId>) -> usize {
        ids.iter().filter(|id| self.remove(id)).count()
    }

    pub(super) fn get_revision(&self, id: &DocumentId) -> Revision {
        self.by_id.get(id).map_or(0, |document| document.revision)
    }
}
