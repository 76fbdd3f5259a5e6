//! The middleware that returns the stored response to a repeated POST.
//!
//! A request claims its key by creating a document, runs its handler, and stores its response in
//! that document. The response of a route under an application is stored in a document of that
//! tenant instead, so that it is erased with the tenant. The routes that create messages do not use
//! this middleware: their key is committed with the event.

use std::time::Duration;

use axum::Extension;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use hooks_dispatch::Error::UnknownTenant;
use hooks_dispatch::{Dispatcher, SealedDocument, SealedDocuments, TenantId};
use serde::{Deserialize, Serialize};

use super::admission::BufferedBody;
use super::auth::{Authorized, get_bearer_token};
use super::error::{ApiError, Result};
use super::extract::IdempotencyKey;
use super::response::build_json_response;
use super::state::RouteState;
use crate::documents::{decode_document, encode_json, generate_random_id, hash_parts};
use crate::limits::RequestBudget;

const DOCUMENT_KIND: &str = "response";
const RESPONSE_TTL: Duration = Duration::from_hours(24);
/// The time for which the claim of a crashed server blocks repeats of its request.
const CLAIM_TTL: Duration = Duration::from_secs(60);
/// The delays between a repeat's polls while the first request is in progress.
const POLL_DELAYS_MILLIS: [u64; 8] = [10, 20, 50, 100, 250, 500, 1000, 2000];

pub(super) async fn deduplicate_request(
    State(state): State<RouteState>,
    Extension(authorized): Extension<Authorized>,
    Extension(BufferedBody(body)): Extension<BufferedBody>,
    budget: RequestBudget,
    key: IdempotencyKey,
    request: Request,
    next: Next,
) -> Result<Response> {
    let Some(key) = key.to_str()? else { return Ok(next.run(request).await) };
    let token = get_bearer_token(request.headers());
    let uri = request.uri();
    let tenant = authorized.tenant().map(|tenant| tenant.dispatcher().clone());
    let idempotent_request = IdempotentRequest {
        dispatcher: tenant.as_ref().unwrap_or(state.server.dispatcher()).clone(),
        tenant,
        document_key: hash_parts(&[token, uri.path(), key].map(str::as_bytes)),
        request_hash: hash_parts(&[uri.query().unwrap_or_default().as_bytes(), &body]),
    };

    // The task outlives a client that disconnects, which is the client most likely to repeat.
    let task = tokio::spawn(async move {
        let _budget = budget;
        match idempotent_request.claim_key().await? {
            KeyClaim::Completed(response) => Ok(response),
            KeyClaim::Acquired { revision } => {
                Ok(idempotent_request.complete_claim(revision, next.run(request).await).await)
            }
        }
    });
    task.await.map_err(|_| ApiError::unavailable("the request was aborted"))?
}

#[derive(Serialize, Deserialize)]
struct IdempotencyRecord {
    /// The hash of the query and the body.
    #[serde(rename = "request")]
    request_hash: String,
    /// The response, once there is one, unless it is in `tenant_response`.
    response: Option<StoredResponse>,
    /// The owner and key of the document that holds the response.
    tenant_response: Option<(TenantId, String)>,
}

/// A status code and a body.
type StoredResponse = (u16, String);

/// One token's use of one idempotency key on one path.
struct IdempotentRequest {
    /// The dispatcher in whose turn the store is called.
    dispatcher: Dispatcher,
    /// The application in the path, if the route has one.
    tenant: Option<Dispatcher>,
    document_key: String,
    request_hash: String,
}

enum KeyClaim {
    /// This request is the first, and its record has this revision.
    Acquired { revision: i64 },
    /// An earlier request produced this response.
    Completed(Response),
}

impl IdempotentRequest {
    async fn claim_key(&self) -> Result<KeyClaim> {
        for delay_millis in POLL_DELAYS_MILLIS {
            if let Some(revision) = self.put_record(0, &self.new_record(), CLAIM_TTL).await? {
                return Ok(KeyClaim::Acquired { revision });
            }
            let Some(stored) = self.documents().get(&self.document_key).await? else { continue };
            let record: IdempotencyRecord = decode_document(&stored)?;
            if record.request_hash != self.request_hash {
                let detail = "this idempotency key belongs to a different request: use a new key";
                return Err(ApiError::conflict(detail));
            }
            let mut response = record.response;
            if let Some((tenant, key)) = record.tenant_response {
                response = self.read_tenant_response(tenant, &key).await?;
                if response.is_none() {
                    // The application was deleted. Release the key and handle the request again.
                    self.documents().remove(&self.document_key, Some(stored.revision)).await?;
                    continue;
                }
            }
            if let Some((status, body)) = response {
                let status = StatusCode::from_u16(status).unwrap_or_default();
                return Ok(KeyClaim::Completed(build_json_response(status, body)));
            }
            let now = self.dispatcher.now();
            if stored.expires_at.is_some_and(|expiry| (expiry - CLAIM_TTL).is_ahead_of(now)) {
                // The clock has gone back, so the claim's lifetime starts again.
                self.put_record(stored.revision, &self.new_record(), CLAIM_TTL).await?;
            }
            tokio::time::sleep(Duration::from_millis(delay_millis)).await;
        }
        Err(ApiError::unavailable("the first request with this idempotency key is in progress"))
    }

    /// Stores a successful `response`, or releases the key after an error so that it can be reused.
    /// If the store fails, `response` is still returned, and the claim expires.
    async fn complete_claim(&self, revision: i64, response: Response) -> Response {
        if !response.status().is_success() {
            self.documents().remove(&self.document_key, Some(revision)).await.ok();
            return response;
        }
        let (parts, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let stored = (parts.status.as_u16(), String::from_utf8_lossy(&body).into_owned());
        self.store_response(revision, stored).await.ok();
        Response::from_parts(parts, body.into())
    }

    async fn store_response(&self, revision: i64, response: StoredResponse) -> Result<()> {
        let mut record = self.new_record();
        match &self.tenant {
            None => record.response = Some(response),
            Some(tenant) => {
                let id = tenant.ensure_tenant().await?;
                // The key is random because a request whose claim expired can store a response too.
                let document = SealedDocument::new(generate_random_id(), encode_json(&response))
                    .expires_at(self.dispatcher.now() + RESPONSE_TTL);
                self.dispatcher.tenant(id).documents(DOCUMENT_KIND).await?.put(&document).await?;
                record.tenant_response = Some((id, document.key));
            }
        }
        self.put_record(revision, &record, RESPONSE_TTL).await?;
        Ok(())
    }

    async fn read_tenant_response(
        &self,
        tenant: TenantId,
        key: &str,
    ) -> Result<Option<StoredResponse>> {
        let documents = match self.dispatcher.tenant(tenant).documents(DOCUMENT_KIND).await {
            Err(UnknownTenant(_)) => return Ok(None),
            result => result?,
        };
        Ok(documents.get(key).await?.as_ref().map(decode_document).transpose()?)
    }

    fn new_record(&self) -> IdempotencyRecord {
        let request_hash = self.request_hash.clone();
        IdempotencyRecord { request_hash, response: None, tenant_response: None }
    }

    /// Writes `record` if the stored revision is `revision`, and returns the new revision.
    async fn put_record(
        &self,
        revision: i64,
        record: &IdempotencyRecord,
        ttl: Duration,
    ) -> Result<Option<i64>> {
        let mut document = SealedDocument::new(&self.document_key, encode_json(record))
            .expires_at(self.dispatcher.now() + ttl);
        document.revision = revision;
        Ok(self.documents().put(&document).await?)
    }

    fn documents(&self) -> SealedDocuments {
        self.dispatcher.global_documents(DOCUMENT_KIND)
    }
}
