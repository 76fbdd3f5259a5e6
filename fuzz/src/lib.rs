//! What the fuzz targets share: an input format that reads like a request, and a pair of keys.

use hooks_verify::{Message, Request, Scheme, SignError, Signer, Verifier};

/// The time in the seeds.
pub const NOW: i64 = 1_700_000_000;

/// Header lines, which need not be text.
pub type HeaderPairs = Vec<(Vec<u8>, Vec<u8>)>;

/// A line of `<selector> <url>`, lines of `<name>:<value>`, an empty line, and the body.
#[derive(Debug)]
pub struct FuzzInput<'a> {
    /// The first word of the input, which each target interprets.
    pub selector: &'a str,
    /// The request's URL.
    pub url: &'a str,
    /// The request's headers.
    pub headers: HeaderPairs,
    /// The request's body.
    pub body: &'a [u8],
}

impl<'a> FuzzInput<'a> {
    /// `None` if the first line is not UTF-8.
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let (head, body) = split_once_bytes(data, b"\n\n");
        let mut lines = head.split(|byte| *byte == b'\n');
        let (selector, url) = split_once_bytes(lines.next()?, b" ");
        let headers = lines.map(|line| split_once_bytes(line, b":"));
        let headers = headers.map(|(name, value)| (name.into(), value.into())).collect();
        Some(Self {
            selector: str::from_utf8(selector).ok()?,
            url: str::from_utf8(url).ok()?,
            headers,
            body,
        })
    }

    /// A request to this input's URL.
    pub fn to_request<H>(&self, headers: &'a H) -> Request<'a, H> {
        Request { method: "POST", url: self.url, headers }
    }

    /// This input's headers, with its body signed at [`NOW`].
    pub fn sign_headers(&self, signer: &Signer) -> Result<Vec<(String, String)>, SignError> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut headers =
            self.headers.iter().map(|(name, value)| (text(name), text(value))).collect();
        signer.sign(&Message::new("dlv_1", NOW, self.body).url(self.url), &mut headers)?;
        Ok(headers)
    }

    /// Asserts that verification fails, and that `check_headers` reports no other error than
    /// `verify`.
    pub fn assert_rejected(&self, verifier: &Verifier) {
        let request = self.to_request(&self.headers);
        let error = verifier.verify(request, self.body, NOW).expect_err("no input has the key");
        if let Err(early) = verifier.check_headers(request, NOW) {
            assert_eq!(early, error);
        }
    }
}

fn split_once_bytes<'a>(bytes: &'a [u8], separator: &[u8]) -> (&'a [u8], &'a [u8]) {
    match bytes.windows(separator.len()).position(|window| window == separator) {
        Some(index) => (&bytes[..index], &bytes[index + separator.len()..]),
        None => (bytes, &[]),
    }
}

/// Creates a signer and its verifier, with a key that signed none of the seeds.
pub fn create_key_pair(scheme: Scheme) -> (Signer, Verifier) {
    let secret = [scheme.new_secret(&[0x5a; 32])];
    let signer = Signer::new(scheme, &secret).expect("a new secret is valid");
    let verifier = create_verifier(&signer, &secret[0]);
    (signer, verifier)
}

/// Creates the verifier for requests that `signer` signs with `secret`.
pub fn create_verifier(signer: &Signer, secret: &str) -> Verifier {
    let key = signer.public_keys().next().unwrap_or_else(|| secret.into());
    Verifier::new(signer.scheme().clone(), [key]).expect("a signer's key is valid for a verifier")
}
