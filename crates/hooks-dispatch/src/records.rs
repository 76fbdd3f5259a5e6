//! The stored form of tenants and endpoints: JSON that is opaque to stores. An endpoint's is
//! sealed.

use hooks_core::policy::health::apply_resets;
use hooks_core::{
    Endpoint, EndpointConfig, Health, RetiredSecret, Tenant, TenantConfig, Timestamp,
};
use hooks_store::{Document, DocumentId, EndpointRecord, Revision, Store, TenantRecord};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::encryption::{AssociatedData, DataKeys, KeyManager};
use crate::{Error, Result};

/// The document kind of every [`SealedDocument`](crate::SealedDocument), so that resealing finds
/// them all. Each key is prefixed with the caller's kind and a NUL.
pub(crate) const SEALED_KIND: &str = "sealed";

/// The number of summaries in one read. With its topics and skipped endpoints, one can take 750 KiB.
pub(crate) const SUMMARIES_PER_READ: usize = 32;

#[derive(Serialize, Deserialize)]
struct TenantDocument {
    config: TenantConfig,
    updated_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct EndpointDocument {
    config: EndpointConfig,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    retired_secrets: Vec<RetiredSecret>,
    /// Written by 0.1, which kept one retired secret.
    #[serde(default, skip_serializing)]
    retired_secret: Option<RetiredSecret>,
    #[serde(default)]
    url_version: u32,
    /// The application cannot write an endpoint's health, so it resets it by incrementing this.
    resets: u32,
    updated_at: Timestamp,
}

pub(crate) fn encode_tenant(tenant: &Tenant, revision: Revision) -> TenantRecord {
    let Tenant { id, config, updated_at } = tenant.clone();
    let uid = config.uid.clone();
    TenantRecord {
        id,
        uid,
        revision,
        document: encode_json(&TenantDocument { config, updated_at }).into(),
    }
}

pub(crate) fn decode_tenant(record: &TenantRecord) -> Result<Tenant> {
    let TenantDocument { config, updated_at } = decode_json(&record.document, record.id)?;
    Ok(Tenant { id: record.id, config, updated_at })
}

pub(crate) async fn encode_endpoint(
    key_manager: &KeyManager,
    endpoint: &Endpoint,
    revision: Revision,
) -> Result<EndpointRecord> {
    let Endpoint { id, tenant, config, retired_secrets, url_version, updated_at, health } =
        endpoint.clone();
    let uid = config.uid.clone();
    let document = EndpointDocument {
        config,
        retired_secrets,
        retired_secret: None,
        url_version,
        resets: health.resets,
        updated_at,
    };
    let document = Zeroizing::new(encode_json(&document));
    let document = key_manager.seal(&AssociatedData::endpoint(tenant, id), &document).await?;
    Ok(EndpointRecord { id, tenant, uid, revision, document, health: Health::default() })
}

pub(crate) async fn decode_endpoint(
    key_manager: &KeyManager,
    record: EndpointRecord,
) -> Result<Endpoint> {
    let associated_data = AssociatedData::endpoint(record.tenant, record.id);
    let plaintext = key_manager.open(&associated_data, &record.document).await?;
    let endpoint = plaintext.and_then(|plaintext| parse_endpoint(&record, &plaintext));
    endpoint.ok_or_else(|| Error::Unreadable(record.id.to_string()))
}

/// Returns `None` if `record` is corrupt, or is sealed under none of `keys`.
pub(crate) fn decode_endpoint_with_keys(
    keys: &DataKeys,
    record: &EndpointRecord,
) -> Option<Endpoint> {
    let associated_data = AssociatedData::endpoint(record.tenant, record.id);
    parse_endpoint(record, &keys.open(&associated_data, &record.document)?)
}

fn parse_endpoint(record: &EndpointRecord, plaintext: &[u8]) -> Option<Endpoint> {
    let EndpointRecord { id, tenant, .. } = *record;
    let EndpointDocument {
        config,
        mut retired_secrets,
        retired_secret,
        url_version,
        resets,
        updated_at,
    } = serde_json::from_slice(plaintext).ok()?;
    retired_secrets.extend(retired_secret);
    let health = apply_resets(record.health.clone(), resets);
    Some(Endpoint { id, tenant, config, retired_secrets, url_version, updated_at, health })
}

pub(crate) fn encode_json(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(document).expect("a document has no map with non-string keys")
}

/// The error names `id`, and omits the parser's message, which could quote a secret.
pub(crate) fn decode_json<T: DeserializeOwned>(document: &[u8], id: impl ToString) -> Result<T> {
    serde_json::from_slice(document).map_err(|_| Error::Unreadable(id.to_string()))
}

pub(crate) async fn read_document(store: &dyn Store, id: &DocumentId) -> Result<Option<Document>> {
    Ok(store.get_documents(std::slice::from_ref(id)).await?.pop().flatten())
}
