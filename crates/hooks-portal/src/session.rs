//! The session cookie, and the extractors that authorize a page. A page reaches stored data only
//! through one of them.

use std::fmt;
use std::str::FromStr;

use askama::filters::HtmlSafe;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName};
use hooks_dispatch::{DeliveryId, Dispatcher, Endpoint, EndpointId, TenantId};
use hooks_server::service::{Caller, Capability, TenantService};
use hooks_server::shared::RequestBudget;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::error::{PageError, Result};
use crate::flash::FlashMessage;
use crate::portal::Portal;
use crate::view;

const COOKIE_PREFIX: &str = "hooks_portal=";

pub(crate) fn get_session_token(headers: &HeaderMap) -> Option<&str> {
    // Split before decoding, since the host application's cookies may hold any bytes.
    let lines = headers.get_all(COOKIE).iter();
    let cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies.flat_map(str::from_utf8).find_map(|cookie| cookie.trim().strip_prefix(COOKIE_PREFIX))
}

/// Builds the header that stores `token` in the browser, or for `None` deletes the cookie.
pub(crate) fn build_cookie_header(
    portal: &Portal,
    token: Option<&str>,
) -> [(HeaderName, String); 1] {
    let attributes = match (portal.is_https(), portal.frame_ancestors.is_empty()) {
        (false, _) => "SameSite=Lax",
        (true, true) => "SameSite=Lax; Secure",
        (true, false) => "SameSite=None; Secure; Partitioned",
    };
    let value = token.unwrap_or_default();
    let max_age = if token.is_some() { "" } else { "; Max-Age=0" };
    let path = if portal.base_path.is_empty() { "/" } else { &portal.base_path };
    [(SET_COOKIE, format!("{COOKIE_PREFIX}{value}; Path={path}; HttpOnly; {attributes}{max_age}"))]
}

/// The token that binds a form to its session. It displays as the form's hidden field.
pub(crate) struct CsrfToken(String);

impl CsrfToken {
    pub(crate) fn from_session_token(token: &str) -> Self {
        let hash = Sha256::new().chain_update("portal form:").chain_update(token).finalize();
        Self(data_encoding::HEXLOWER.encode(&hash))
    }

    pub(crate) fn matches(&self, submitted: &str) -> bool {
        self.0.as_bytes().ct_eq(submitted.as_bytes()).into()
    }
}

impl fmt::Display for CsrfToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"<input type="hidden" name="csrf" value="{}">"#, self.0)
    }
}

impl HtmlSafe for CsrfToken {}

/// A request with a valid session cookie.
pub(crate) struct Session {
    pub(crate) portal: Portal,
    pub(crate) caller: Caller,
    pub(crate) budget: RequestBudget,
    pub(crate) csrf: CsrfToken,
    pub(crate) flash: Option<FlashMessage>,
}

impl FromRequestParts<Portal> for Session {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self> {
        let token = get_session_token(&parts.headers).ok_or(PageError::Unauthenticated)?;
        // The security middleware adds both extensions if the token is valid.
        Ok(Self {
            portal: portal.clone(),
            caller: parts.extensions.get().cloned().ok_or(PageError::Unauthenticated)?,
            budget: parts.extensions.get().cloned().ok_or(PageError::Unauthenticated)?,
            csrf: CsrfToken::from_session_token(token),
            flash: parts.uri.query().and_then(FlashMessage::from_query),
        })
    }
}

/// A request by the operator, who can access every tenant.
pub(crate) struct OperatorContext {
    pub(crate) session: Session,
}

impl FromRequestParts<Portal> for OperatorContext {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self> {
        let session = Session::from_request_parts(parts, portal).await?;
        match session.caller.tenant() {
            None => Ok(Self { session }),
            Some(_) => Err(PageError::NotFound),
        }
    }
}

/// A request by a caller who can access the tenant in the path.
pub(crate) struct TenantContext {
    pub(crate) session: Session,
    pub(crate) service: TenantService,
    pub(crate) tenant_name: String,
    /// The path prefix of the tenant's pages.
    pub(crate) root: String,
    path_params: RawPathParams,
}

impl FromRequestParts<Portal> for TenantContext {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self> {
        let session = Session::from_request_parts(parts, portal).await?;
        let path_params = RawPathParams::from_request_parts(parts, portal).await;
        let path_params = path_params.map_err(|_| PageError::NotFound)?;
        let id: TenantId = parse_path_param(&path_params, "tenant")?;
        let service = portal.server.open_tenant(session.caller.clone(), id).await?;
        let tenant_name = view::format_tenant_name(&service.dispatcher().get_tenant().await?);
        let root = format!("{}/t/{id}", portal.base_path);
        Ok(Self { session, service, tenant_name, root, path_params })
    }
}

impl TenantContext {
    pub(crate) fn dispatcher(&self) -> &Dispatcher {
        self.service.dispatcher()
    }

    /// Parses the path parameter `name`. A missing or malformed id is not found.
    pub(crate) fn parse_id<T: FromStr>(&self, name: &str) -> Result<T> {
        parse_path_param(&self.path_params, name)
    }

    /// Loads the endpoint in the path.
    pub(crate) async fn load_endpoint(&self) -> Result<Endpoint> {
        Ok(self.dispatcher().endpoint(self.parse_id("endpoint")?).await?)
    }

    pub(crate) fn format_endpoint_path(&self, endpoint: EndpointId) -> String {
        format!("{}/endpoints/{endpoint}", self.root)
    }

    pub(crate) fn format_delivery_path(&self, id: DeliveryId) -> String {
        format!("{}/events/{}?endpoint={}", self.root, id.event, id.endpoint)
    }

    pub(crate) fn can_manage(&self) -> bool {
        self.session.caller.has_capability(Capability::ManageEndpoint)
    }

    pub(crate) fn can_send(&self) -> bool {
        self.session.caller.has_capability(Capability::CreateAttempts)
    }
}

/// Takes the last parameter called `name`, since an enclosing router may have one too.
fn parse_path_param<T: FromStr>(params: &RawPathParams, name: &str) -> Result<T> {
    let param = params.iter().filter(|(key, _)| *key == name).last();
    param.and_then(|(_, text)| text.parse().ok()).ok_or(PageError::NotFound)
}
