//! The store that a test runs on, and dispatcher builders for it.

use std::sync::Arc;

use hooks_dispatch::{Builder, Dispatcher, Store};
use hooks_store::testing::{Fault, FaultyStore};
use hooks_test_support::store_fixture::{StoreFixture, StoreKind, TempStorage};

/// An empty store that any number of dispatchers can share.
pub(crate) struct Backend {
    pub(crate) store: Arc<dyn Store>,
    _storage: TempStorage,
}

impl From<StoreFixture> for Backend {
    fn from(fixture: StoreFixture) -> Self {
        Self { store: fixture.store, _storage: fixture.storage }
    }
}

impl Backend {
    pub(crate) async fn create_in_memory() -> Self {
        StoreFixture::create(StoreKind::Memory).await.into()
    }

    /// Returns a builder for a new node on this store.
    pub(crate) fn create_builder(&self) -> Builder {
        self.create_faulty_builder(|_| None)
    }

    /// Returns a builder for a new node whose store calls fail as `select_fault` returns for each
    /// method name.
    pub(crate) fn create_faulty_builder(
        &self,
        select_fault: impl Fn(&'static str) -> Option<Fault> + Send + Sync + 'static,
    ) -> Builder {
        Dispatcher::builder(FaultyStore::new(self.store.clone(), select_fault))
            .master_key([1; 32].into())
    }
}
