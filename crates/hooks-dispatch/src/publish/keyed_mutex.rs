//! An async mutex for each key, so that no two tenants share one.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::ShareKey;

#[derive(Default)]
pub(super) struct KeyedMutex(parking_lot::Mutex<HashMap<ShareKey, Weak<Mutex<()>>>>);

impl KeyedMutex {
    pub(super) async fn lock(&self, key: ShareKey) -> OwnedMutexGuard<()> {
        self.get_mutex(key).lock_owned().await
    }

    fn get_mutex(&self, key: ShareKey) -> Arc<Mutex<()>> {
        let mut mutexes = self.0.lock();
        if let Some(mutex) = mutexes.get(&key).and_then(Weak::upgrade) {
            return mutex;
        }
        if mutexes.len() == mutexes.capacity() {
            mutexes.retain(|_, mutex| mutex.strong_count() > 0);
            // Leaves room for as many again, which amortizes the scan.
            let used_count = mutexes.len();
            mutexes.reserve(used_count);
        }
        let mutex = Arc::default();
        mutexes.insert(key, Arc::downgrade(&mutex));
        mutex
    }
}
