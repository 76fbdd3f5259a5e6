//! The catalog of event types.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use axum::extract::{Path, State};
use axum::response::NoContent;
use hooks_dispatch::{Page, Seek};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::fields::{PatchField, Unsupported};
use super::paths::PathIds;
use crate::error::Error;
use crate::http::{ApiError, Created, Json, JsonBody, Order, Paging, Query, Result, Upserted};
use crate::limits::RequestBudget;
use crate::server::Server;
use crate::service::{Caller, EventType};
use crate::wire::{List, Time};

type Schemas = BTreeMap<String, Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EventTypeIn {
    /// Required unless the path has the name.
    #[schemars(example = &"order.paid")]
    name: Option<String>,
    description: String,
    archived: Option<bool>,
    deprecated: Option<bool>,
    /// JSON Schemas of the payload, by version.
    schemas: Option<Schemas>,
    /// Reject a payload that does not match the latest schema. If omitted, the setting is kept.
    validate: Option<bool>,
    group_name: Option<String>,
    feature_flags: Option<BTreeSet<String>>,
    /// An additional entry of `featureFlags`, for the 1.x SDKs.
    feature_flag: Option<String>,
    #[serde(rename = "descriptionTranslations")]
    _description_translations: Option<Unsupported>,
    #[serde(rename = "featureFlagsQuery")]
    _feature_flags_query: Option<Unsupported>,
}

impl EventTypeIn {
    fn apply_to(&self, entry: &mut EventType) {
        entry.description.clone_from(&self.description);
        entry.archived = self.archived.unwrap_or(false);
        entry.deprecated = self.deprecated.unwrap_or(false);
        entry.schemas = self.schemas.clone().unwrap_or_default();
        entry.validate = self.validate.unwrap_or(entry.validate);
        entry.group_name.clone_from(&self.group_name);
        entry.feature_flags = self.feature_flags.clone().unwrap_or_default();
        entry.feature_flags.extend(self.feature_flag.clone());
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EventTypePatch {
    description: PatchField<String>,
    archived: PatchField<bool>,
    deprecated: PatchField<bool>,
    schemas: PatchField<Option<Schemas>>,
    validate: PatchField<bool>,
    group_name: PatchField<Option<String>>,
    feature_flags: PatchField<Option<BTreeSet<String>>>,
    /// `featureFlags` with at most one entry, for the 1.x SDKs.
    feature_flag: PatchField<Option<String>>,
    #[serde(rename = "descriptionTranslations")]
    _description_translations: Option<Unsupported>,
    #[serde(rename = "featureFlagsQuery")]
    _feature_flags_query: Option<Unsupported>,
}

impl EventTypePatch {
    fn apply_to(&self, entry: &mut EventType) {
        self.description.apply_to(&mut entry.description);
        self.archived.apply_to(&mut entry.archived);
        self.deprecated.apply_to(&mut entry.deprecated);
        self.schemas.apply_or_clear(&mut entry.schemas);
        self.validate.apply_to(&mut entry.validate);
        self.group_name.apply_to(&mut entry.group_name);
        if let Some(flag) = self.feature_flag.to_option() {
            entry.feature_flags = flag.into_iter().collect();
        }
        self.feature_flags.apply_or_clear(&mut entry.feature_flags);
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct EventTypeOut {
    name: String,
    description: String,
    archived: bool,
    deprecated: bool,
    #[schemars(with = "Option<Schemas>")]
    schemas: Option<Box<RawValue>>,
    validate: bool,
    group_name: Option<String>,
    feature_flag: Option<String>,
    feature_flags: Option<BTreeSet<String>>,
    created_at: Time,
    updated_at: Time,
}

impl EventTypeOut {
    fn with_size(self) -> (Self, usize) {
        let size_bytes = self.count_bytes();
        (self, size_bytes)
    }

    fn count_bytes(&self) -> usize {
        self.description.len() + self.schemas.as_ref().map_or(0, |schemas| schemas.get().len())
    }
}

impl From<EventType> for EventTypeOut {
    fn from(entry: EventType) -> Self {
        Self {
            name: entry.name,
            description: entry.description,
            archived: entry.archived,
            deprecated: entry.deprecated,
            schemas: if entry.schemas.is_empty() {
                None
            } else {
                to_raw_value(&entry.schemas).ok()
            },
            validate: entry.validate,
            group_name: entry.group_name,
            feature_flag: entry.feature_flags.first().cloned(),
            feature_flags: Some(entry.feature_flags).filter(|flags| !flags.is_empty()),
            created_at: Time(entry.created_at),
            updated_at: Time(entry.updated_at),
        }
    }
}

/// An event type's name as a paging cursor. It has a prefix, since a name may start with `-`.
#[derive(Clone)]
struct NameCursor(String);

impl fmt::Display for NameCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "type_{}", self.0)
    }
}

impl FromStr for NameCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.strip_prefix("type_").map(|name| Self(name.to_owned())).ok_or(())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EventTypeListQuery {
    #[schemars(range(min = 1, max = 250))]
    limit: Option<usize>,
    iterator: Option<String>,
    /// By name; ascending by default.
    order: Option<Order>,
    include_archived: bool,
    /// Include the schemas.
    with_content: bool,
}

pub(super) async fn list_event_types(
    caller: Caller,
    State(server): State<Server>,
    budget: RequestBudget,
    Query(query): Query<EventTypeListQuery>,
) -> Result<Json<List<EventTypeOut>>> {
    let convert: fn(EventType) -> _ = if query.with_content {
        |entry| EventTypeOut::from(entry).with_size()
    } else {
        |entry| EventTypeOut::from(EventType { schemas: Schemas::new(), ..entry }).with_size()
    };
    let read_entries = async |seek: Seek<NameCursor>| {
        let seek = Seek {
            after: seek.after.as_ref().map(|cursor| cursor.0.as_str()),
            before: seek.before.as_ref().map(|cursor| cursor.0.as_str()),
            newest_first: seek.newest_first,
            limit: seek.limit,
        };
        let catalog = server.event_types();
        let page =
            catalog.list_visible(&caller, &budget, query.include_archived, seek, convert).await?;
        let items = page.items.into_iter().map(|(name, entry)| (NameCursor(name), entry)).collect();
        Ok(Page { items, resume: page.resume.map(NameCursor) })
    };
    let order = query.order.or(Some(Order::Ascending));
    let paging = Paging::new(query.limit, query.iterator.as_deref(), order)?;
    paging.read_sized_page(read_entries, EventTypeOut::count_bytes).await.map(Json)
}

/// Creating an archived event type replaces it.
pub(super) async fn create_event_type(
    _: Caller,
    State(server): State<Server>,
    JsonBody(body): JsonBody<EventTypeIn>,
) -> Result<Created<EventTypeOut>> {
    let Some(name) = &body.name else {
        return Err(ApiError::invalid(["body", "name"], "missing field `name`"));
    };
    let created = server.event_types().put(name, |entry, is_new| {
        if !is_new && !entry.archived {
            return Err(Error::EventTypeExists(name.clone()));
        }
        body.apply_to(entry);
        Ok(())
    });
    Ok(Created(created.await?.into()))
}

pub(super) async fn get_event_type(
    caller: Caller,
    State(server): State<Server>,
    Path(ids): Path<PathIds>,
) -> Result<Json<EventTypeOut>> {
    match server.event_types().get(&ids.event_type_name).await? {
        Some(entry) if caller.can_view_event_type(&entry) => Ok(Json(entry.into())),
        _ => Err(Error::not_found("event type", ids.event_type_name).into()),
    }
}

pub(super) async fn upsert_event_type(
    _: Caller,
    State(server): State<Server>,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<EventTypeIn>,
) -> Result<Upserted<EventTypeOut>> {
    if let Some(name) = &body.name
        && *name != ids.event_type_name
    {
        let message =
            format_args!("event type {:?} cannot be renamed to {name:?}", ids.event_type_name);
        return Err(ApiError::invalid(["body", "name"], message));
    }
    let mut is_new = false;
    let stored = server.event_types().put(&ids.event_type_name, |entry, was_missing| {
        is_new = was_missing;
        body.apply_to(entry);
        Ok(())
    });
    Ok(Upserted { body: stored.await?.into(), is_new })
}

pub(super) async fn patch_event_type(
    _: Caller,
    State(server): State<Server>,
    Path(ids): Path<PathIds>,
    JsonBody(patch): JsonBody<EventTypePatch>,
) -> Result<Json<EventTypeOut>> {
    let updated = update_existing(&server, &ids.event_type_name, |entry| patch.apply_to(entry));
    Ok(Json(updated.await?.into()))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DeleteEventTypeQuery {
    /// Remove the event type instead of archiving it.
    expunge: bool,
}

pub(super) async fn delete_event_type(
    _: Caller,
    State(server): State<Server>,
    Path(ids): Path<PathIds>,
    Query(query): Query<DeleteEventTypeQuery>,
) -> Result<NoContent> {
    let name = &ids.event_type_name;
    if !query.expunge {
        update_existing(&server, name, |entry| entry.archived = true).await?;
    } else if !server.event_types().remove(name).await? {
        return Err(Error::not_found("event type", name).into());
    }
    Ok(NoContent)
}

async fn update_existing(
    server: &Server,
    name: &str,
    update: impl Fn(&mut EventType),
) -> Result<EventType> {
    let updated = server.event_types().put(name, |entry, is_new| {
        if is_new {
            return Err(Error::not_found("event type", name));
        }
        update(entry);
        Ok(())
    });
    Ok(updated.await?)
}
