use hooks_verify::{Error, Explanation, Message, Request, Scheme, Signer, Verifier};

pub(crate) const NOW: i64 = 1_700_000_000;
pub(crate) const URL: &str = "https://example.com/hooks";
pub(crate) const BODY: &[u8] = br#"{"order":7}"#;
/// Bytes 0 to 31, as a shared secret and as an Ed25519 seed.
pub(crate) const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
pub(crate) const PRIVATE_KEY: &str = "whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
pub(crate) const PUBLIC_KEY: &str = "whpk_A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=";

pub(crate) fn build_verifier(scheme: Scheme, secret: &str) -> Verifier {
    Verifier::new(scheme, [secret]).unwrap()
}

/// A request that a test signs, tampers with and verifies.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub(crate) struct TestRequest {
    pub(crate) url: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl TestRequest {
    pub(crate) fn new(body: impl AsRef<[u8]>) -> Self {
        Self { url: URL.into(), headers: Vec::new(), body: body.as_ref().into() }
    }

    pub(crate) fn signed(self, scheme: Scheme, secrets: &[&str]) -> Self {
        self.signed_with("dlv_1", NOW, &Signer::new(scheme, secrets).unwrap())
    }

    pub(crate) fn signed_with(mut self, id: &str, time: i64, signer: &Signer) -> Self {
        signer.sign(&Message::new(id, time, &self.body).url(&self.url), &mut self.headers).unwrap();
        self
    }

    pub(crate) fn with_url(self, url: &str) -> Self {
        Self { url: url.into(), ..self }
    }

    pub(crate) fn with_body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().into(), ..self }
    }

    /// Adds a header line, keeping any others called `name`.
    pub(crate) fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(crate) fn without_header(mut self, name: &str) -> Self {
        self.headers.retain(|(key, _)| key != name);
        self
    }

    pub(crate) fn replace_header(self, name: &str, value: &str) -> Self {
        self.without_header(name).with_header(name, value)
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        &self.headers.iter().find(|(key, _)| key == name).unwrap().1
    }

    pub(crate) fn as_request(&self) -> Request<'_, Vec<(String, String)>> {
        Request { method: "POST", url: &self.url, headers: &self.headers }
    }

    pub(crate) fn verify(&self, verifier: &Verifier) -> Result<(), Error> {
        self.verify_at(verifier, NOW)
    }

    pub(crate) fn verify_at(&self, verifier: &Verifier, now: i64) -> Result<(), Error> {
        verifier.verify(self.as_request(), &self.body, now).map(drop)
    }

    pub(crate) fn explain(&self, verifier: &Verifier) -> Explanation {
        verifier.explain(self.as_request(), &self.body, NOW).unwrap()
    }
}
