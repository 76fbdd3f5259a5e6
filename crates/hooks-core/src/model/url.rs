//! An endpoint's URL, split into the request URI and the credentials.

use std::fmt;
use std::str::FromStr;

use http::uri::Scheme;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::InvalidInput;

const MAX_URL_BYTES: usize = 8 * 1024;

/// A validated `http` or `https` URL. A user name and password in it become Basic authentication.
///
/// `Display` omits them, and `Debug` shows only the host, because a path or query often holds a
/// token.
///
/// ```
/// let url: hooks_core::EndpointUrl = " https://me:pw@bücher.example/h?x=%2F ".parse()?;
/// assert_eq!(url.to_string(), "https://xn--bcher-kva.example/h?x=%2F");
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct EndpointUrl {
    full_url: String,
    uri: Uri,
    authorization: Option<HeaderValue>,
}

impl EndpointUrl {
    /// Returns the request URI: the URL without credentials or fragment.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// Returns the same URL without a user name or password.
    #[must_use]
    pub fn without_user_info(&self) -> Self {
        Self { full_url: self.uri.to_string(), uri: self.uri.clone(), authorization: None }
    }

    /// Returns the full URL, including credentials. Do not log it.
    pub fn expose(&self) -> &str {
        &self.full_url
    }

    /// Whether `other` has the same scheme, host and port, so that it may get the same credentials.
    pub fn has_same_origin(&self, other: &Self) -> bool {
        // Parsing has removed a default port, and put the host in lower case.
        self.uri.scheme() == other.uri.scheme() && self.uri.authority() == other.uri.authority()
    }

    /// Returns whether the scheme is `https`.
    pub fn is_https(&self) -> bool {
        self.uri.scheme() == Some(&Scheme::HTTPS)
    }

    pub(crate) fn authorization(&self) -> Option<&HeaderValue> {
        self.authorization.as_ref()
    }
}

impl FromStr for EndpointUrl {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        check_length(text)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        // The parser would drop these characters, and so join two lines or two columns into one URL.
        if text.contains(['\t', '\r', '\n']) {
            return Err(create_url_error("it has a tab or a line break inside"));
        }
        let mut url = Url::parse(text).map_err(|error| match error {
            url::ParseError::RelativeUrlWithoutBase => create_url_error(NOT_HTTP),
            other => create_url_error(other),
        })?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(create_url_error(NOT_HTTP));
        }
        url.set_fragment(None);
        // Percent-encoding can make it longer, and what is stored must parse again.
        check_length(url.as_str())?;
        let full_url = url.to_string();
        let authorization = encode_basic_authorization(&url);
        url.set_password(None)
            .and(url.set_username(""))
            .map_err(|()| create_url_error("it has no host"))?;
        let uri = url.as_str().parse().map_err(|error| {
            create_url_error(format_args!(
                "{error}: HTTP cannot carry it; percent-encode special characters"
            ))
        })?;
        Ok(Self { full_url, uri, authorization })
    }
}

const NOT_HTTP: &str = "it must start with https:// or http://";

fn check_length(text: &str) -> Result<(), InvalidInput> {
    if text.len() > MAX_URL_BYTES {
        return Err(create_url_error(format_args!(
            "it must be at most 8 KiB, got {} bytes",
            text.len()
        )));
    }
    Ok(())
}

fn create_url_error(reason: impl fmt::Display) -> InvalidInput {
    InvalidInput::Url(reason.to_string())
}

fn encode_basic_authorization(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_decode_str(&pair).collect();
    let encoded = data_encoding::BASE64.encode(&pair);
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl TryFrom<String> for EndpointUrl {
    type Error = InvalidInput;

    fn try_from(text: String) -> Result<Self, InvalidInput> {
        text.parse()
    }
}

impl From<EndpointUrl> for String {
    fn from(url: EndpointUrl) -> Self {
        url.full_url
    }
}

impl fmt::Display for EndpointUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uri.fmt(f)
    }
}

impl fmt::Debug for EndpointUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointUrl")
            .field("host", &self.uri.host().unwrap_or_default())
            .finish_non_exhaustive()
    }
}
