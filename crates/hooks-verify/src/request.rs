//! The message to sign and the request to verify.

/// What a [`Signer`](crate::Signer) signs.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The delivery's id, the same on every attempt.
    pub id: &'a str,
    /// The time of this attempt, in Unix seconds.
    pub timestamp: i64,
    /// The HTTP method.
    pub method: &'a str,
    /// The absolute URL, exactly as it is sent. Only some schemes sign it.
    pub url: &'a str,
    /// The payload.
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// A `POST` with no URL.
    pub fn new(id: &'a str, timestamp: i64, body: &'a [u8]) -> Self {
        Self { id, timestamp, method: "POST", url: "", body }
    }

    /// Sets the URL.
    #[must_use]
    pub fn url(self, url: &'a str) -> Self {
        Self { url, ..self }
    }
}

/// A received request, without its body.
///
/// Most schemes read only the headers, and a reference to those converts into a `Request`.
#[derive(Debug)]
pub struct Request<'a, H: ?Sized> {
    /// The HTTP method.
    pub method: &'a str,
    /// The absolute URL, or only its path and query if the verifier has a
    /// [public URL](crate::Verifier::public_url). Still percent-encoded.
    pub url: &'a str,
    /// The headers.
    pub headers: &'a H,
}

impl<H: ?Sized> Clone for Request<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H: ?Sized> Copy for Request<'_, H> {}

impl<'a, H: crate::Headers + ?Sized> From<&'a H> for Request<'a, H> {
    fn from(headers: &'a H) -> Self {
        Self { method: "POST", url: "", headers }
    }
}
