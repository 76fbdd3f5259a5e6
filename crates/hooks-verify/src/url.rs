//! URLs as schemes sign them.
//!
//! A signature covers the URL exactly as the sender wrote it, which a URL library would normalize.
//! A URL is therefore only split here, never decoded or validated.

use alloc::string::String;
use core::fmt;

use zeroize::Zeroizing;

/// The URL that senders are configured with.
#[derive(Clone)]
pub(crate) struct PublicUrl(Zeroizing<String>);

impl PublicUrl {
    /// Returns `None` unless `url` is absolute.
    pub(crate) fn new(url: &str) -> Option<Self> {
        UrlParts::resolve(url, None).map(|_| Self(Zeroizing::new(url.into())))
    }

    pub(crate) fn split(&self) -> UrlParts<'_> {
        UrlParts::split(&self.0)
    }
}

/// Omits the credentials, and the query, which may contain a token.
impl fmt::Debug for PublicUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        UrlParts { query: "", ..self.split().to_target() }.to_segments().concat().fmt(f)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct UrlParts<'a> {
    pub(crate) scheme: &'a str,
    /// With its `@`, or empty.
    pub(crate) credentials: &'a str,
    pub(crate) host: &'a str,
    /// With its `:`, or empty.
    pub(crate) port: &'a str,
    pub(crate) path: &'a str,
    /// With its `?`, or empty.
    pub(crate) query: &'a str,
    /// With its `#`, or empty.
    pub(crate) fragment: &'a str,
}

impl<'a> UrlParts<'a> {
    /// Reconstructs the absolute URL that the sender used from the `received` and `public` URLs.
    pub(crate) fn resolve(received: &'a str, public: Option<Self>) -> Option<Self> {
        let received = Self::split(received);
        let url = public.map_or(received, |public| Self {
            path: if public.path.is_empty() { received.path } else { public.path },
            query: if received.query.is_empty() { public.query } else { received.query },
            ..public
        });
        if url.scheme.is_empty() || url.host.is_empty() { None } else { Some(url) }
    }

    pub(crate) fn split(url: &'a str) -> Self {
        let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
        let (url, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let (scheme, rest) = match url.split_once("://") {
            Some(parts) if !url.starts_with('/') => parts,
            _ => return Self { path: url, query, ..Self::default() },
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (credentials, authority) =
            authority.split_at(authority.rfind('@').map_or(0, |index| index + 1));
        Self { scheme, credentials, path, query, fragment, ..Self::default() }
            .with_authority(authority)
    }

    /// Replaces the host and the port with those in `authority`.
    pub(crate) fn with_authority(self, authority: &'a str) -> Self {
        // The colons of a bracketed IPv6 address do not start a port.
        let (host, port) = match authority.rfind(':') {
            Some(index) if !authority.ends_with(']') => authority.split_at(index),
            _ => (authority, ""),
        };
        Self { host, port, ..self }
    }

    /// Returns the target URI: the URL without the credentials and the fragment, which a client
    /// does not send as part of it.
    pub(crate) fn to_target(self) -> Self {
        Self { credentials: "", fragment: "", ..self }
    }

    pub(crate) fn to_segments(self) -> [&'a str; 8] {
        let Self { scheme, credentials, host, port, path, query, fragment } = self;
        [scheme, "://", credentials, host, port, path, query, fragment]
    }

    /// The query, decoded as a form.
    #[cfg(any(feature = "form", feature = "rfc9421"))]
    pub(crate) fn parse_query(&self) -> form_urlencoded::Parse<'a> {
        form_urlencoded::parse(self.query.as_bytes().get(1..).unwrap_or_default())
    }

    pub(crate) fn is_https(&self) -> bool {
        self.scheme.eq_ignore_ascii_case("https")
    }

    pub(crate) fn default_port(&self) -> &'static str {
        if self.is_https() { ":443" } else { ":80" }
    }
}
