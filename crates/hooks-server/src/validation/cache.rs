//! The compiled schemas of recently published event types, within a limit in bytes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hooks_dispatch::Timestamp;
use parking_lot::RwLock;

use super::schema::CompiledSchema;

/// The time after which the store is read again. An unchanged schema is not compiled again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// The size of an entry without a schema, including the longest name.
const ENTRY_BYTES: usize = 384;

#[derive(Clone, Debug)]
pub(crate) struct CachedSchema {
    /// The hash of the schema's JSON, which identifies its version.
    pub(crate) hash: String,
    pub(crate) compiled: Arc<CompiledSchema>,
}

#[derive(Debug)]
pub(crate) struct SchemaCache {
    max_bytes: usize,
    state: RwLock<CacheState>,
}

#[derive(Debug, Default)]
struct CacheState {
    entries: HashMap<String, Entry>,
    size_bytes: usize,
    /// Incremented by each change to an event type, so that a read which began earlier is stale.
    generation: u64,
}

#[derive(Debug)]
struct Entry {
    /// `None` if the event type is not validated.
    schema: Option<CachedSchema>,
    read_at: Timestamp,
    generation: u64,
}

impl Entry {
    fn size_bytes(&self) -> usize {
        ENTRY_BYTES + self.schema.as_ref().map_or(0, |schema| schema.compiled.size_bytes())
    }
}

impl SchemaCache {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, state: RwLock::default() }
    }

    /// Returns the schema of the event type `name`, or `None` if it is not validated. If the store
    /// must be read, the error is the generation to pass to [`insert`](Self::insert).
    pub(crate) fn get_fresh(
        &self,
        name: &str,
        now: Timestamp,
    ) -> Result<Option<Arc<CompiledSchema>>, u64> {
        let state = self.state.read();
        match state.entries.get(name) {
            Some(Entry { schema, read_at, generation })
                if *generation == state.generation
                    && (*read_at..*read_at + REFRESH_INTERVAL).contains(&now) =>
            {
                Ok(schema.as_ref().map(|schema| schema.compiled.clone()))
            }
            _ => Err(state.generation),
        }
    }

    /// Returns the schema of `name`, however old, if it has `hash`.
    pub(crate) fn find_version(&self, name: &str, hash: &str) -> Option<CachedSchema> {
        self.state.read().entries.get(name)?.schema.clone().filter(|schema| schema.hash == hash)
    }

    pub(crate) fn insert(
        &self,
        name: &str,
        schema: Option<CachedSchema>,
        read_at: Timestamp,
        generation: u64,
    ) {
        let entry = Entry { schema, read_at, generation };
        let mut state = self.state.write();
        let mut removed = Vec::from_iter(state.remove(name));
        if state.size_bytes + entry.size_bytes() > self.max_bytes {
            // Evict an extra eighth, so that the entries are not sorted at each insertion.
            let target_bytes = (self.max_bytes / 8 * 7).saturating_sub(entry.size_bytes());
            removed.extend(state.evict_entries(target_bytes));
        }
        state.size_bytes += entry.size_bytes();
        state.entries.insert(name.to_owned(), entry);
        // Freeing a schema is slow, so it happens outside the lock.
        drop(state);
        drop(removed);
    }

    /// Makes every entry stale after a change to the event type `name`, without discarding what is
    /// compiled. `new_schema` is kept for the next read, if the change compiled one.
    pub(crate) fn invalidate(&self, name: &str, new_schema: Option<CachedSchema>, now: Timestamp) {
        if new_schema.is_some() {
            // Generations only rise, so 0 is stale from the increment below onwards.
            self.insert(name, new_schema, now, 0);
        }
        self.state.write().generation += 1;
    }
}

impl CacheState {
    fn remove(&mut self, name: &str) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        self.size_bytes -= entry.size_bytes();
        Some(entry)
    }

    /// Removes entries down to `target_bytes`: first those without a schema, oldest first.
    fn evict_entries(&mut self, target_bytes: usize) -> Vec<Entry> {
        let mut candidates = Vec::new();
        for (name, entry) in &self.entries {
            candidates.push((entry.schema.is_some(), entry.read_at, name.clone()));
        }
        candidates.sort_unstable();
        let mut evicted = Vec::new();
        for (.., name) in candidates {
            if self.size_bytes <= target_bytes {
                break;
            }
            evicted.extend(self.remove(&name));
        }
        evicted
    }
}
