//! Issuing, authenticating and revoking tokens.
//!
//! A portal token is `ten_…-<random>`. Its hash is stored among the documents of the tenant in its
//! prefix, so it is erased with that tenant. An operator token is `operator-<random>`.

use std::time::Duration;

use hooks_dispatch::Error::UnknownTenant;
use hooks_dispatch::{InvalidInput, SealedDocument, SealedDocuments, Seek, TenantId, Timestamp};

use super::caller::{Caller, Grant};
use super::operational::check_tenant_uid;
use crate::documents::{decode_document, encode_json, generate_random_id, hash_parts};
use crate::error::Result;
use crate::server::Server;

const DOCUMENT_KIND: &str = "token";
const OPERATOR_PREFIX: &str = "operator";
const EXPIRE_BATCH_SIZE: usize = 500;
const MAX_GRANT_BYTES: usize = 16 << 10;

/// A server's tokens. None is cached, so a revocation applies at once on every node.
///
/// ```
/// # use hooks_dispatch::{TenantConfig, testing::TestKit};
/// # use hooks_server::{AdminToken, Server, Settings};
/// use hooks_server::service::{Capability, Grant, Tokens};
///
/// # #[tokio::main] async fn main() -> hooks_server::Result<()> {
/// # let settings = Settings::new(AdminToken::generate().parse()?, "https://hooks.example")?;
/// # let server = Server::new(TestKit::new().await?.dispatcher, settings);
/// let acme = server.dispatcher().create_tenant(TenantConfig::new("acme")).await?.id;
/// let token = server.tokens().issue(acme, &Grant::read_only(), Tokens::MAX_LIFETIME).await?;
///
/// let caller = server.tokens().authenticate(&token).await?.expect("the token is valid");
/// assert_eq!(caller.tenant(), Some(acme));
/// assert!(!caller.has_capability(Capability::ViewEndpointSecret));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Tokens<'a> {
    server: &'a Server,
}

impl Server {
    /// Returns the server's tokens.
    pub fn tokens(&self) -> Tokens<'_> {
        Tokens { server: self }
    }
}

impl Tokens<'_> {
    /// The maximum lifetime of an issued token.
    pub const MAX_LIFETIME: Duration = Duration::from_hours(7 * 24);

    /// Returns the bearer of `token`, if it is valid. The admin token needs no store call.
    pub async fn authenticate(self, token: &str) -> Result<Option<Caller>> {
        if self.server.settings().admin_token.matches(token) {
            return Ok(Some(Caller::Admin));
        }
        let Some((owner, documents)) = self.locate_token(token).await? else { return Ok(None) };
        let key = self.hash_token(owner, token);
        let Some(document) = documents.get(&key).await? else { return Ok(None) };
        Ok(Some(match owner {
            Some(tenant) => Caller::Customer { tenant, grant: decode_document(&document)? },
            None => Caller::Operator,
        }))
    }

    /// Issues a portal token for `tenant`. The [operations tenant](super::OPERATIONS_TENANT) is
    /// rejected, since its events describe the failures of every tenant.
    pub async fn issue(
        self,
        tenant: TenantId,
        grant: &Grant,
        lifetime: Duration,
    ) -> Result<String> {
        check_tenant_uid(&self.server.dispatcher().tenant(tenant).get_tenant().await?.config)?;
        self.create_token(Some(tenant), grant, lifetime).await
    }

    /// Issues an operator token, which a browser stores instead of the admin token. Changing the
    /// admin token revokes it.
    pub async fn issue_operator(self, lifetime: Duration) -> Result<String> {
        self.create_token(None, &Grant::full(), lifetime).await
    }

    /// Returns the link that opens the portal at `/portal` with `token`. The token is in the
    /// fragment, which browsers do not send to any server.
    pub fn format_portal_link(self, token: &str) -> String {
        format!("{}/portal/enter#token={token}", self.server.settings().public_url())
    }

    /// Revokes an issued `token`, and returns whether it existed.
    pub async fn revoke(self, token: &str) -> Result<bool> {
        let Some((owner, documents)) = self.locate_token(token).await? else { return Ok(false) };
        Ok(documents.remove(&self.hash_token(owner, token), None).await?)
    }

    /// Makes `tenant`'s tokens expire within `grace`: those with one of `session_ids`, or all if
    /// that is empty.
    pub async fn expire(
        self,
        tenant: TenantId,
        session_ids: &[String],
        grace: Duration,
    ) -> Result<()> {
        let documents = self.get_documents(Some(tenant)).await?;
        let deadline = self.server.dispatcher().now() + grace;
        let mut cursor = String::new();
        loop {
            let page = documents.list(Seek::oldest(EXPIRE_BATCH_SIZE).after(&cursor)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            cursor.clone_from(&last.key);
            for document in page {
                let session_id = decode_document::<Grant>(&document)?.session_id;
                if session_ids.is_empty() || session_id.is_some_and(|id| session_ids.contains(&id))
                {
                    shorten_expiry(&documents, document, deadline).await?;
                }
            }
        }
    }

    async fn create_token(
        self,
        owner: Option<TenantId>,
        grant: &Grant,
        lifetime: Duration,
    ) -> Result<String> {
        if lifetime.is_zero() || lifetime > Self::MAX_LIFETIME {
            let rule = "be from 1 second to 7 days";
            return Err(InvalidInput::from_value("expiry", rule, format!("{lifetime:?}")).into());
        }
        let body = encode_json(grant);
        if body.len() > MAX_GRANT_BYTES {
            let field = "feature flags and session id";
            return Err(InvalidInput::from_size(field, "be at most 16 KiB", body.len()).into());
        }

        let prefix = owner.map_or(OPERATOR_PREFIX.to_owned(), |tenant| tenant.to_string());
        let token = format!("{prefix}-{}", generate_random_id());
        let document = SealedDocument::new(self.hash_token(owner, &token), body)
            .expires_at(self.server.dispatcher().now() + lifetime);
        self.get_documents(owner).await?.put(&document).await?;
        Ok(token)
    }

    /// Returns the owner in `token`'s prefix, which is `None` for the operator, and its documents.
    async fn locate_token(
        self,
        token: &str,
    ) -> Result<Option<(Option<TenantId>, SealedDocuments)>> {
        let owner = parse_token_owner(token);
        if owner.is_none() && get_prefix(token) != OPERATOR_PREFIX {
            return Ok(None);
        }
        match self.get_documents(owner).await {
            Err(UnknownTenant(_)) => Ok(None),
            result => Ok(Some((owner, result?))),
        }
    }

    async fn get_documents(
        self,
        owner: Option<TenantId>,
    ) -> hooks_dispatch::Result<SealedDocuments> {
        match owner {
            Some(tenant) => self.server.dispatcher().tenant(tenant).documents(DOCUMENT_KIND).await,
            None => Ok(self.server.dispatcher().global_documents(DOCUMENT_KIND)),
        }
    }

    /// Returns the document key of `token`. An operator token's key depends on the admin token.
    fn hash_token(self, owner: Option<TenantId>, token: &str) -> String {
        match owner {
            Some(_) => hash_parts(&[token.as_bytes()]),
            None => hash_parts(&[token.as_bytes(), &self.server.settings().admin_token.0]),
        }
    }
}

/// Returns the tenant that `token` claims to belong to, without checking the claim.
pub(crate) fn parse_token_owner(token: &str) -> Option<TenantId> {
    get_prefix(token).parse().ok()
}

fn get_prefix(token: &str) -> &str {
    token.split_once('-').unwrap_or_default().0
}

/// Makes `token` expire no later than `deadline`, retrying after a concurrent update.
async fn shorten_expiry(
    documents: &SealedDocuments,
    mut token: SealedDocument,
    deadline: Timestamp,
) -> Result<()> {
    while token.expires_at > Some(deadline) {
        token.expires_at = Some(deadline);
        if documents.put(&token).await?.is_none() {
            let Some(current) = documents.get(&token.key).await? else { break };
            token = current;
        }
    }
    Ok(())
}
