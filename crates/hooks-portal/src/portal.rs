//! The portal's settings and links.

use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use hooks_dispatch::{Dispatcher, TenantRef};
use hooks_server::service::Grant;
use hooks_server::shared::Scheme;
use hooks_server::{AdminToken, Server, Settings};

/// The pages over one [`Server`]. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Portal {
    pub(crate) server: Server,
    /// The path under which the router serves the pages.
    pub(crate) mount_path: Arc<str>,
    /// The path that browsers see: the public URL's own path, followed by `mount_path`.
    pub(crate) base_path: Arc<str>,
    /// The origins that may show the pages in a frame.
    pub(crate) frame_ancestors: Arc<[String]>,
}

/// An invalid portal setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The URL of an embedded portal is invalid. It is not quoted, since it may hold a password.
    #[error(
        "the portal's URL must be like https://example.com/webhooks, with no query or password"
    )]
    Url,
    /// The path to serve the portal under is invalid.
    #[error("{0:?} cannot be the portal's path: write one such as /portal")]
    Path(String),
    /// An origin that may frame the portal is invalid.
    #[error("{0:?} is not an origin: write one such as https://app.example.com, with no path")]
    Origin(String),
}

impl Portal {
    /// Creates the customers' pages for an application that embeds `dispatcher`. Browsers reach
    /// them at `url`, and the router serves them at its path.
    ///
    /// An endpoint that a customer adds is like one from `EndpointConfig::new`: signed by the wire
    /// contract, under the dispatcher's policy. For other defaults, for the operator's pages, or
    /// behind a proxy that strips a prefix, use [`new`](Self::new).
    pub fn embedded(dispatcher: Dispatcher, url: &str) -> Result<Self, SetupError> {
        // The admin token is discarded, so nobody can sign in as the operator.
        let build_settings = |url| Settings::new(AdminToken::generate().parse()?, url);
        let url = build_settings(url).or(Err(SetupError::Url))?.public_url().to_owned();
        let path_start = url.match_indices('/').nth(2).map_or(url.len(), |(index, _)| index);
        let (origin, path) = url.split_at(path_start);
        let mut settings = build_settings(origin).or(Err(SetupError::Url))?;
        settings.endpoint_scheme = Scheme::Native;
        settings.endpoint_policy = None;
        Self::new(Server::new(dispatcher, settings), if path.is_empty() { "/" } else { path })
    }

    /// Creates a portal at `path` under `server`'s public URL. The links that the API returns
    /// expect `/portal`; for any other path, build them with [`link`](Self::link).
    pub fn new(server: Server, path: &str) -> Result<Self, SetupError> {
        let mount_path = path.trim_end_matches('/');
        let is_valid_segment =
            |segment: &str| !segment.trim_matches('.').is_empty() && is_url_safe(segment, "_~");
        if !path.starts_with('/') || !mount_path.split('/').skip(1).all(is_valid_segment) {
            return Err(SetupError::Path(path.to_owned()));
        }
        let public_url = server.settings().public_url().parse::<Uri>().unwrap_or_default();
        Ok(Self {
            mount_path: mount_path.into(),
            base_path: format!("{}{mount_path}", public_url.path().trim_end_matches('/')).into(),
            frame_ancestors: Arc::new([]),
            server,
        })
    }

    /// Lets pages at `origin` show the portal in a frame. By default none may.
    pub fn allow_framing_by(mut self, origin: &str) -> Result<Self, SetupError> {
        let origin = origin.trim().trim_end_matches('/');
        match origin.split_once("://") {
            Some(("http" | "https", host)) if !host.is_empty() && is_url_safe(host, ":") => {
                self.frame_ancestors =
                    self.frame_ancestors.iter().cloned().chain([origin.to_owned()]).collect();
                Ok(self)
            }
            _ => Err(SetupError::Origin(origin.to_owned())),
        }
    }

    /// Returns the portal's URL, where the operator signs in.
    pub fn url(&self) -> String {
        format!("{}{}/", self.server.settings().public_url(), self.mount_path)
    }

    /// Returns the link that opens the portal with a [`token`](hooks_server::service::Tokens).
    pub fn link(&self, token: &str) -> String {
        format!("{}enter#token={token}", self.url())
    }

    /// Issues a link to the pages of `tenant`, valid for `lifetime`, which is at most 7 days.
    ///
    /// Text is always a uid, even if it spells an id. A tenant is created for a new uid, so that it
    /// can add its first endpoint. The uid `hooks:operations` is reserved, and is rejected.
    pub async fn link_for(
        &self,
        tenant: impl Into<TenantRef>,
        grant: &Grant,
        lifetime: Duration,
    ) -> hooks_server::Result<String> {
        let tenant = self.server.dispatcher().tenant(tenant);
        let token =
            self.server.tokens().issue(tenant.ensure_tenant().await?, grant, lifetime).await?;
        Ok(self.link(&token))
    }

    pub(crate) fn is_https(&self) -> bool {
        self.server.settings().public_url().starts_with("https:")
    }
}

/// Returns whether `text` has only ASCII letters, digits, `-`, `.` and `extra_chars`.
fn is_url_safe(text: &str, extra_chars: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c) || extra_chars.contains(c))
}
