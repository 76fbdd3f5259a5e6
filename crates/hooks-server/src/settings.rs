//! The settings of a server.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use hooks_dispatch::{EndpointUrl, InvalidInput, Policy};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::documents::generate_random_id;
use crate::error::{Error, Result};
use crate::limits::RateLimit;
#[cfg(feature = "prometheus")]
use crate::prometheus::Metrics;
use crate::shared::Scheme;

/// The settings of a [`Server`](crate::Server). Change any public field after [`new`](Self::new).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The token with every permission.
    pub admin_token: AdminToken,
    public_url: String,
    /// The maximum body size of a request that creates messages, in bytes. The default of 8 MiB
    /// fits the dispatcher's largest payload as a JSON string. Other bodies are also limited to
    /// 512 KiB.
    pub body_limit: usize,
    /// The timeout for receiving a request body, and for each wait of a request for memory or for
    /// its turn. The default is 30 s.
    pub body_timeout: Duration,
    /// The limit on requests with the portal tokens of one tenant, to the API and the portal
    /// together. A request counts once more for each 256 KiB of its response. The default is 1,000
    /// in 10 s. Like the next three, it applies to each server separately, and `None` removes it.
    pub portal_rate_limit: Option<RateLimit>,
    /// The limit on those requests that change something. A request counts once more for each
    /// 4 KiB of its body. The default is 3,000 in 10 minutes.
    pub portal_change_limit: Option<RateLimit>,
    /// The limit on invalid tokens from one address. Past it they get 429 instead of 401, and valid
    /// tokens still work. The default is 300 in a minute.
    pub failed_auth_limit: Option<RateLimit>,
    /// The limit on messages that are created for one tenant. By default there is none.
    pub publish_rate_limit: Option<RateLimit>,
    /// The policy that new endpoints get, by default [`Policy::standard`]. With `None` they follow
    /// the dispatcher's policy, including later changes to it.
    pub endpoint_policy: Option<Policy>,
    /// The signature scheme of new endpoints, by default Standard Webhooks.
    pub endpoint_scheme: Scheme,
    /// The server is not ready once a delivery has been due for this long, and no worker has made
    /// any attempt in that time. The default is 2 minutes. Choose `None` for a node that has no
    /// worker, which should keep accepting messages while the workers are down.
    pub stall_limit: Option<Duration>,
    /// The metrics that `/metrics` exports. With `None`, that route returns 404.
    #[cfg(feature = "prometheus")]
    pub metrics: Option<Metrics>,
}

impl Settings {
    /// Creates the default settings. `public_url` is the URL at which browsers reach the server,
    /// and the base of links to the portal.
    pub fn new(admin_token: AdminToken, public_url: &str) -> Result<Self> {
        let url: EndpointUrl = public_url.parse()?;
        if url.uri().query().is_some() || url.expose() != url.to_string() {
            // The URL is not quoted, since it may hold a credential.
            let part = if url.uri().query().is_some() { "a query" } else { "credentials" };
            let rule = "have no query, user name or password";
            let actual = format_args!("a URL with {part}");
            return Err(InvalidInput::from_value("public URL", rule, actual).into());
        }
        Ok(Self {
            admin_token,
            public_url: url.expose().trim_end_matches('/').to_owned(),
            body_limit: 8 << 20,
            body_timeout: Duration::from_secs(30),
            portal_rate_limit: Some(RateLimit { count: 1000, period: Duration::from_secs(10) }),
            portal_change_limit: Some(RateLimit { count: 3000, period: Duration::from_mins(10) }),
            failed_auth_limit: Some(RateLimit { count: 300, period: Duration::from_mins(1) }),
            publish_rate_limit: None,
            endpoint_policy: Some(Policy::standard()),
            endpoint_scheme: Scheme::Standard,
            stall_limit: Some(Duration::from_mins(2)),
            #[cfg(feature = "prometheus")]
            metrics: None,
        })
    }

    /// Returns the URL at which browsers reach the server, without a trailing slash.
    pub fn public_url(&self) -> &str {
        &self.public_url
    }
}

/// The token with every permission. Only its hash is retained.
///
/// ```
/// use hooks_server::AdminToken;
///
/// let text = AdminToken::generate();
/// assert!(format!("{text}\r\n").parse::<AdminToken>()?.matches(&text));
/// assert!("hunter2".parse::<AdminToken>().is_err());
/// # Ok::<_, hooks_server::Error>(())
/// ```
#[derive(Clone)]
pub struct AdminToken(pub(crate) [u8; 32]);

impl AdminToken {
    /// Generates the text of a new token from the operating system's random source.
    pub fn generate() -> String {
        format!("admin_{}", generate_random_id())
    }

    /// Returns whether `text` is this token, comparing in constant time.
    pub fn matches(&self, text: &str) -> bool {
        Sha256::digest(text).as_slice().ct_eq(&self.0).into()
    }
}

/// Ignores surrounding whitespace and a byte-order mark, which a token file may contain.
impl FromStr for AdminToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.len() < 16 || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = "be 16 or more ASCII characters with no space";
            return Err(InvalidInput::from_size("admin token", rule, text.len()).into());
        }
        Ok(Self(Sha256::digest(text).into()))
    }
}

impl fmt::Debug for AdminToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AdminToken(..)")
    }
}
