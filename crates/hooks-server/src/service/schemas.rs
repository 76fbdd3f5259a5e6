//! The operations on the catalog that need JSON Schema validation.

use std::sync::Arc;

use hooks_dispatch::{Event, InvalidInput, SealedDocument};
use serde_json::Value;

use super::event_type::EventType;
use super::event_types::EventTypes;
use crate::documents::{decode_document, encode_json, hash_parts};
use crate::error::{Error, Result};
use crate::validation::{CachedSchema, CompiledSchema};

const MAX_EVENT_TYPE_BYTES: usize = 256 << 10;
/// The size of the schema cache under the default memory budget. It applies to new schemas only.
const MAX_COMPILED_SCHEMA_BYTES: usize = 14 << 20;
/// A larger event type is decoded outside the runtime's threads.
const MAX_INLINE_DECODE_BYTES: usize = 16 << 10;

impl EventTypes<'_> {
    /// Creates or updates the event type `name`. `update` receives the stored or a default entry,
    /// and whether the entry is new. It runs again after a concurrent update.
    pub async fn put(
        self,
        name: &str,
        mut update: impl FnMut(&mut EventType, bool) -> Result<()>,
    ) -> Result<EventType> {
        loop {
            let stored = self.documents().get(name).await?;
            let now = self.server.dispatcher().now();
            let previous = match &stored {
                Some(document) => decode_document(document)?,
                None => EventType { created_at: now, ..EventType::default() },
            };
            let mut entry = previous.clone();
            update(&mut entry, stored.is_none())?;
            name.clone_into(&mut entry.name);
            entry.updated_at = now;
            let mut document = SealedDocument::new(name, encode_json(&entry));
            document.revision = stored.map_or(0, |stored| stored.revision);

            check_event_type(&entry, document.body.len())?;
            let compile = move || Ok::<_, Error>((compile_new_schemas(&entry, &previous)?, entry));
            let (enforced_schema, entry) = self.run_blocking(compile).await?;
            if self.documents().put(&document).await?.is_some() {
                self.server.api_state().schema_cache.invalidate(name, enforced_schema, now);
                return Ok(entry);
            }
        }
    }

    /// Removes the event type `name`, and returns whether it existed.
    pub async fn remove(self, name: &str) -> Result<bool> {
        let is_removed = self.documents().remove(name, None).await?;
        self.server.api_state().schema_cache.invalidate(name, None, self.server.dispatcher().now());
        Ok(is_removed)
    }

    /// Validates `event`'s payload if its type has [`validate`](EventType::validate) set. A change
    /// to the type applies at once on the node that made it, and on other nodes within 5 s.
    pub async fn validate_event(self, event: &Event) -> Result<()> {
        let name = &event.event_type;
        let now = self.server.dispatcher().now();
        // The slow paths are boxed to keep this future small.
        let schema = match self.server.api_state().schema_cache.get_fresh(name, now) {
            Ok(schema) => schema,
            Err(generation) => Box::pin(self.refresh_schema(name, generation)).await?,
        };
        let Some(schema) = schema else { return Ok(()) };
        match schema.validate_inline(&event.payload) {
            Some(result) => {
                // A batch of 1,000 would otherwise hold its thread for all of their validations.
                tokio::task::yield_now().await;
                result
            }
            None => Box::pin(self.validate_in_turn(schema, event)).await,
        }
    }

    async fn validate_in_turn(self, schema: Arc<CompiledSchema>, event: &Event) -> Result<()> {
        let permit = self.server.api_state().blocking_validations.acquire(self.share_key, 1).await;
        let payload = event.payload.clone();
        let validate = move || {
            let _permit = permit;
            schema.validate_blocking(&payload)
        };
        self.run_blocking(validate).await
    }

    /// Reads the event type `name` into the cache, and compiles its schema if that has changed.
    async fn refresh_schema(
        self,
        name: &str,
        generation: u64,
    ) -> Result<Option<Arc<CompiledSchema>>> {
        let state = self.server.api_state();
        let read_at = self.server.dispatcher().now();
        let source = match self.documents().get(name).await? {
            None => None,
            Some(document) if document.body.len() > MAX_INLINE_DECODE_BYTES => {
                self.run_blocking(move || SchemaSource::decode(&document)).await?
            }
            Some(document) => SchemaSource::decode(&document)?,
        };
        let Some(source) = source else {
            state.schema_cache.insert(name, None, read_at, generation);
            return Ok(None);
        };
        let mut cached = state.schema_cache.find_version(name, &source.hash);
        if cached.is_none() {
            let lock = state.compilation_lock.clone().lock_owned().await;
            cached = state.schema_cache.find_version(name, &source.hash);
            if cached.is_none() {
                let server = self.server.clone();
                let name = name.to_owned();
                // The closure fills the cache, so that a cancelled request does not waste the work.
                let compile = move || {
                    let _lock = lock;
                    let schema = source.compile(usize::MAX)?;
                    let cache = &server.api_state().schema_cache;
                    cache.insert(&name, Some(schema.clone()), read_at, generation);
                    Ok(Some(schema.compiled))
                };
                return self.run_blocking(compile).await;
            }
        }
        state.schema_cache.insert(name, cached.clone(), read_at, generation);
        Ok(cached.map(|schema| schema.compiled))
    }

    async fn run_blocking<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.server.dispatcher().resources().run_blocking(self.share_key, work).await
    }
}

/// One version of a schema, as JSON text, which is far smaller than a `Value`.
struct SchemaSource {
    version: String,
    json: Vec<u8>,
    hash: String,
}

impl SchemaSource {
    fn new(version: &str, schema: &Value) -> Self {
        let json = encode_json(schema);
        Self { version: version.to_owned(), hash: hash_parts(&[&json]), json }
    }

    /// Returns the schema that the stored event type enforces, if there is one.
    fn decode(document: &SealedDocument) -> Result<Option<Self>> {
        let entry: EventType = decode_document(document)?;
        Ok(get_enforced_version(&entry).map(|version| Self::new(version, &entry.schemas[version])))
    }

    fn compile(self, max_bytes: usize) -> Result<CachedSchema> {
        let Self { version, json, hash } = self;
        let schema = serde_json::from_slice(&json).map_err(|error| error.to_string());
        match schema.and_then(|schema| CompiledSchema::compile(&schema, max_bytes)) {
            Ok(compiled) => Ok(CachedSchema { hash, compiled: Arc::new(compiled) }),
            Err(problem) => Err(Error::Schema { version, problem }),
        }
    }
}

fn get_enforced_version(entry: &EventType) -> Option<&str> {
    if entry.validate { entry.get_latest_version() } else { None }
}

/// Checks the schemas of `entry` that `previous` lacks, and returns the enforced one if it is among
/// them. A stored schema is not checked again, so its type stays editable under stricter limits.
fn compile_new_schemas(entry: &EventType, previous: &EventType) -> Result<Option<CachedSchema>> {
    let mut enforced_schema = None;
    for (version, schema) in &entry.schemas {
        if previous.schemas.get(version) != Some(schema) {
            let compiled = SchemaSource::new(version, schema).compile(MAX_COMPILED_SCHEMA_BYTES)?;
            if get_enforced_version(entry) == Some(version) {
                enforced_schema = Some(compiled);
            }
        }
    }
    Ok(enforced_schema)
}

fn check_event_type(entry: &EventType, size_bytes: usize) -> Result<()> {
    // The dispatcher's check of an event covers the type's name.
    Event::new(entry.name.clone(), "").check(0)?;
    if size_bytes > MAX_EVENT_TYPE_BYTES {
        return Err(InvalidInput::from_size("event type", "be at most 256 KiB", size_bytes).into());
    }
    if entry.validate && entry.schemas.is_empty() {
        let rule = "have a schema if `validate` is true";
        return Err(InvalidInput::from_text("event type", rule, &entry.name).into());
    }
    Ok(())
}
